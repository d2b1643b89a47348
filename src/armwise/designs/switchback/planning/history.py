"""A switchback's history, reduced to slices of time that pool into any design's windows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta

import numpy as np
from scipy import sparse

from armwise.designs.switchback.grid import Grid, day_starts
from armwise.designs.switchback.planning.candidates import WindowDesign, own_design, timings
from armwise.designs.switchback.reduction import UnitSummaries, summarize_units
from armwise.designs.switchback.timed_rows import TimedRows, known_regions, open_timed_rows
from armwise.errors import ArmwiseError
from armwise.reduce.daily import midnight
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.spec.times import in_zone
from armwise.stats.moments import Floats, Indices, Mask
from armwise.stats.series.anomalies import WEEK
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.text import counted
from armwise.workflows.plan.traffic import Calendar, calendar_of, require_usable

Span = tuple[float, float]  # in seconds since 1970


@dataclass(frozen=True)
class Period:
    """The part of the history that a plan rests on."""

    origin: datetime
    days: int
    gaps: tuple[Span, ...]  # in which the rows are unknown


@dataclass(frozen=True)
class PooledSlices:
    """The slices, pooled into one design's units."""

    summaries: UnitSummaries
    slices: Grid
    kept: Indices  # the slices that are measured
    unit: Indices  # of each of those

    @property
    def load(self) -> float:
        """The rows in an average unit, with which a sum or a count grows."""
        return float(self.summaries.rows.sum() / self.summaries.active.sum())

    def exposure(self, weights: Floats, delay: timedelta) -> sparse.csr_array:
        """(units, units): the weight in each unit that lies `delay` after each other one."""
        grid, slices = self.summaries.grid, self.slices
        edges = np.append(grid.start[grid.region == 0], grid.end.max())
        first = grid.region[self.unit] * (len(edges) - 1)
        start, end = (x[self.kept] - delay.total_seconds() for x in (slices.start, slices.end))
        window = np.searchsorted(edges, start, side="right") - 1
        # No slice is longer than a window, so it reaches into two at most.
        early = np.minimum((edges[window + 1] - start) / (end - start), 1)
        source, share = np.append(window, window + 1), np.append(early, 1 - early)
        real = (source >= 0) & (share > 0)
        values = (np.tile(weights[self.kept], 2) * share)[real]
        at = np.tile(self.unit, 2)[real], (np.tile(first, 2) + source)[real]
        return sparse.csr_array((values, at), shape=(len(grid.start),) * 2)


@dataclass(frozen=True)
class Slices:
    summaries: UnitSummaries
    period: Period
    burn_out: timedelta

    @property
    def regions(self) -> int:
        return len(self.summaries.grid.regions)

    def cut(self, design: WindowDesign, days: range | None = None) -> PooledSlices:
        """The windows that start on these days of the period; by default, on any."""
        fine, grid = self.summaries.grid, self._grid(design, days)
        starts, ends = grid.start[grid.region == 0], grid.end[grid.region == 0]
        active = np.ones(len(starts), dtype=bool)
        for opens, closes in self.period.gaps:
            active &= (ends <= opens) | (starts >= closes)
        window = np.searchsorted(starts, fine.start, side="right") - 1
        measured: Mask = (window >= 0) & active[window]
        measured &= fine.start >= starts[window] + design.burn_in.total_seconds()
        measured &= fine.end <= ends[window] - self.burn_out.total_seconds()
        kept = np.flatnonzero(measured)
        unit, units = (fine.region * len(starts) + window)[kept], len(grid.start)
        rows = np.bincount(unit, self.summaries.rows[kept], units).astype(float)
        metrics = {
            name: replace(item, moments=item.moments.take(kept).pool(unit, units))
            for name, item in self.summaries.metrics.items()
        }
        summaries = replace(
            self.summaries,
            grid=grid,
            active=np.tile(active, self.regions),
            rows=rows,
            logged=rows[:, None],
            metrics=metrics,
            predictors={},
        )
        return PooledSlices(summaries, fine, kept, unit)

    def _grid(self, design: WindowDesign, days: range | None) -> Grid:
        period = self.period
        grid = Grid.regular(self.summaries.grid.regions, period.origin, design.window, period.days)
        if days is None:
            return grid
        bounds = day_starts(period.origin, period.days)
        kept = (grid.start >= bounds[days.start]) & (grid.start < bounds[days.stop])
        return replace(grid, region=grid.region[kept], start=grid.start[kept], end=grid.end[kept])


