"""Reading a table into a switchback's units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.intervals import (
    AMBIGUOUS,
    BURNT,
    FATE,
    INTERVAL,
    MEASURED,
    OUTSIDE,
    REGION,
    Intervals,
    MetricGroups,
    reduce_by_interval,
)
from armwise.designs.switchback.log import Log
from armwise.errors import ArmwiseError
from armwise.io.clock import DAY
from armwise.reduce.activity import Activity
from armwise.reduce.daily import midnight
from armwise.reduce.moments import Grouped
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.sql.expressions import all_of, text
from armwise.stats.cells import NUMERATOR
from armwise.stats.moments import Floats, Indices, Mask, Moments
from armwise.text import counted, folded, quoted
from armwise.workflows.duplicates import WindowCopies, among_windows


@dataclass(frozen=True)
class Measured:
    moments: Moments  # of each unit: numerator, denominator, covariates
    offset: float
    covariates: tuple[str, ...]

    @property
    def is_binary(self) -> bool:
        """Whether the rows vary just as ones and zeros with their mean would."""
        overall = self.moments.pool()
        level = overall.mean[0, NUMERATOR] + self.offset
        expected = overall.count[0] * level * (1 - level)
        return bool(expected > 0 and np.isclose(overall.squares[0, NUMERATOR], expected, 1e-9, 0))

    def only(self, units: Mask) -> "Measured":
        """With no rows in the other units."""
        moments = self.moments.take(units).pool(np.flatnonzero(units), len(units))
        return replace(self, moments=moments)


@dataclass(frozen=True)
class Observed:
    grid: Grid
    active: Mask  # the units within the span of the data
    rows: Floats  # measured in each unit
    logged: Floats  # (units, labels): those rows by their arm in the table
    labels: list[str | None]
    metrics: Mapping[str, Measured]
    unscheduled: int  # rows within the schedule's span that fall in no unit
    foreign: tuple[str, ...]  # regions of the data that the grid lacks
    notes: tuple[str, ...]
    activity: Activity  # of the whole table, in the test or not
    predictors: Mapping[str, Measured] = field(default_factory=dict)  # for their balance check
    copies: tuple[WindowCopies, ...] = ()

    def merged(self, group: Indices) -> tuple["Observed", Indices]:
        """With each group of regions as one; and each old unit's new number."""
        grid, unit = self.grid.merged(group)
        logged = np.zeros((len(grid.start), len(self.labels)))
        np.add.at(logged, unit, self.logged)
        metrics, predictors = (
            {name: replace(item, moments=item.moments.pool(unit)) for name, item in each.items()}
            for each in (self.metrics, self.predictors)
        )
        active = np.bincount(unit, self.active) > 0
        changes = {"active": active, "rows": logged.sum(axis=1), "logged": logged}
        copies = tuple(own.pooled(unit) for own in self.copies)
        merged = replace(self, grid=grid, metrics=metrics, predictors=predictors, copies=copies)
        return replace(merged, **changes), unit

    def only(self, units: Mask) -> "Observed":
        """As if the other units had not been run."""
        metrics, predictors = (
            {name: item.only(units) for name, item in each.items()}
            for each in (self.metrics, self.predictors)
        )
        kept = replace(self, rows=self.rows * units, logged=self.logged * units[:, None])
        return replace(kept, active=self.active & units, metrics=metrics, predictors=predictors)

    def without_outages(self, spec: ExperimentSpec) -> "Observed":
        """Without the windows that lie mostly in planning.outages, whose rows are unknown."""
        grid, zone, lost = self.grid, spec.data.zone, np.zeros(len(self.rows))
        for day in {in_zone(moment, zone).date() for moment in spec.planning.outages}:
            start, end = midnight(day, zone), midnight(day + timedelta(days=1), zone)
            lost += np.maximum(np.minimum(grid.end, end) - np.maximum(grid.start, start), 0)
        out = self.active & (2 * lost >= grid.end - grid.start)
        if not out.any():
            return self
        if not self.rows[~out].any():
            raise ArmwiseError("planning.outages covers every window with rows. Correct it.")
        note = f"Left out: {counted(out.sum(), 'unit')} in planning.outages."
        return replace(self.only(~out), notes=(*self.notes, note))

    def with_regions_ranked(self, together: bool) -> "Observed":
        """A history, ready for seeded draws."""
        region = self.grid.region
        return self.merged(self.ranks(region) * (not together))[0]

    def ranks(self, group: Indices, *details: Indices) -> Indices:
        """Of groups of units, by their data, so that seeded draws do not depend on their names."""
        facts = np.column_stack([self.grid.span, *details, self.rows.astype(np.intp)])
        in_order = facts[np.lexsort([*facts.T[::-1], group])]
        own = np.split(in_order, np.cumsum(np.bincount(group))[:-1])
        # With a row per unit, only outcomes tell groups apart.
        spread = next(iter(self.metrics.values())).moments.pool(group).squares[:, NUMERATOR]
        return np.argsort(sorted(range(len(own)), key=lambda i: (own[i].T.tolist(), spread[i])))


