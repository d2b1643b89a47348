"""From each unit's moments to the panel and the outcomes that estimators take."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR
from armwise.stats.comparison import ConstantError, restored
from armwise.stats.design import independent
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import ROUNDING, Floats, Indices, Mask, Moments, rounding_squares
from armwise.stats.windows.panel import Layout, Panel, Runs


@dataclass(frozen=True)
class Measure:
    """One metric in every unit, before any arms are put to it."""

    panel: Panel
    level: float  # the overall value, on which the totals are centred
    total: Floats
    squares: Floats
    products: Floats
    kept: Mask  # which of the covariates are in the panel
    load: Floats  # how busy each unit is: its size, or for a total its rows and one more

    @cached_property
    def with_every_total(self) -> Panel:
        """For a ratio of totals, which includes the numerators of units without a denominator."""
        lacking = (self.panel.size == 0) & (self.total != 0)
        return replace(self.panel, size=self.panel.size + 1e-12 * lacking)

    def under(self, arms: Indices, arm_count: int) -> Runs:
        total = np.broadcast_to(self.total, arms.shape)
        return Runs(arms, arm_count, total, self.squares[None], self.products[None])


def per_row(moments: Moments, offset: float, layout: Layout, active: Mask) -> Measure:
    """A ratio of totals over rows; a mean is the ratio whose denominator is 1 on every row."""
    rows, overall = moments.count, moments.pool()
    typical = overall.mean[0, DENOMINATOR]
    noise = ROUNDING * np.sqrt(overall.squares[0, DENOMINATOR] / max(rows.sum(), 1))
    if abs(typical) <= noise:
        cause = "the denominator is zero" if rows.any() else "every outcome is blank"
        raise NotEstimableError(f"There is no estimate: {cause}.")
    size = (
        rows
        * np.where(abs(moments.mean[:, DENOMINATOR]) > noise, moments.mean[:, DENOMINATOR], 0)
        / typical
    )
    if size.min() < 0:
        raise NotEstimableError("There is no estimate: the denominator is negative in some units.")
    ratio = overall.mean[0, NUMERATOR] / typical
    total = rows * moments.mean[:, NUMERATOR] / typical - ratio * size
    # Within a unit, a row's outcome is its numerator less the unit's ratio times its denominator.
    own = ratio + total / np.where(size > 0, size, np.inf)
    outcome = np.column_stack([np.ones(len(own)), -own]) / typical
    products = np.einsum("ui,uij->uj", outcome, moments.cross[:, :FIRST_COVARIATE])
    squares = np.maximum((products[:, :FIRST_COVARIATE] * outcome).sum(axis=1), 0)
    within = moments.cross[:, FIRST_COVARIATE:, FIRST_COVARIATE:]
    panel = Panel(layout, active, size, np.maximum(rows - 1, 0), _covariates(moments, size), within)
    level = restored(ratio, offset)
    return _finished(panel, level, total, squares, products[:, FIRST_COVARIATE:], overall, size)


def per_unit(
    moments: Moments, offset: float, layout: Layout, active: Mask, counted: Mask
) -> Measure:
    """Each unit's total. A `counted` unit without rows is a zero."""
    if not moments.count[counted].any():
        raise NotEstimableError("There is no estimate: every outcome is blank.")
    size = counted.astype(float)
    totals = moments.count * (moments.mean[:, NUMERATOR] + offset)
    level = float(totals.sum() / size.sum())
    covariates = _covariates(moments, size * (moments.count > 0))
    zeros = np.zeros((len(size), covariates.shape[1], covariates.shape[1]))
    panel = Panel(layout, active, size, 0 * size, covariates, zeros)
    total, load = (totals - level) * size, (moments.count + 1) * size
    return _finished(panel, level, total, 0 * size, 0 * covariates, moments.pool(), load)


def _covariates(moments: Moments, weights: Floats) -> Floats:
    means = moments.mean[:, FIRST_COVARIATE:]
    return np.asarray((means - weights @ means / (weights.sum() or 1)) * (weights > 0)[:, None])


def _finished(
    panel: Panel,
    level: float,
    total: Floats,
    squares: Floats,
    products: Floats,
    overall: Moments,
    load: Floats,
) -> Measure:
    """Drop the covariates that add nothing, and put the rest on one scale."""
    if total @ total <= rounding_squares(panel.size @ panel.size, 100 * level):
        raise ConstantError("There is no estimate: the metric is the same in every unit.")
    spread = panel.covariates.T * panel.size @ panel.covariates + panel.within.sum(axis=0)
    varies = np.diag(spread) > ROUNDING * overall.squares[0, FIRST_COVARIATE:]
    varies &= overall.squares[0, FIRST_COVARIATE:] > 0
    kept = independent((spread * np.outer(varies, varies))[None])
    scale = np.sqrt(np.diag(spread)[kept] / panel.size.sum())
    panel = panel.with_covariates(kept)
    panel = replace(
        panel, covariates=panel.covariates / scale, within=panel.within / np.outer(scale, scale)
    )
    return Measure(panel, level, total, squares, products[:, kept] / scale, kept, load)
