"""Synthetic marketplaces in which each row's outcome is known under both arms."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
from scipy.signal import lfilter

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.stats.design_based import DesignBasedModel
from armwise.designs.switchback.stats.panel import Reach, SliceSums, per_row, per_unit
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.designs.switchback.stats.slices import default_carryover, slices_per_window
from armwise.stats.moments import numbered

from support.arrays import moments_of


@dataclass(frozen=True)
class Rows:
    unit: np.ndarray
    when: np.ndarray  # within the window, from 0 to 1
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
    def parts(self):
        return slices_per_window(3_600 * self.hours, len(self.grid.start))

    def slice_of(self, rows):
        return rows.unit * self.parts + (rows.when * self.parts).astype(int)

    def by_slice(self, rows, values=None):
        """(units, parts) sums."""
        slices = len(self.grid.start) * self.parts
        return np.bincount(self.slice_of(rows), values, slices).reshape(-1, self.parts) * 1.0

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
        return Rows(
            unit, rng.random(len(unit)), top, bottom, covariate, gain * has_effect, is_extra
        )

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
        """The share of its gain that each slice gets; with carryover, half comes an hour late."""
        own = np.repeat(arms[..., None], self.parts, axis=-1)
        if self.effect != "carryover":
            return own
        previous = self.grid.layout.previous
        before = np.where(previous >= 0, arms[..., previous], self.share)[..., None]
        return np.where(np.arange(self.parts) < self.parts / self.hours, (own + before) / 2, own)

    def seen(self, rows, arms):
        doses = self.doses(arms).ravel()[self.slice_of(rows)]
        treated = replace(rows, top=rows.top + rows.gain * doses)
        return treated.take(~rows.is_extra | (arms[rows.unit] == 1))

    def tuned(self, rows):
        """The default as `analyze` sets it up without a schedule, its measure, and known units."""
        columns, units = [rows.top, rows.bottom], len(self.grid.start)
        if self.blanks is not None:
            columns += [np.nan_to_num(rows.covariate), np.isnan(rows.covariate)]
        moments = replace(moments_of(np.column_stack(columns), numbered(rows.unit)), third=None)
        moments, layout = moments.pool(np.unique(rows.unit), units), self.grid.layout
        sums = np.stack([self.by_slice(rows, column) for column in columns], axis=2)
        slices = SliceSums(self.by_slice(rows), sums, np.full(sums.shape[:2], 1 / self.parts))
        known = moments.count > 0
        windows = layout.window[known]
        active = (windows.min() <= layout.window) & (layout.window <= windows.max())
        if self.outcome == "total":
            measure = per_unit(moments, 0.0, layout, active, known, slices)
        else:
            measure = per_row(moments, 0.0, layout, active, slices)
        measure = replace(measure, reach=Reach(default_carryover(3_600 * self.hours)))
        return DesignBasedModel(measure, known, self.randomizer), measure, known


@dataclass(frozen=True)
class Queue(Market):
    """Fleets of couriers who take orders in turn, 62% ± 16% busy over the day.

    The arm shortens trips of about 15 minutes by a tenth, and the outcome is the wait for one.
    No carryover is injected: it arises because a shorter trip frees a courier later on.
    """

    hours: int = 1
    fleets: tuple[int, ...] = (8, 11, 14)

    def waits(self, rng, schedules):
        """The same orders under each schedule, as rows."""
        windows, orders = self.days * 24 // self.hours, []
        for region, couriers in enumerate(self.fleets):
            minutes = np.arange(self.days * 1_440)
            busy = 0.62 + 0.16 * np.sin(2 * np.pi * minutes / 1_440)
            times = np.repeat(minutes, rng.poisson(busy * couriers / 15))
            times = np.sort(times + rng.random(len(times)))
            window, when = np.divmod(times / 60 / self.hours, 1)
            unit = region * windows + window.astype(int)
            trips = rng.gamma(2, 7.5, (len(times), 1)) * (1 - 0.1 * schedules.T[unit])
            free, runs = np.zeros((len(schedules), couriers)), np.arange(len(schedules))
            starts = np.empty(trips.shape)
            for order, time in enumerate(times):
                courier = free.argmin(axis=1)
                starts[order] = np.maximum(free[runs, courier], time)
                free[runs, courier] = starts[order] + trips[order]
            orders.append((unit, when, starts - times[:, None]))
        unit, when, waits = map(np.concatenate, zip(*orders, strict=True))
        ones = np.ones(len(unit))
        return [Rows(unit, when, own, ones, ones, 0 * ones, ones < 0) for own in waits.T]

    def experiments(self, rng, runs):
        """Schedules, the rows under each, and all-treated less all-control on those orders."""
        arms = self.randomizer.draw(rng, runs)
        control, treated, *rows = self.waits(rng, np.vstack([0 * arms[:1], 1 + 0 * arms[:1], arms]))
        return arms, rows, treated.top.mean() - control.top.mean()