def observe(spec: ExperimentSpec, log: Log, grid: Grid) -> Observed:
    """Reduce the log to the grid."""
    region_of: dict[str | None, int] = _region_numbers(log, grid) if spec.data.region else {None: 0}
    if log.instants.dates_only and np.median(grid.end - grid.start) < 0.9 * DAY:
        raise ArmwiseError(
            f"Column {quoted(spec.data.time)} holds dates without times, so its rows cannot be "
            "placed in windows shorter than a day. Set data.time to a column with times."
        )
    intervals, unit_of = (_windows if grid.is_aligned else _scheduled)(grid, region_of)
    labels = [text(label) for label in region_of if label is not None]
    in_test = all_of([log.rows.region.isin(*labels)] if labels else [])
    reduced = reduce_by_interval(log.rows, log.instants, intervals, in_test, spec)
    counts = reduced.counts

    def place(grouped: Grouped) -> tuple[Indices, Indices]:
        """Each group's unit, and what became of its rows."""
        interval = grouped.keys[INTERVAL].per_group(lambda value: value or 0)
        region = grouped.keys[REGION].per_group(lambda label: region_of.get(label, -1))
        fate = np.where(region < 0, OUTSIDE, grouped.keys[FATE].per_group(int))
        return unit_of(interval, region), fate

    unit, fate = place(counts)
    size, arm, used = counts.moments.count, counts.keys[-1], fate == MEASURED
    if not used.any():
        raise ArmwiseError(_why_no_rows(log, grid, fate))
    logged = np.zeros((len(grid.start), len(arm.levels)))
    np.add.at(logged, (unit[used], arm.level[used]), size[used])
    rows = logged.sum(axis=1)

    def measured(item: MetricGroups) -> Measured:
        group_unit, group_fate = place(item.grouped)
        kept = (group_fate == MEASURED) & (item.grouped.keys[-1].per_group() > 0)
        moments = item.grouped.moments.take(kept).pool(group_unit[kept], len(rows))
        return Measured(moments, item.offset, item.covariates)

    # Windows before the first row or after the last have not been run, so they are not zeros.
    active = (grid.end > grid.start[rows > 0].min()) & (grid.start < grid.end[rows > 0].max())
    beyond = log.rows.count - log.strays - size.sum()
    windows = (grid.region, grid.start, grid.end)
    has_arms = log.rows.per_arm or spec.switchback.schedule
    copies = among_windows(spec, log.rows, log.instants, region_of, windows) if has_arms else ()
    return Observed(
        grid=grid,
        active=active,
        rows=rows,
        logged=logged,
        labels=arm.levels,
        metrics={name: measured(item) for name, item in reduced.metrics.items()},
        unscheduled=int(size[fate == OUTSIDE].sum()),
        foreign=tuple(sorted(set(log.labels) - set(region_of))) if spec.data.region else (),
        notes=(*log.notes, *_notes(beyond, size[fate == AMBIGUOUS].sum()), *reduced.notes),
        activity=log.activity,
        copies=copies,
        predictors={name: measured(item) for name, item in reduced.predictors.items()},
    )


def _why_no_rows(log: Log, grid: Grid, fate: Indices) -> str:
    if (fate == BURNT).any():
        return (
            "Every row falls in a burn-in or a burn-out. Shorten those; a table with one row "
            "per window must have them applied already."
        )
    instants = (log.instants.first, log.instants.last, grid.start.min(), grid.end.max())
    first, last, start, end = (
        f"{datetime.fromtimestamp(x, grid.origin.tzinfo):%Y-%m-%d %H:%M}" for x in instants
    )
    return (
        f"No row falls in a window: the rows run from {first} to {last}, and the windows from "
        f"{start} to {end}. Check switchback.start, the schedule and data.timezone."
    )


UnitOf = Callable[[Indices, Indices], Indices]


def _region_numbers(log: Log, grid: Grid) -> dict[str | None, int]:
    number = {folded(label): index for index, label in enumerate(grid.regions)}
    return {label: number[folded(label)] for label in log.labels_of(grid.regions)}


def _windows(grid: Grid, region_of: Mapping[str | None, int]) -> tuple[Intervals, UnitOf]:
    own = grid.region == 0
    windows = int(own.sum())
    intervals = Intervals(grid.start[own], grid.end[own], grid.layout.day[own])
    return intervals, lambda window, region: region * windows + window


def _scheduled(grid: Grid, region_of: Mapping[str | None, int]) -> tuple[Intervals, UnitOf]:
    """An interval for each unit and each way in which the table spells its region."""
    parts = [np.flatnonzero(grid.region == region) for region in region_of.values()]
    unit = np.concatenate(parts)
    labels = np.repeat(np.array(list(region_of), dtype=object), list(map(len, parts)))
    intervals = Intervals(grid.start[unit], grid.end[unit], grid.layout.day[unit], labels)
    return intervals, lambda interval, _: unit[interval]


def _notes(before_or_after: float, ambiguous: float) -> tuple[str, ...]:
    reasons: Sequence[tuple[float, str]] = [
        (before_or_after, "from before or after the test"),
        (ambiguous, "from the hour that the clocks repeated, whose times have no offset"),
    ]
    return tuple(f"Left out: {counted(rows, 'row')} {why}." for rows, why in reasons if rows)
