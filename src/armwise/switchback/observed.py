"""Reading a table into a switchback's units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from armwise.common.arms import match_label
from armwise.common.requirements import require_metrics, required
from armwise.data.clock import Instants, as_instants
from armwise.data.intervals import (
    AMBIGUOUS,
    FATE,
    INTERVAL,
    MEASURED,
    OUTSIDE,
    REGION,
    Intervals,
    reduce_by_interval,
)
from armwise.data.reduce import Grouped
from armwise.data.rows import Rows, read_rows, rows_per_label, wanted_columns
from armwise.data.schedule_file import ONE_REGION
from armwise.data.sources import open_source
from armwise.data.times import as_times
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats, Indices, Mask, Moments
from armwise.switchback.assign import MOST_REGIONS
from armwise.switchback.grid import Grid
from armwise.text import counted


@dataclass(frozen=True)
class Log:
    """An open table of rows, with their times and regions."""

    rows: Rows
    instants: Instants
    regions: list[str]


@dataclass(frozen=True)
class Measured:
    moments: Moments  # of each unit: numerator, denominator, covariates
    offset: float
    covariates: tuple[str, ...]


@dataclass(frozen=True)
class Observed:
    grid: Grid
    active: Mask  # the units within the span of the data
    rows: Floats  # measured in each unit
    logged: Floats  # (units, labels): those rows by their arm in the table
    labels: list[str | None]
    metrics: Mapping[str, Measured]
    unscheduled: int  # rows within the schedule's span that fall in no unit
    notes: tuple[str, ...]

    def merged(self, group: Indices) -> tuple["Observed", Indices]:
        """With each group of regions as one; and each old unit's new number."""
        grid, unit = self.grid.merged(group)
        logged = np.zeros((len(grid.start), len(self.labels)))
        np.add.at(logged, unit, self.logged)
        metrics = {
            name: replace(item, moments=item.moments.pool(unit))
            for name, item in self.metrics.items()
        }
        active = np.bincount(unit, self.active) > 0
        changes = {"active": active, "rows": logged.sum(axis=1), "logged": logged}
        return replace(self, grid=grid, metrics=metrics, **changes), unit


@contextmanager
def open_log(
    spec: ExperimentSpec, source: object, folder: Path, key: str, arm_column: str | None
) -> Iterator[Log]:
    data = spec.data
    source, time_column = required(source, key), required(data.time, "data.time")
    require_metrics(spec)
    with open_source(
        source, wanted_columns(spec, arm_column), data.timezone, folder, key
    ) as opened:
        rows = read_rows(opened, spec, arm_column)
        times = as_times(rows.table, required(rows.time, "data.time"), data.dates)
        regions = [ONE_REGION]
        if data.region:
            found = rows_per_label(rows.table, rows.region, "region", data.region, MOST_REGIONS)
            regions = sorted(found)
        yield Log(rows, as_instants(times, ZoneInfo(data.timezone), time_column), regions)


def observe(spec: ExperimentSpec, log: Log, grid: Grid, is_regular: bool) -> Observed:
    """Reduce the log to the grid. In a regular grid, every region has the same windows."""
    region_of: dict[str | None, int] = _region_numbers(log, grid) if spec.data.region else {None: 0}
    intervals, unit_of = (_windows if is_regular else _scheduled)(grid, region_of)
    counts, metrics = reduce_by_interval(log.rows, log.instants, intervals, spec)

    def place(grouped: Grouped) -> tuple[Indices, Indices]:
        """Each group's unit, and what became of its rows."""
        interval = grouped.keys[INTERVAL].per_group(lambda value: value or 0)
        region = grouped.keys[REGION].per_group(lambda label: region_of.get(label, -1))
        fate = np.where(region < 0, OUTSIDE, grouped.keys[FATE].per_group(int))
        return unit_of(interval, region), fate

    unit, fate = place(counts)
    size, arm, used = counts.moments.count, counts.keys[-1], fate == MEASURED
    if not used.any():
        raise ArmwiseError(
            "No row falls in a window. Check switchback.start or the schedule, the regions' "
            "names, data.timezone and the burn-in."
        )
    logged = np.zeros((len(grid.start), len(arm.levels)))
    np.add.at(logged, (unit[used], arm.level[used]), size[used])
    rows = logged.sum(axis=1)

    measured = {}
    for name, item in metrics.items():
        group_unit, group_fate = place(item.grouped)
        kept = (group_fate == MEASURED) & (item.grouped.keys[-1].per_group() > 0)
        moments = item.grouped.moments.take(kept).pool(group_unit[kept], len(rows))
        measured[name] = Measured(moments, item.offset, item.covariates)
    # Windows before the first row or after the last have not been run, so they are not zeros.
    active = (grid.end > grid.start[rows > 0].min()) & (grid.start < grid.end[rows > 0].max())
    notes = _notes(log.rows.count - size.sum(), size[fate == AMBIGUOUS].sum())
    return Observed(
        grid, active, rows, logged, arm.levels, measured, int(size[fate == OUTSIDE].sum()), notes
    )


UnitOf = Callable[[Indices, Indices], Indices]


def _region_numbers(log: Log, grid: Grid) -> dict[str | None, int]:
    number = {label: index for index, label in enumerate(grid.regions)}
    matched = {label: match_label(label, number) for label in log.regions}
    return {label: number[name] for label, name in matched.items() if name is not None}


def _windows(grid: Grid, region_of: Mapping[str | None, int]) -> tuple[Intervals, UnitOf]:
    own = grid.region == 0
    windows = int(own.sum())
    return Intervals(
        grid.start[own], grid.end[own]
    ), lambda window, region: region * windows + window


def _scheduled(grid: Grid, region_of: Mapping[str | None, int]) -> tuple[Intervals, UnitOf]:
    """An interval for each unit and each way in which the table spells its region."""
    if None in region_of or not region_of:
        return Intervals(grid.start, grid.end), lambda interval, _: interval
    parts = [np.flatnonzero(grid.region == region) for region in region_of.values()]
    unit = np.concatenate(parts)
    labels = np.repeat(np.array(list(region_of), dtype=object), list(map(len, parts)))
    return Intervals(grid.start[unit], grid.end[unit], labels), lambda interval, _: unit[interval]


def _notes(before_or_after: float, ambiguous: float) -> tuple[str, ...]:
    reasons: Sequence[tuple[float, str]] = [
        (before_or_after, "from before or after the test"),
        (ambiguous, "from the hour that the clocks repeated, whose times have no offset"),
    ]
    return tuple(f"Left out: {counted(rows, 'row')} {why}." for rows, why in reasons if rows)
