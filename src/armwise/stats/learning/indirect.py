"""Regressions on feature x factor terms, from one small cross-product matrix per arm."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from armwise.stats.learning.sample import Points, Response, Sample, Table
from armwise.stats.moments import Floats, Mask

_RIDGE = 0.1
_MOST_STEPS, _SMALL_STEP = 12, 0.01


@dataclass(frozen=True)
class Lasso:
    """Least squares on the residuals; a setting of zero is the linear model.

    A setting is the penalty on a standardised term, in standard errors at `units` units.
    """

    units: int
    settings: Sequence[float] = (4.0, 3.0, 2.25, 1.5, 1.0, 0.5)

    def fit(self, sample: Sample, residuals: Floats, settings: Sequence[float]) -> list[Response]:
        blocks = ((sample.points.x[rows].astype(float), residuals[rows]) for rows in sample.by_arm)
        gram, moment = _crossed(sample.terms, [(x.T @ x, x.T @ y) for x, y in blocks])
        penalised = np.full((sample.terms.shape[1], sample.points.x.shape[1]), True)
        penalised[0] = False
        unit = residuals.std() * np.sqrt(len(residuals) / self.units)
        found = _solve(gram, moment, penalised.ravel(), unit * np.array(settings))
        return [
            partial(_linear, sample.terms[:, 1:] @ own.reshape(penalised.shape)[1:])
            for own in found
        ]


@dataclass(frozen=True)
class LogitLasso:
    """The same penalty in a logistic regression of a 0/1 outcome, by proximal Newton steps."""

    units: int
    settings: Sequence[float] = (4.0, 2.5, 1.5, 0.75)

    def fit(self, sample: Sample, residuals: Floats, settings: Sequence[float]) -> list[Response]:
        terms, size = sample.terms, len(sample.y)
        blocks = [(_with_constant(sample.points.x[rows]), sample.y[rows]) for rows in sample.by_arm]
        penalised = np.full((terms.shape[1], 1 + sample.points.x.shape[1]), True)
        penalised[0] = penalised[:, 0] = False
        coefficients = np.zeros(penalised.shape)
        coefficients[0, 0] = logit((sample.y.sum() + 0.5) / (size + 1))
        typical = _with_constant(sample.points.x[:: max(size // 5_000, 1)])
        responses: list[Response] = []
        for setting in settings:
            penalty = np.array([setting * np.sqrt(size / self.units)])
            for _ in range(_MOST_STEPS):
                parts = map(_newton_sums, blocks, terms @ coefficients)
                (goal,) = _solve(*_crossed(terms, list(parts)), penalised.ravel(), penalty)
                step = goal.reshape(penalised.shape) - coefficients
                # A full step from far away overshoots when events are rare.
                coefficients = coefficients + step / max(np.abs(step).max(), 1)
                if np.abs(step).max() < _SMALL_STEP:
                    break
            slopes = terms @ coefficients
            means = expit(typical @ slopes.T).mean(axis=0)
            responses.append(partial(_logistic, slopes, means, sample.sizes / size))
        return responses


def _linear(slopes: Floats, points: Points) -> Floats:
    return points.x @ slopes.T


def _logistic(slopes: Floats, means: Floats, shares: Floats, points: Points) -> Floats:
    departures = expit(points.x @ slopes[:, 1:].T + slopes[:, 0]) - means
    return np.asarray(departures - (departures @ shares)[:, None])


def _with_constant(x: Table) -> Floats:
    return np.column_stack([np.ones(len(x)), x])


def _newton_sums(block: tuple[Floats, Floats], slopes: Floats) -> tuple[Floats, Floats]:
    x, y = block
    chance = expit(x @ slopes)
    curvature = (x.T * (chance * (1 - chance))) @ x
    return curvature, curvature @ slopes + (y - chance) @ x


def _crossed(terms: Floats, sums: Sequence[tuple[Floats, Floats]]) -> tuple[Floats, Floats]:
    """X'X and X'y of every term times every feature, from each arm's own of the features."""
    grams, moments = (np.array(part) for part in zip(*sums, strict=True))
    gram = np.tensordot(terms[:, :, None] * terms[:, None, :], grams, (0, 0))
    moment = (terms.T @ moments).ravel()
    return gram.transpose(0, 2, 1, 3).reshape(len(moment), -1), moment


def _solve(gram: Floats, moment: Floats, penalised: Mask, penalties: Floats) -> Floats:
    """Minimise b'Gb / 2 - b'm + penalty x |b|, with b standardised: a row per falling penalty."""
    gram = gram + _RIDGE * np.eye(len(gram))
    if not penalties.any():
        return np.tile(np.linalg.solve(gram, moment), (len(penalties), 1))
    # With the free terms first, the factor's last block is the others' with those taken out.
    order, free = np.argsort(penalised, kind="stable"), int((~penalised).sum())
    root = np.linalg.cholesky(gram[np.ix_(order, order)]).T
    target = solve_triangular(root, moment[order], trans="T")
    scale = np.sqrt(np.diag(gram))[order][free:]
    with warnings.catch_warnings(), config_context(skip_parameter_validation=True):
        # A rough solution is a worse candidate, not a wrong value.
        warnings.simplefilter("ignore", ConvergenceWarning)
        design, alphas = root[free:, free:] / scale, penalties / len(scale)
        path = lasso_path(design, target[free:], alphas=alphas, tol=1e-6, max_iter=300)[1]
    shrunk = path / scale[:, None]
    rest = solve_triangular(root[:free, :free], target[:free, None] - root[:free, free:] @ shrunk)
    return np.vstack([rest, shrunk])[np.argsort(order)].T
