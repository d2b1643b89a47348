"""Regression for a schedule that was not random, with errors that allow for autocorrelation."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
from scipy.linalg import orth

from armwise.designs.switchback.stats.estimates import Estimates, each_arm
from armwise.designs.switchback.stats.panel import PanelOutcome, UnitLayout
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices, numbered

_HOUR, _DAY, _WEEK = 3_600, 86_400, 604_800
_FINEST = 300  # seconds that the daily pattern resolves
_FEWEST_BLOCKS = 4
# Below this share of its variation, an arm's effect would rest on a few odd windows.
_LEAST_UNEXPLAINED = 0.25


def alternation_effects(outcome: PanelOutcome, arms: Indices, arm_count: int) -> list[Estimates]:
    """Weighted least squares of the units' means on their arms and covariates.

    Each region has its own time-of-day pattern, trend, and level in each block of time, which is
    a day or a few long windows. Errors are clustered by block over all regions, so they allow any
    correlation within one. They are scaled to be unbiased for independent errors, and have
    Satterthwaite's degrees of freedom (Bell and McCaffrey, 2002).
    """
    panel, layout = outcome.with_every_total, outcome.panel.layout
    if cause := confounder(layout, arms, panel.size):
        raise NotEstimableError(f"There is no estimate: the arm follows {cause}.")
    used = np.flatnonzero((panel.size > 0) & (arms >= 0))
    region, clock, length = (
        numbered(layout.region[used]),
        layout.clock[used],
        (layout.end - layout.start)[used],
    )
    root, window = np.sqrt(panel.size[used]), float(np.median(length))
    block = _blocks(layout.day[used], window, arm_count)
    treated = (arms[used, None] == np.arange(1, arm_count)).astype(float)
    if block.max() + 1 < _FEWEST_BLOCKS:
        raise NotEstimableError(
            f"There is no estimate: a schedule that alternates needs {_FEWEST_BLOCKS} or more "
            "days, and more with long windows, to measure its noise."
        )

    def bases() -> Iterator[tuple[Indices, Floats]]:
        """Each region's units, and an orthonormal basis of its own terms."""
        for own in np.split(np.argsort(region, kind="stable"), np.cumsum(np.bincount(region))[:-1]):
            levels = block[own, None] == np.unique(block[own])
            trend = (clock[own] - clock.mean()) / np.ptp(clock)
            terms = np.column_stack([_pattern(clock[own], length[own], window), levels, trend])
            yield own, orth(terms * root[own, None], rcond=1e-9)

    means = outcome.total[used] / panel.size[used]
    columns = np.column_stack([treated, panel.covariates[used], means]) * root[:, None]
    whole, in_block = (columns**2).sum(axis=0), block[:, None] == np.arange(block.max() + 1)
    # For each arm: the covariance of the blocks' scores that fitting the other terms takes away.
    fitted = np.zeros((arm_count - 1, in_block.shape[1], in_block.shape[1]))
    for own, basis in bases():
        columns[own] -= basis @ (basis.T @ columns[own])
    varies = (columns**2).sum(axis=0) > 1e-9 * whole
    if not varies[: arm_count - 1].all():
        raise NotEstimableError("There is no estimate: the arm hardly changes within days.")
    terms, left = columns[:, :-1][:, varies[:-1]], columns[:, -1]
    weights = np.linalg.pinv(terms, 1e-9)[: arm_count - 1]
    shared = orth(terms, rcond=1e-9)
    residuals = left - shared @ (shared.T @ left)
    for own, basis in chain(bases(), [(np.arange(len(used)), shared)]):
        for arm, weight in enumerate(weights):
            loadings = basis.T @ (weight[own, None] * in_block[own])
            fitted[arm] += loadings.T @ loadings

    if residuals @ residuals <= 1e-18 * whole[-1]:
        raise NotEstimableError("There is no estimate: the model leaves no noise to measure.")
    errors = (_clustered(*own, residuals, block) for own in zip(weights, fitted, strict=True))
    variances, dfs = np.array(list(errors)).T
    return each_arm((weights @ left)[None], variances[None], dfs[None])


def _clustered(
    weight: Floats, fitted: Floats, residuals: Floats, block: Indices
) -> tuple[float, float]:
    """The variance of the sum of weight * outcome, and its degrees of freedom."""
    scores = np.bincount(block, weight * residuals)
    expected = np.diag(np.bincount(block, weight**2)) - fitted
    if (kept := np.trace(expected) / (weight @ weight)) < 1e-6:
        return np.nan, np.nan
    return scores @ scores / kept, np.trace(expected) ** 2 / (expected**2).sum()


def _blocks(day: Indices, window: float, arm_count: int) -> Indices:
    """Runs of whole days that hold two cycles of the arms or more."""
    days = int(np.ceil(2 * arm_count * window / _DAY - 0.1))
    return numbered((day - day.min()) // max(days, 1))


def _pattern(clock: Floats, length: Floats, window: float) -> Floats:
    """Each unit's share in each hour of the day; of whole days, in each day of the week."""
    if window >= 0.9 * _DAY:
        return _shares(clock, length, _WEEK, _DAY)
    return _shares(clock, length, _DAY, _DAY / round(_DAY / np.clip(window, _FINEST, _HOUR)))


def _shares(clock: Floats, length: Floats, cycle: float, step: float) -> Floats:
    """(units, steps): the share of each unit's time that lies in each step of a cycle."""
    opens = step * np.arange(round(cycle / step))

    def spent(until: Floats) -> Floats:
        whole, rest = np.divmod(until[:, None], cycle)
        return np.asarray(whole * step + np.clip(rest - opens, 0, step))

    return np.asarray((spent(clock + length) - spent(clock)) / length[:, None])


def confounder(layout: UnitLayout, arms: Indices, size: Floats) -> str | None:
    """The time of day or of the week, if in each region it all but decides some arm."""
    used = np.flatnonzero((size > 0) & (arms >= 0))
    length = (layout.end - layout.start)[used]
    # Each unit is looked at in moments, since windows need not start at the same times every day.
    step = min(float(np.median(length)), _HOUR / 4)
    first = np.ceil(layout.clock[used] / step - 0.5).astype(np.intp)
    moments = np.ceil((layout.clock[used] + length) / step - 0.5).astype(np.intp) - first
    unit = np.repeat(used, moments)
    moment = np.arange(len(unit)) + np.repeat(first - (np.cumsum(moments) - moments), moments)
    weights = np.repeat(size[used] / np.maximum(moments, 1), moments)
    for cycle, name in ((_DAY, "the time of day"), (_WEEK, "the time of the week")):
        cell = numbered(layout.region[unit] * cycle + moment % round(cycle / step))
        count = np.bincount(cell)[cell]
        # A time that comes up once tells nothing of whether the arm follows it.
        repeated = weights * (count > 1)
        for arm in range(arms.max() + 1) if 2 * repeated.sum() > weights.sum() else ():
            has = (arms[unit] == arm).astype(float)
            within = (has - np.bincount(cell, has)[cell] / count) ** 2 * count / (count - 1).clip(1)
            if repeated @ within < _LEAST_UNEXPLAINED * (repeated @ (has - has.mean()) ** 2):
                return name
    return None
