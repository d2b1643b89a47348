"""The models of each arm's outcome that compete to personalise a policy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.cluster.vq import vq
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path

from armwise.policy.models.sample import FeatureRows, Response, TrainingSample, chunks
from armwise.stats.moments import FeatureMatrix, Floats, Indices, Mask

_AVERAGE_RIDGE = 1.0  # the weight of one unit: enough for collinear columns


@dataclass(frozen=True)
class AverageEffects:
    """The outcome model without personalisation."""

    slopes: Floats
    effects: Floats  # each arm's mean, at the covariates' centre

    def level(self, sample: TrainingSample) -> Floats:
        """What the covariates add to every arm's mean."""
        parts = chunks(len(sample.y), len(self.slopes))
        return np.concatenate([_columns(sample, rows) @ self.slopes for rows in parts])

    def residuals(self, sample: TrainingSample) -> Floats:
        return sample.y - self.level(sample) - self.effects[sample.arm]


def fit_average(sample: TrainingSample) -> AverageEffects:
    """Fit arm means by ANCOVA, shrunk toward the factorial model as far as noise allows."""
    width = sample.points.x.shape[1] + sample.controls.shape[1]
    cross, means = np.zeros((width + 1, width + 1)), []
    for rows in sample.by_arm:
        block = np.column_stack([_columns(sample, rows), sample.y[rows]])
        means.append(block.mean(axis=0))
        block -= means[-1]
        cross += block.T @ block
    slopes = np.linalg.solve(cross[:-1, :-1] + _AVERAGE_RIDGE * np.eye(width), cross[:-1, -1])
    own = np.array(means) @ np.append(-slopes, 1)
    noise = (cross[-1, -1] - slopes @ cross[:-1, -1]) / max(len(sample.y) - len(own) - width, 1)
    pooling = sample.pooling
    gap = own - pooling @ own
    by_chance, seen = noise * round(len(own) - np.trace(pooling)), sample.sizes @ gap**2
    return AverageEffects(
        np.asarray(slopes, float), own - gap * (min(by_chance / seen, 1) if seen else 0)
    )


def _columns(sample: TrainingSample, rows: slice) -> Floats:
    return np.hstack([sample.points.x[rows], sample.controls[rows]], dtype=float)


_FEWEST_CELLS, _MOST_CELLS, _UNITS_PER_CELL = 32, 256, 75
_UNITS_FOR_GRID, _ROUNDS = 10_000, 4


class RegressorError(Exception):
    """The user's regressor failed."""


def grid_of(x: FeatureMatrix, rng: np.random.Generator) -> FeatureMatrix:
    """The centres of small cells: the distinct points if they are few, or else k-means."""
    some = x[rng.permutation(len(x))[:_UNITS_FOR_GRID]]
    cells = np.clip(len(x) // _UNITS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS)
    centres = rng.permutation(np.unique(some, axis=0))[:cells]
    for _ in range(_ROUNDS):
        cell = cells_of(some, centres)
        centres = np.array([some[cell == own].mean(axis=0) for own in np.unique(cell)])
    return centres


def cells_of(x: FeatureMatrix, centres: FeatureMatrix) -> Indices:
    parts = [vq(x[rows], centres)[0] for rows in chunks(len(x), len(centres))]
    return np.concatenate(parts).astype(np.intp)


@dataclass(frozen=True)
class CausalKNN:
    """Causal K-nearest-neighbours. A setting is K, as a share of each arm's units.

    Units stand at the centre of their cell, so a fit costs one pass over them whatever K is.
    """

    centres: FeatureMatrix
    settings: Sequence[float] = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 128)

    def fit(
        self, sample: TrainingSample, residuals: Floats, settings: Sequence[float]
    ) -> list[Response]:
        order = cdist(self.centres, self.centres).argsort(axis=1, kind="stable")
        cells = np.arange(len(order))
        means = np.empty((len(settings), len(order), len(sample.terms)))
        for arm, rows in enumerate(sample.by_arm):
            cell = sample.points.cell[rows]
            counts = np.bincount(cell, minlength=len(order))
            totals = np.bincount(cell, residuals[rows], len(order))
            reached, gathered = counts[order].cumsum(axis=1), totals[order].cumsum(axis=1)
            for index, share in enumerate(settings):
                k = max(round(share * len(cell)), 1)
                at = (reached >= k).argmax(axis=1)
                # The units of the last cell are equally near, so they share what is left of K.
                last = order[cells, at]
                excess = (reached[cells, at] - k) * totals[last] / counts[last]
                means[index, :, arm] = (gathered[cells, at] - excess) / k
        return [partial(_looked_up, table) for table in means @ sample.pooling.T]


@dataclass(frozen=True)
class UserRegressor:
    """A copy of a scikit-learn regressor for each arm."""

    estimator: Any
    seed: int
    settings: Sequence[float] = (0.0,)

    def fit(
        self, sample: TrainingSample, residuals: Floats, settings: Sequence[float]
    ) -> list[Response]:
        unseeded = {
            key: self.seed % 2**32
            for key, value in self.estimator.get_params().items()
            if key.endswith("random_state") and value is None
        }
        try:
            fitted = [
                clone(self.estimator)
                .set_params(**unseeded)
                .fit(sample.points.x[rows].astype(float), residuals[rows])
                for rows in sample.by_arm
            ]
        except Exception as error:
            raise RegressorError(f"{type(self.estimator).__name__} failed: {error}") from error
        return [partial(_predicted, fitted, sample.pooling)]


def _looked_up(table: Floats, points: FeatureRows) -> Floats:
    return table[points.cell]


def _predicted(fitted: Sequence[Any], pooling: Floats, points: FeatureRows) -> Floats:
    name = type(fitted[0]).__name__
    try:
        own = np.column_stack([model.predict(points.x.astype(float)) for model in fitted])
    except Exception as error:
        raise RegressorError(f"{name} failed: {error}") from error
    if not np.isfinite(own).all():
        raise RegressorError(f"{name} predicted values that are not finite")
    return np.asarray(own @ pooling.T)


_RIDGE = 0.1
_MOST_STEPS, _SMALL_STEP = 12, 0.01


@dataclass(frozen=True)
class Lasso:
    """Least squares on the residuals; a setting of zero is the linear model.

    A setting is the penalty on a standardised term, in standard errors at `units` units.
    """

    units: int
    settings: Sequence[float] = (4.0, 3.0, 2.25, 1.5, 1.0, 0.5)

    def fit(
        self, sample: TrainingSample, residuals: Floats, settings: Sequence[float]
    ) -> list[Response]:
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

    def fit(
        self, sample: TrainingSample, residuals: Floats, settings: Sequence[float]
    ) -> list[Response]:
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


def _linear(slopes: Floats, points: FeatureRows) -> Floats:
    return points.x @ slopes.T


def _logistic(slopes: Floats, means: Floats, shares: Floats, points: FeatureRows) -> Floats:
    departures = expit(points.x @ slopes[:, 1:].T + slopes[:, 0]) - means
    return np.asarray(departures - (departures @ shares)[:, None])


def _with_constant(x: FeatureMatrix) -> Floats:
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
