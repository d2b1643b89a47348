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
    _fate,
    reduce_by_interval,
)
from armwise.designs.switchback.stats.panel import PanelOutcome, per_row, per_unit
from armwise.designs.switchback.timed_rows import TimedRows
from armwise.errors import ArmwiseError
from armwise.io.clock import DAY
from armwise.reduce.activity import Activity
from armwise.reduce.daily import midnight
from armwise.reduce.moments import Grouped
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.sql.expressions import all_of, text
from armwise.stats.cells import NUMERATOR
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices, Mask, Moments
from armwise.text import counted, folded, quoted
from armwise.workflows.duplicates import WindowCopies, among_windows

_MOST_UNKNOWN = 0.1


@dataclass(frozen=True)
class MetricMoments:
    moments: Moments  # of each unit: numerator, denominator, covariates
    offset: float
    covariates: tuple[str, ...]  # the name behind each covariate variable
    is_total: bool  # a sum or a count per unit, not a ratio over rows

    @property
    def is_binary(self) -> bool:
        """Whether the rows vary just as ones and zeros with their mean would."""
        overall = self.moments.pool()
        level = overall.mean[0, NUMERATOR] + self.offset
        expected = overall.count[0] * level * (1 - level)
        return bool(expected > 0 and np.isclose(overall.squares[0, NUMERATOR], expected, 1e-9, 0))

    def only(self, units: Mask) -> "MetricMoments":
        """With no rows in the other units."""
        moments = self.moments.take(units).pool(np.flatnonzero(units), len(units))
        return replace(self, moments=moments)


@dataclass(frozen=True)
class UnitSummaries:
    grid: Grid
    active: Mask  # the units within the span of the data
    rows: Floats  # measured in each unit
    logged: Floats  # (units, labels): those rows by their arm in the table
    labels: list[str | None]
    metrics: Mapping[str, MetricMoments]
    unscheduled: int  # rows within the schedule's span that fall in no unit
    foreign: tuple[str, ...]  # regions of the data that the grid lacks
    notes: tuple[str, ...]
    activity: Activity  # of the whole table, in the test or not
    predictors: Mapping[str, MetricMoments] = field(default_factory=dict)  # for their balance check
    copies: tuple[WindowCopies, ...] = ()

    def outcome(self, metric: str, known: Mask) -> PanelOutcome:
        """A metric's outcome in every unit. `known` marks the units whose arm is known."""
        item, layout, active = self.metrics[metric], self.grid.layout, self.active
        if not item.is_total:
            return per_row(item.moments, item.offset, layout, active)
        # Windows that are always empty, such as nights, do no harm; those empty by chance do.
        place = layout.region * (layout.slot.max() + 1) + layout.slot
        unknown = np.count_nonzero(active & (np.bincount(place, known)[place] > 0) & ~known)
        if unknown > _MOST_UNKNOWN * known.sum():
            raise NotEstimableError(
                f"There is no estimate: {unknown:,} windows have no rows, so their arm is unknown. "
                "Set switchback.schedule to count them as zero."
            )
        # A unit whose every outcome was dropped is unknown, not zero.
        included = active & known & ((item.moments.count > 0) | (self.rows == 0))
        return per_unit(item.moments, item.offset, layout, active, included)

    def merged(self, group: Indices) -> tuple["UnitSummaries", Indices]:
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

    def only(self, units: Mask) -> "UnitSummaries":
        """As if the other units had not been run."""
        metrics, predictors = (
            {name: item.only(units) for name, item in each.items()}
            for each in (self.metrics, self.predictors)
        )
        kept = replace(self, rows=self.rows * units, logged=self.logged * units[:, None])
        return replace(kept, active=self.active & units, metrics=metrics, predictors=predictors)

    def without_outages(self, spec: ExperimentSpec) -> "UnitSummaries":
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

    def with_regions_ranked(self, together: bool) -> "UnitSummaries":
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


