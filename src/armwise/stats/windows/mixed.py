"""A random intercept per unit, by REML, with Satterthwaite's degrees of freedom."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.windows.estimates import Estimates, each_arm
from armwise.stats.windows.panel import Panel, Runs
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


def _fit_at(model: Regression, log_ratio: Floats) -> _Fit:
    ratio = np.exp(log_ratio)[:, None]
    weights = model.size / (1 + ratio * model.size)
    coefficients, bread = model.fit(weights)
    squares = model.residuals(coefficients) ** 2
    total = (weights * squares).sum(axis=1) + model.within_squares(coefficients)
    row_variance = np.where(total > 0, total, np.nan) / (model.rows - coefficients.shape[1])
    fitted = np.einsum("rut,rut->ru", model.design @ bread, model.design)
    slope = ratio * weights * (1 - weights * (fitted + squares / row_variance[:, None]))
    variances = model.arm_variances(bread) * row_variance[:, None]
    return _Fit(coefficients, variances, row_variance, slope.sum(axis=1))


def best_log_ratio(model: Regression) -> Floats:
    """Where the criterion's slope crosses zero: halve the range, then close in by secants."""
    low, high = np.full(len(model.means), _LOWEST), np.full(len(model.means), _HIGHEST)
    if not _is_separable(model):
        return low
    for _ in range(7):
        middle = (low + high) / 2
        falling = _fit_at(model, middle).slope < 0
        low, high = np.where(falling, middle, low), np.where(falling, high, middle)
    before, at = low, high
    slope_before = _fit_at(model, before).slope
    for _ in range(4):
        slope = _fit_at(model, at).slope
        change = np.where(slope != slope_before, slope - slope_before, np.inf)
        step = np.nan_to_num(slope * (at - before) / change)
        before, slope_before, at = at, slope, np.clip(at - step, low, high)
    return np.where(low == _LOWEST, _LOWEST, at)


def _is_separable(model: Regression) -> bool:
    """With one row in every unit, unit noise and row noise are the same thing."""
    return bool(model.panel.within_df.any() or np.ptp(model.size))


def mlm(panel: Panel, runs: Runs) -> list[Estimates]:
    model = Regression(panel, runs)
    best = best_log_ratio(model)
    fit, below, above = (_fit_at(model, best + step) for step in (0, -_STEP, _STEP))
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
