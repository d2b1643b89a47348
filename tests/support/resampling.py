"""Quantiles and bootstraps straight from arrays, so that a simulation can skip the engine.

ab/test_quantiles.py and ab/test_bootstrap.py show that this gives what the engine gives.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from armwise.stats.adjusted import adjusted
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import numbered
from armwise.stats.quantiles import Cut, Neighbourhood, compare_quantiles
from armwise.stats.resampling.adjustment import BlockRows, adjustments, quantile_draws
from armwise.stats.resampling.bootstrap import Bootstrap, ratio_draws
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.resampling.statistic import ArmRows, statistic_bootstrap

from support.arrays import Sample, cells_of

PAIR, BUCKETS = (1, 0), 4_096
# A bootstrap has no df.
FIGURES = ("control_value", "estimate", "std_error", "ci_low", "ci_high", "p_value", "lift_low")


@dataclass(frozen=True)
class Rows:
    arm: np.ndarray  # of each unit
    before: np.ndarray  # of each unit
    unit: np.ndarray  # of each row
    value: np.ndarray  # of each row

    def frame(self):
        arm = np.array(["control", "new"])[self.arm[self.unit]]
        before = self.before[self.unit]
        return pd.DataFrame({"user": self.unit, "arm": arm, "before": before, "y": self.value})


@dataclass(frozen=True)
class World:
    """Synthetic lognormal rows. A unit's rows are correlated, and a busy unit's are larger."""

    units: int = 2_000
    share: float = 0.5  # of the treated arm
    rows: float = 4  # per unit, on average
    size_spread: float = 0.7
    correlation: float = 0.5
    sigma: float = 1.0
    lift: float = 0.0
    zeros: float = 0.0  # their share of the rows
    step: float = 0.0  # values are rounded down to multiples of it
    is_additive: bool = False  # the effect is then `lift` in the metric's units
    blur: float = 0.5  # the covariate's noise

    @property
    def untreated(self):
        return replace(self, lift=0.0)

    def draw(self, rng, units=None, share=None):
        units = units or self.units
        arm = (np.arange(units) < units * (self.share if share is None else share)).astype(int)
        level, busy = rng.normal(size=(2, units))
        busy = self.size_spread * (0.3 * level + 0.91**0.5 * busy) - self.size_spread**2 / 2
        unit = np.repeat(np.arange(units), 1 + rng.poisson((self.rows - 1) * np.exp(busy)))
        noise = rng.normal(size=len(unit)) * (1 - self.correlation) ** 0.5
        value = np.exp(self.sigma * (level[unit] * self.correlation**0.5 + noise))
        value += self.lift * arm[unit] * (1 if self.is_additive else value)
        if self.zeros:
            value *= rng.random(len(unit)) > self.zeros
        if self.step:
            value = np.floor(value / self.step) * self.step
        return Rows(arm, level + self.blur * rng.normal(size=units), unit, value)


@cache
def true_change(world, q=None):
    """The effect on the mean or a quantile and its lift, from the same units in each arm."""
    if not world.lift:
        return 0.0, 0.0
    units = round(2e6 / world.rows)
    arms = (world.draw(np.random.default_rng(0), units, share).value for share in (1, 0))
    treated, control = (np.quantile(own, q) if q else own.mean() for own in arms)
    return treated - control, treated / control - 1 if control else None


def _cells(rows, values, adjust):
    top, bottom = (np.bincount(rows.unit, part) for part in (values, np.ones(len(values))))
    return cells_of(Sample(rows.arm, top, bottom, [rows.before] if adjust else [])), top, bottom


def _blocks(rows, top, bottom, arm, fit):
    def predicted(by):
        return sum(by.slopes[i] * (rows.before - by.means[i]) for i in range(len(by.means)))

    residual = top - fit.value * bottom - predicted(fit.residual)
    columns = [residual, bottom - predicted(fit.denominator), top, bottom]
    return np.column_stack(columns)[rows.arm == arm]


def mean_bootstrap(rows, resampler, adjust=False, bucket=None):
    """With each unit's `bucket`, it is those that are resampled."""

    def blocks(arm, fit):
        own = _blocks(rows, top, bottom, arm, fit)[:, :2]
        if bucket is None:
            return own
        block = numbered(bucket[rows.arm == arm])
        return np.column_stack([np.bincount(block, column) for column in own.T])

    cells, top, bottom = _cells(rows, rows.value, adjust)
    guard = adjusted(cells, *PAIR).difference
    draws = [
        ratio_draws(fit.value, blocks(arm, fit), resampler.branch(arm))
        for arm, fit in zip(PAIR, adjustments(cells, *PAIR), strict=True)
    ]
    return Bootstrap(guard, *draws)


def quantile(rows, q, resampler=None, adjust=False):
    arm_of, cuts, below = rows.arm[rows.unit], [], np.zeros(len(rows.unit))
    ordered = [np.sort(rows.value[arm_of == arm]) for arm in (0, 1)]
    for arm, own in enumerate(ordered):
        value = np.quantile(own, q, method="inverted_cdf")
        cuts.append(Cut(value, len(own), np.sum(own < value), np.sum(own == value)))
        is_below = rows.value <= value if cuts[arm].counts_ties(q) else rows.value < value
        below += is_below & (arm_of == arm)

    def near(arm, reach):
        cut = cuts[arm]
        first = max(cut.below - reach, 0)
        kept = ordered[arm][first : cut.below + cut.tied + reach]
        return Neighbourhood(cut.rows, first, *np.unique(kept, return_counts=True))

    cells, top, bottom = _cells(rows, below, adjust)
    guard, _ = compare_quantiles(q, cuts, cells, PAIR, near, 0.05)
    if resampler is None:
        return guard
    draws = []
    for arm, fit, own in zip(
        PAIR, adjustments(cells, *PAIR), (guard.treated.near, guard.control.near), strict=True
    ):
        kept = (arm_of == arm) & (rows.value <= own.values[-1])
        block = np.cumsum(rows.arm == arm)[rows.unit[kept]] - 1
        binned = BlockRows(block, np.maximum(rows.value[kept], own.values[0]), np.ones(kept.sum()))
        blocks = _blocks(rows, top, bottom, arm, fit)
        draws.append(quantile_draws(q, own, binned, blocks, fit.value, resampler.branch(arm)))
    return Bootstrap(guard, *draws)


def own_statistic(rows, function, resampler):
    def rows_of(arm):
        kept = rows.arm[rows.unit] == arm
        return ArmRows(function, (rows.value[kept],), rows.unit[kept] - rows.unit[kept].min())

    return statistic_bootstrap(tuple(map(rows_of, PAIR)), [resampler.branch(arm) for arm in PAIR])


def simulate(world, analyse, runs, resamples=2_000):
    """What `analyse(rows, resampler)` finds in each run that it does not decline."""
    rng = np.random.default_rng(1)
    for run in range(runs):
        try:
            yield analyse(world.draw(rng), Resampler(resamples, (run,)))
        except NotEstimableError:
            continue


def covers(interval, truth):
    # Multiples of a step differ from the truth in their last digits.
    return interval[0] - 1e-9 <= truth <= interval[1] + 1e-9