def summarize_units(
    spec: ExperimentSpec, table: TimedRows, grid: Grid, *, whole_windows: bool = False
) -> UnitSummaries:
    """Reduce rows to the moments of each unit of the grid.

    `whole_windows` is for a history: no burn-in or burn-out, and no note on rows beyond the grid.
    """
    region_of: dict[str | None, int] = (
        _region_numbers(table, grid) if spec.data.region else {None: 0}
    )
    if table.instants.dates_only and np.median(grid.end - grid.start) < 0.9 * DAY:
        raise ArmwiseError(
            f"Column {quoted(spec.data.time)} holds dates without times, so its rows cannot be "
            "placed in windows shorter than a day. Set data.time to a column with times."
        )
    intervals, unit_of = (_windows if grid.is_aligned else _scheduled)(grid, region_of)
    labels = [text(label) for label in region_of if label is not None]
    in_test = all_of([table.rows.region.isin(*labels)] if labels else [])
    burns = (spec.switchback.burn_in.total_seconds(), spec.switchback.burn_out.total_seconds())
    fate = _fate(table.instants, intervals, *((0.0, 0.0) if whole_windows else burns))
    reduced = reduce_by_interval(table.rows, table.instants, intervals, in_test, fate, spec)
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
        raise ArmwiseError(_why_no_rows(table, grid, fate))
    logged = np.zeros((len(grid.start), len(arm.levels)))
    np.add.at(logged, (unit[used], arm.level[used]), size[used])
    rows = logged.sum(axis=1)

    def measured(item: MetricGroups) -> MetricMoments:
        group_unit, group_fate = place(item.grouped)
        kept = (group_fate == MEASURED) & (item.grouped.keys[-1].per_group() > 0)
        moments = item.grouped.moments.take(kept).pool(group_unit[kept], len(rows))
        return MetricMoments(moments, item.offset, item.covariates, item.is_total)

    # Windows before the first row or after the last have not been run, so they are not zeros.
    active = (grid.end > grid.start[rows > 0].min()) & (grid.start < grid.end[rows > 0].max())
    beyond = 0 if whole_windows else table.rows.count - table.strays - size.sum()
    windows = (grid.region, grid.start, grid.end)
    has_arms = table.rows.per_arm or spec.switchback.schedule
    copies = among_windows(spec, table.rows, table.instants, region_of, windows) if has_arms else ()
    return UnitSummaries(
        grid=grid,
        active=active,
        rows=rows,
        logged=logged,
        labels=arm.levels,
        metrics={name: measured(item) for name, item in reduced.metrics.items()},
        unscheduled=int(size[fate == OUTSIDE].sum()),
        foreign=tuple(sorted(set(table.labels) - set(region_of))) if spec.data.region else (),
        notes=(*table.notes, *_notes(beyond, size[fate == AMBIGUOUS].sum()), *reduced.notes),
        activity=table.activity,
        copies=copies,
        predictors={name: measured(item) for name, item in reduced.predictors.items()},
    )


def _why_no_rows(table: TimedRows, grid: Grid, fate: Indices) -> str:
    if (fate == BURNT).any():
        return (
            "Every row falls in a burn-in or a burn-out. Shorten those; a table with one row "
            "per window must have them applied already."
        )
    instants = (table.instants.first, table.instants.last, grid.start.min(), grid.end.max())
    first, last, start, end = (
        f"{datetime.fromtimestamp(x, grid.origin.tzinfo):%Y-%m-%d %H:%M}" for x in instants
    )
    return (
        f"No row falls in a window: the rows run from {first} to {last}, and the windows from "
        f"{start} to {end}. Check switchback.start, the schedule and data.timezone."
    )


UnitOf = Callable[[Indices, Indices], Indices]


def _region_numbers(table: TimedRows, grid: Grid) -> dict[str | None, int]:
    number = {folded(label): index for index, label in enumerate(grid.regions)}
    return {label: number[folded(label)] for label in table.labels_of(grid.regions)}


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
