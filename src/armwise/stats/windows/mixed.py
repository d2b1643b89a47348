"""A random intercept per unit, by REML, with Satterthwaite's degrees of freedom."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.windows.estimates import Estimates, each_arm
from armwise.stats.windows.panel import Panel, Runs, inverse
from armwise.stats.windows.regression import Regression

# The range of log(unit variance / row variance). At the lower end the unit variance is zero.
_LOWEST, _HIGHEST = -18.0, 14.0
_STEP = 0.01


@dataclass(frozen=True)
class _Fit:
    coefficients: Floats
    variances: Floats  # of the arms' coefficients
    row_variance: Floats
    slope: Floats  # of the REML criterion in the log ratio


class _BySize:
    """Units of one size have one weight, so a fit needs only their summed products."""

    def __init__(self, model: Regression) -> None:
        self.model, order = model, np.argsort(model.size, kind="stable")
        self._size, firsts, self._units = np.unique(
            model.size[order], return_index=True, return_counts=True
        )
        # Products of residuals keep the digits that those of a well-explained outcome would lose.
        self._start = np.nan_to_num(model.fit(model.size)[0])
        columns = [*np.moveaxis(model.design, 2, 0), model.residuals(self._start)]
        columns = [column.take(order, axis=1) for column in columns]
        self._products = np.empty((len(self._start), len(firsts), len(columns), len(columns)))
        for i, j in combinations_with_replacement(range(len(columns)), 2):
            sums = np.add.reduceat(columns[i] * columns[j], firsts, axis=1)
            self._products[:, :, i, j] = self._products[:, :, j, i] = sums

    def fit_at(self, log_ratio: Floats) -> _Fit:
        model, ratio = self.model, np.exp(log_ratio)
        weights = self._size / (1 + ratio[:, None] * self._size)
        once, twice = (self._weighted(values) for values in (weights, weights**2))
        terms, mixed, _ = model.within_totals
        bread = inverse(once[:, :-1, :-1] + terms)
        step = np.einsum("rij,rj->ri", bread, once[:, :-1, -1] + mixed - self._start @ terms)
        coefficients, residual = self._start + step, np.column_stack([-step, np.ones(len(step))])
        between, heavy = (np.einsum("ri,rij,rj->r", residual, x, residual) for x in (once, twice))
        total = between + model.within_squares(coefficients)
        row_variance = np.where(total > 0, total, np.nan) / (model.rows - len(terms))
        fitted = (bread * twice[:, :-1, :-1]).sum(axis=(1, 2))
        slope = ratio * (weights @ self._units - fitted - heavy / row_variance)
        variances = model.arm_variances(bread) * row_variance[:, None]
        return _Fit(coefficients, variances, row_variance, slope)

    def _weighted(self, weights: Floats) -> Floats:
        runs, sizes, width, _ = self._products.shape
        flat = weights[:, None] @ self._products.reshape(runs, sizes, -1)
        return flat.reshape(runs, width, width)


def best_log_ratio(model: Regression) -> Floats:
    return _best(_BySize(model))


def _best(sums: _BySize) -> Floats:
    """Where the criterion's slope crosses zero: halve the range, then close in by secants."""
    model = sums.model
    low, high = np.full(len(model.means), _LOWEST), np.full(len(model.means), _HIGHEST)
    if not _is_separable(model):
        return low
    for _ in range(7):
        middle = (low + high) / 2
        falling = sums.fit_at(middle).slope < 0
        low, high = np.where(falling, middle, low), np.where(falling, high, middle)
    before, at = low, high
    slope_before = sums.fit_at(before).slope
    for _ in range(4):
        slope = sums.fit_at(at).slope
        change = np.where(slope != slope_before, slope - slope_before, np.inf)
        step = np.nan_to_num(slope * (at - before) / change)
        before, slope_before, at = at, slope, np.clip(at - step, low, high)
    return np.where(low == _LOWEST, _LOWEST, at)


def _is_separable(model: Regression) -> bool:
    """With one row in every unit, unit noise and row noise are the same thing."""
    return bool(model.panel.within_df.any() or np.ptp(model.size))


def mlm(panel: Panel, runs: Runs) -> list[Estimates]:
    model = Regression(panel, runs)
    sums = _BySize(model)
    best = _best(sums)
    fit, below, above = (sums.fit_at(best + step) for step in (0, -_STEP, _STEP))
    curvature = (above.slope - below.slope) / (2 * _STEP)
    sensitivity = np.log(above.variances / below.variances) / (2 * _STEP)
    # 2 / df is the variance of log(variance): the row variance's part, and the ratio's.
    inside = (best > _LOWEST) & (curvature > 0)
    from_ratio = sensitivity**2 / np.where(inside, curvature, np.inf)[:, None]
    df = 1 / (1 / (model.rows - fit.coefficients.shape[1]) + from_ratio)
    ratio = np.where(best > _LOWEST, np.exp(best), 0 if _is_separable(model) else np.nan)
    return each_arm(
        fit.coefficients[:, model.arms],
        fit.variances,
        df,
        unit_variance=ratio * fit.row_variance,
        row_variance=fit.row_variance,
        icc=ratio / (1 + ratio),
    )
