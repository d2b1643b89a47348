"""Placing a table's rows in a switchback's units, by their time and region."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.stats.panel import SliceSums
from armwise.designs.switchback.timed_rows import TimedRows
from armwise.io.clock import Instants
from armwise.reduce.moments import Grouped, Key
from armwise.reduce.predictions import Folding
from armwise.reduce.rows import Rows
from armwise.sql.expressions import Expr, all_of, any_of, call, column, is_blank, number, text
from armwise.sql.table import Table
from armwise.stats.crossfit import FOLDS
from armwise.stats.moments import Floats, Indices, Mask, Moments
from armwise.text import folded

# What becomes of a row.
OUTSIDE, BURNT, AMBIGUOUS, MEASURED = range(4)


@dataclass(frozen=True)
class Intervals:
    """Spans of time that do not overlap within a region. Several may belong to one unit."""

    start: Floats
    end: Floats
    day: Indices  # on which each starts
    unit: Indices  # where the spans hold for every region, the first region's
    region: NDArray[Any] | None = None  # labels; None if the spans hold for every region

    @classmethod
    def of(cls, grid: Grid, region_of: Mapping[str | None, int]) -> "Intervals":
        """One for each shared window; or else for each unit and each spelling of its region."""
        unit, labels = np.flatnonzero(grid.region == 0), None
        if not grid.is_aligned:
            parts = [np.flatnonzero(grid.region == region) for region in region_of.values()]
            unit = np.concatenate(parts)
            labels = np.repeat(np.array(list(region_of), dtype=object), list(map(len, parts)))
        return cls(grid.start[unit], grid.end[unit], grid.layout.day[unit], unit, labels)


@dataclass(frozen=True)
class SliceCells:
    """A metric's rows in groups, each within one slice, one segment's level and one bin."""

    unit: Indices
    part: Indices  # which slice of the unit's window
    level: Key
    bin: Indices  # of a quantile's column
    moments: Moments

    def take(self, cells: Mask) -> "SliceCells":
        level, moments = Key(self.level.levels, self.level.level[cells]), self.moments.take(cells)
        return SliceCells(self.unit[cells], self.part[cells], level, self.bin[cells], moments)

    def by_slice(self, exposure: Floats) -> SliceSums:
        """The sums in each of the (units, parts) slices of `exposure`."""
        at, rows = self.unit * exposure.shape[1] + self.part, self.moments.count
        count, *sums = (
            np.bincount(at, rows * mean, exposure.size).astype(float).reshape(exposure.shape)
            for mean in (1.0, *self.moments.mean.T)
        )
        return SliceSums(count, np.stack(sums, axis=2), exposure)


class Placement:
    """The rows joined to their intervals, and the keys by which a reduction groups them.

    A request may add further keys after these. Burns are in seconds, and each window is cut into
    `parts` equal slices.
    """

    def __init__(
        self,
        source: TimedRows,
        grid: Grid,
        by_region: bool,
        burn_in: float,
        burn_out: float,
        parts: int = 1,
    ) -> None:
        rows, number_of = source.rows, {folded(name): at for at, name in enumerate(grid.regions)}
        labels = source.labels_of(grid.regions) if by_region else []
        self.region_of: dict[str | None, int] = {name: number_of[folded(name)] for name in labels}
        self.region_of = self.region_of or {None: 0}
        self._grid, self._intervals = grid, Intervals.of(grid, self.region_of)
        fate = _fate(source.instants, self._intervals, burn_in, burn_out)
        in_test = all_of([rows.region.isin(*map(text, labels))] if labels else [])
        self.table = _joined(rows, source.instants, self._intervals)
        self.is_measured = all_of([in_test, fate.eq(MEASURED)])
        opens, closes = column("opens"), column("closes")
        part = call("FLOOR", (source.instants.seconds - opens) * number(parts) / (closes - opens))
        self.keys = (column("interval"), rows.region, fate, part)
        length = (grid.end - grid.start)[:, None]
        edges = np.clip(length * np.arange(parts + 1) / parts, burn_in, length - burn_out)
        # (units, parts): the time that is measured in each slice, as a share of its window's
        self.exposure = np.diff(edges) / np.maximum(length - burn_in - burn_out, 1e-9)
        self.folding = Folding(column("fold"), column("interval"))

    def locate(self, grouped: Grouped) -> tuple[Indices, Indices]:
        """Each group's unit, and what became of its rows."""
        interval, label, fate = grouped.keys[:3]
        region = label.per_group(lambda name: self.region_of.get(name, -1))
        unit = self._intervals.unit[interval.per_group(lambda value: value or 0)]
        if self._intervals.region is None:
            unit = unit + region * (len(self._grid.region) // len(self._grid.regions))
        return unit, np.where(region < 0, OUTSIDE, fate.per_group(int))

    def parts(self, grouped: Grouped) -> Indices:
        """Each group's slice within its window."""
        last = self.exposure.shape[1] - 1
        return grouped.keys[3].per_group(lambda value: min(int(value or 0), last))

    def cells(self, grouped: Grouped) -> SliceCells:
        """The measured rows of groups whose further keys are a level, a bin, and presence."""
        (unit, fate), (level, bins, present) = self.locate(grouped), grouped.keys[-3:]
        in_bin = bins.per_group(lambda value: value or 0)
        cells = SliceCells(unit, self.parts(grouped), level, in_bin, grouped.moments)
        return cells.take((fate == MEASURED) & (present.per_group() > 0))


def _folds(intervals: Intervals, instants: Instants) -> Indices:
    """Runs of whole days, so that no model sees a window, its balanced block or its carryover."""
    running = (intervals.end > instants.first) & (intervals.start <= instants.last)
    blocks = intervals.day if len(set(intervals.day[running])) > 1 else intervals.start
    used = np.unique(blocks[running])
    return np.minimum(np.searchsorted(used, blocks) * FOLDS // max(len(used), 1), FOLDS - 1)


def _joined(rows: Rows, instants: Instants, intervals: Intervals) -> Table:
    """The rows beside their interval. Joining on a bucket of time first keeps that a hash join."""
    origin = intervals.start.min()
    width = float(np.mean(intervals.end - intervals.start))
    first = np.floor((intervals.start - origin) / width).astype(np.intp)
    buckets = np.ceil((intervals.end - origin) / width).astype(np.intp) - first
    interval = np.repeat(np.arange(len(first)), buckets)
    step = np.arange(len(interval)) - (np.cumsum(buckets) - buckets)[interval]
    spans: dict[str, NDArray[Any]] = {
        "interval": interval,
        "bucket": (first[interval] + step).astype(float),
        "fold": _folds(intervals, instants)[interval],
        "opens": intervals.start[interval],
        "closes": intervals.end[interval],
    }
    time = instants.seconds
    on = [
        call("FLOOR", (time - number(origin)) / number(width)).eq(column("bucket")),
        time >= column("opens"),
        time < column("closes"),
    ]
    if intervals.region is not None:
        spans["place"] = intervals.region[interval]
        on.append(rows.region.eq(column("place")))
    first_time, last_time = max(origin, instants.first), min(intervals.end.max(), instants.last + 1)
    in_span = instants.between(first_time, last_time)
    query = rows.table.query([exp.Star()], where=in_span)
    uploaded = rows.table.engine.upload(spans)
    return rows.table.derive(query.join(uploaded, on=all_of(on), join_type="left"))


def _fate(instants: Instants, intervals: Intervals, burn_in: float, burn_out: float) -> Expr:
    time = instants.seconds
    edges = np.concatenate([intervals.start, intervals.start + burn_in, intervals.end - burn_out])
    # When clocks go back an hour is shown twice. That matters only if an edge falls within it.
    ambiguous = any_of(
        instants.between(start, end)
        for start, end in instants.repeated
        if ((start < edges) & (edges < end)).any()
    )
    burnt = any_of(
        [time < column("opens") + number(burn_in), time >= column("closes") - number(burn_out)]
    )
    fate = exp.case()
    for condition, code in [
        (is_blank(column("interval")), OUTSIDE),
        (ambiguous, AMBIGUOUS),
        (burnt, BURNT),
    ]:
        fate = fate.when(condition, exp.convert(code))
    return fate.else_(exp.convert(MEASURED))