def read_slices(
    spec: ExperimentSpec,
    table: TimedRows,
    regions: list[str],
    period: Period,
    designs: Sequence[WindowDesign],
) -> Slices:
    """One pass over the rows serves all the designs."""
    burn_out, bounds = spec.switchback.burn_out, []
    for design in designs:
        grid = Grid.regular(regions, period.origin, design.window, period.days)
        start, end = grid.start[grid.region == 0], grid.end[grid.region == 0]
        bounds += [start, end, start + design.burn_in.total_seconds()]
        bounds += [end - burn_out.total_seconds()]
    edges = np.unique(np.concatenate(bounds))
    region = np.repeat(np.arange(len(regions)), len(edges) - 1)
    starts, ends = np.tile(edges[:-1], len(regions)), np.tile(edges[1:], len(regions))
    fine = Grid(tuple(regions), region, starts, ends, period.origin)
    summaries = summarize_units(spec, table, fine, whole_windows=True)
    return Slices(summaries.with_regions_ranked(spec.switchback.together), period, burn_out)


# Older weeks say little about the coming ones, and every design is fitted to all that are used.
_MOST_WEEKS, _MOST_UNITS = 13, 100_000


@dataclass(frozen=True)
class SlicedHistory:
    slices: Slices
    designs: list[WindowDesign]  # that the slices can be cut into, under any balance
    regions: list[str]
    calendar: Calendar
    notes: tuple[str, ...]


def read_history(inputs: Inputs) -> SlicedHistory:
    spec, where = inputs.spec, inputs.history
    with open_timed_rows(spec, where) as table:
        regions = known_regions(spec, table)
        calendar = _calendar(spec, table, regions)
        designs = [
            design
            for design in timings(spec, table.instants.dates_only)
            if design.window == spec.switchback.window
            or design.per_day * len(regions) * FEWEST_DAYS <= _MOST_UNITS
        ]
        if not designs:
            raise ArmwiseError(
                "No usual window leaves time to measure after switchback.burn_out. Shorten it, or "
                "set switchback.window."
            )
        period = _period(spec, calendar, max(one.per_day for one in designs) * len(regions))
        if table.instants.dates_only and (own := own_design(spec)):
            read_slices(spec, table, regions, period, [own])  # refuses windows within a day
        slices = read_slices(spec, table, regions, period, designs)
    notes = list(slices.summaries.notes)
    if period.days < len(calendar.active):
        notes.append(
            f"The plan rests on the latest {period.days // WEEK} whole weeks of the history's "
            f"{len(calendar.active)} days."
        )
    return SlicedHistory(slices, designs, regions, calendar, tuple(notes))


def _calendar(spec: ExperimentSpec, table: TimedRows, regions: list[str]) -> Calendar:
    calendar = calendar_of(spec, table.rows_in(regions), table.instants)
    if calendar.whole_days < FEWEST_DAYS:
        missing = calendar.days.missing
        gaps = f" It has no rows on {calendar.days.named(missing)}." if missing.any() else ""
        raise ArmwiseError(
            f"The history has {counted(calendar.whole_days, 'whole day')}, too few to show a "
            f"weekly pattern.{gaps} Give it {FEWEST_DAYS} or more."
        )
    require_usable(spec, calendar)
    return calendar


def _period(spec: ExperimentSpec, calendar: Calendar, units_per_day: float) -> Period:
    """The latest whole weeks, with windows that start at the test's own time of day."""
    days, span, zone = calendar.days, calendar.span, spec.data.zone
    known = np.isfinite(calendar.active)
    stop = int(np.flatnonzero(known)[-1]) + 1
    # Outages count for nothing, so the period reaches back past them.
    needed = stop - np.flatnonzero(known)[-FEWEST_DAYS]
    weeks = max(min(_MOST_WEEKS, int(_MOST_UNITS / units_per_day) // WEEK), -(-needed // WEEK))
    length = WEEK * int(min(weeks, (stop - span.start) // WEEK))
    start = spec.switchback.start
    clock = in_zone(start, zone).time() if start else time()
    origin = datetime.combine(days.date_of(stop - length), clock, zone)
    gaps = [
        (midnight(day, zone), midnight(day + timedelta(days=1), zone))
        for day in map(days.date_of, np.flatnonzero(~known).tolist())
    ]
    return Period(origin, length, (*gaps, (midnight(days.date_of(stop), zone), np.inf)))
