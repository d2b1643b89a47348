"""Synthetic marketplaces in which each row's outcome is known under both arms."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
from scipy.signal import lfilter

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.stats.design_based import DesignBasedModel
from armwise.designs.switchback.stats.panel import per_row, per_unit
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.stats.moments import numbered

from support.arrays import moments_of


@dataclass(frozen=True)
class Rows:
    unit: np.ndarray
    top: np.ndarray  # in the control
    bottom: np.ndarray
    covariate: np.ndarray  # NaN is a blank
    gain: np.ndarray  # what a launch adds to `top`
    is_extra: np.ndarray  # whether the row exists only under treatment

    def take(self, kept):
        return Rows(*(column[kept] for column in vars(self).values()))


@dataclass(frozen=True)
class Market:
    """Two rush hours a day, a trend, and shocks that persist within and across regions."""

    regions: int = 3
    days: int = 14
    hours: int = 2
    share: float = 0.5
    balance: str = "none"
    rate: float = 6  # rows in a quiet window; a rush has four times as many
    size_spread: float = 0.3  # the sd of a unit's log size
    persistence: float = 0.5
    trend: float = 0.0  # per day, in sds of a shock
    outcome: str = "minutes"  # or "heavy", "converted", "ratio" or "total"
    blanks: float | None = None  # the covariate's share of them; None for no covariate
    effect: str = "constant"  # or "load", "volume" or "carryover"
    spend_spread: float = 1.5  # the sd of a row's log spend
    spend_lift: float = 0.3

    @cached_property
    def grid(self):
        names, origin = [f"r{i}" for i in range(self.regions)], datetime(2026, 5, 4, tzinfo=UTC)
        return Grid.regular(names, origin, timedelta(hours=self.hours), self.days)

    @cached_property
    def randomizer(self):
        return Randomizer(np.array([1 - self.share, self.share]), self.grid.blocks(self.balance))

    def draw(self, rng, has_effect):
        layout, hour = self.grid.layout, self.grid.start % 86_400 // 3_600
        rush, units = np.isin(hour, (12, 18)), len(hour)
        shocks = rng.normal(size=(self.regions + 1, units // self.regions))
        shocks = lfilter([(1 - self.persistence**2) ** 0.5], [1, -self.persistence], shocks)
        level = (shocks[0] + shocks[1:]).ravel() + layout.region + self.trend * layout.day
        rate = self.rate * (1 + 3 * rush) * rng.lognormal(0, self.size_spread, units)
        grows = has_effect and self.effect == "volume"
        unit = np.repeat(np.arange(units), rng.poisson(rate * (1 + grows * rush)))
        covariate, level = rng.normal(size=len(unit)), (level + 5 * rush)[unit]
        top, bottom, gain = self._outcomes(rng, level, covariate)
        if self.effect == "load":
            gain = gain * (rate[unit] / rate.mean() - 1)
        covariate[rng.random(len(unit)) < (self.blanks or 0)] = np.nan
        is_extra = grows & rush[unit] & (rng.random(len(unit)) < 0.5)
        return Rows(unit, top, bottom, covariate, gain * has_effect, is_extra)

    def _outcomes(self, rng, level, covariate):
        ones = np.ones(len(level))
        if self.outcome == "converted":
            chance, luck = 0.005 * np.exp(0.2 * (level - 3)), rng.random(len(level))
            return 1.0 * (luck < chance), ones, 1.0 * (luck < 1.5 * chance) - (luck < chance)
        if self.outcome == "minutes":
            return 30 + 2 * level + 4 * covariate + rng.normal(0, 6, len(level)), ones, -2 * ones
        spend = np.exp(
            0.15 * level + 0.5 * covariate + rng.normal(0, self.spend_spread, len(level))
        )
        items = rng.poisson(1.5, len(level)) * 1.0 if self.outcome == "ratio" else ones
        return spend * items, items, self.spend_lift * spend * items

    def truth(self, rows):
        """What a launch changes, over these rows."""
        if self.outcome == "total":
            return rows.gain.sum() / len(np.unique(rows.unit))
        before = rows.take(~rows.is_extra)
        launched = (rows.top + rows.gain).sum() / rows.bottom.sum()
        return launched - before.top.sum() / before.bottom.sum()

    def doses(self, arms):
        """The share of its gain that each unit gets; with carryover, half comes a window late."""
        if self.effect != "carryover":
            return arms
        previous = self.grid.layout.previous
        return (arms + np.where(previous >= 0, arms[..., previous], self.share)) / 2

    def seen(self, rows, arms):
        treated = replace(rows, top=rows.top + rows.gain * self.doses(arms)[rows.unit])
        return treated.take(~rows.is_extra | (arms[rows.unit] == 1))

    def tuned(self, rows):
        """The default as `analyze` sets it up without a schedule, its measure, and known units."""
        columns, units = [rows.top, rows.bottom], len(self.grid.start)
        if self.blanks is not None:
            columns += [np.nan_to_num(rows.covariate), np.isnan(rows.covariate)]
        moments = replace(moments_of(np.column_stack(columns), numbered(rows.unit)), third=None)
        moments, layout = moments.pool(np.unique(rows.unit), units), self.grid.layout
        known = moments.count > 0
        windows = layout.window[known]
        active = (windows.min() <= layout.window) & (layout.window <= windows.max())
        if self.outcome == "total":
            measure = per_unit(moments, 0.0, layout, active, known)
        else:
            measure = per_row(moments, 0.0, layout, active)
        return DesignBasedModel(measure, known, self.randomizer), measure, known
