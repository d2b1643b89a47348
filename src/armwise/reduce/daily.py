"""Reducing rows to the local calendar days that they fall on."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.io.clock import DAY, Instants, as_instants, local
from armwise.io.times import as_times
from armwise.reduce.rows import Rows
from armwise.spec.experiment import Data
from armwise.spec.sections import Planning
from armwise.sql.expressions import Expr, call, count_rows, count_units, number, or_zero
from armwise.sql.table import Projection, Table
from armwise.stats.moments import Floats, Mask
from armwise.stats.series.anomalies import WEEK
from armwise.text import joined

_MOST_DAYS = 100_000
# Rows are strays if they are under this share of all, and over a week away from the rest.
_STRAY_SHARE = 0.005
# Where this many rows are usual, chance leaves none less than once in a thousand times.
_SURELY_SOME = 7
_NEGLIGIBLE_SHARE = 0.02  # of a day's rows
_MOST_NAMED = 6


@dataclass(frozen=True)
class Days:
    """Every calendar day from a table's first to its last."""

    zone: ZoneInfo
    first: date
    rows: Floats
    partial: Mask  # a first or last day, of which the table covers only a part
    missing: Mask  # without rows, although that weekday usually has some
    strays: int  # rows left out, being dated far from all the others

    @property
    def last(self) -> date:
        return self.date_of(len(self.rows) - 1)

    @property
    def whole(self) -> Mask:
        return ~(self.partial | self.missing)

    def date_of(self, index: int) -> date:
        return self.first + timedelta(days=int(index))

    def in_outages(self, planning: Planning) -> Mask:
        """The days that a stated outage reaches, in any region."""
        days = range(len(self.rows) + 1)
        edges = np.array([midnight(self.date_of(day), self.zone) for day in days])
        reached = np.zeros(len(self.rows), dtype=bool)
        for span in planning.outage_spans(self.zone):
            reached |= (edges[:-1] < span.end) & (edges[1:] > span.start)
        return reached

    def known(self, values: Floats) -> Floats:
        """Daily values, with NaN on the days that are partial or missing."""
        return np.where(self.whole, values, np.nan)

    def named(self, chosen: Mask) -> str:
        """Some days as a phrase: 2026-03-02 and 2026-03-09 to 2026-03-11."""
        spans = [
            f"{self.date_of(start)}" + (f" to {self.date_of(end - 1)}" if end - start > 1 else "")
            for start, end in _runs(chosen)
        ]
        if len(spans) > _MOST_NAMED:
            spans[_MOST_NAMED:] = ["later ones"]
        return joined(spans)


def row_instants(rows: Rows, data: Data) -> Instants | None:
    """The time of each row; None without a time column."""
    if rows.time is None:
        return None
    times = as_times(rows.table, rows.time, data.dates)
    return as_instants(rows.table, times, data.zone, rows.time.name)


def midnight(day: date, zone: ZoneInfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def read_days(table: Table, instants: Instants, zone: ZoneInfo, weight: Expr | None = None) -> Days:
    """Count each day's rows, each `weight` times, and find the days that are partial or missing."""
    seconds = instants.seconds
    first, last = (local(moment, zone).date() for moment in (instants.first, instants.last))
    size = (last - first).days + 1
    measures = [count_units(weight), call("MIN", seconds), call("MAX", seconds)]
    rows, opens, closes = _by_day(table, instants, zone, first, size, measures)
    rows = np.nan_to_num(rows)
    filled = np.flatnonzero(rows)
    filled = filled[without_strays(filled, rows[filled])]
    kept = slice(int(filled[0]), int(filled[-1]) + 1)
    strays = int(rows.sum() - rows[kept].sum())
    first, rows = first + timedelta(days=kept.start), rows[kept]

    # What other days hold before the first day's first row, and after the last day's last.
    index = _day_index(instants, zone, first, len(rows))
    clock = _wall_seconds(instants, zone, first, len(rows)) - index * number(DAY)
    opening = opens[kept][0] - midnight(first, zone)
    closing = closes[kept][-1] - midnight(first + timedelta(days=len(rows) - 1), zone)
    unseen = [
        count_units(weight, own) for own in (clock < number(opening), clock > number(closing))
    ]
    early, late = np.nan_to_num(_by_day(table, instants, zone, first, len(rows), unseen))
    partial = np.zeros(len(rows), dtype=bool)
    partial[0] = _is_cut(rows, early)
    partial[-1] |= _is_cut(rows[::-1], late[::-1])
    return Days(zone, first, rows, partial, _missing(rows), strays)


def totals_by_day(table: Table, instants: Instants, days: Days, totals: Sequence[Expr]) -> Floats:
    """Aggregates such as SUM(x), shaped (aggregates, days); zero on a day without rows."""
    return np.nan_to_num(values_by_day(table, instants, days, totals))


def values_by_day(table: Table, instants: Instants, days: Days, values: Sequence[Expr]) -> Floats:
    """Aggregates such as a quantile, shaped (aggregates, days); NaN on a day without rows."""
    return _by_day(table, instants, days.zone, days.first, len(days.rows), values)


def _by_day(
    table: Table, instants: Instants, zone: ZoneInfo, first: date, size: int, values: Sequence[Expr]
) -> Floats:
    dated = Projection("calendar", keep_all=True)
    day = dated.add(_day_index(instants, zone, first, size))
    index, *found = dated.of(table).fetch(values, by=[day], most=_MOST_DAYS)
    index = np.ma.filled(index.astype(float), -1)
    inside = (index >= 0) & (index < size)
    result = np.full((len(values), size), np.nan)
    for row, column in zip(result, found, strict=True):
        row[index[inside].astype(np.intp)] = np.ma.filled(column.astype(float), np.nan)[inside]
    return result


def _day_index(instants: Instants, zone: ZoneInfo, first: date, size: int) -> Expr:
    return call("FLOOR", _wall_seconds(instants, zone, first, size) / number(DAY))


def _wall_seconds(instants: Instants, zone: ZoneInfo, first: date, size: int) -> Expr:
    """The seconds since the first midnight, as if every day had 24 hours."""
    origins = [midnight(first + timedelta(days=day), zone) - day * DAY for day in range(size + 1)]
    seconds, reading = instants.seconds, exp.case()
    for day, (before, after) in enumerate(pairwise(origins), start=1):
        if before != after:
            # The last hour of a day of 25 stays in that day.
            held = call("LEAST", seconds - number(before), number(day * DAY - 1))
            reading = reading.when(seconds < number(after + day * DAY), held)
    latest = seconds - number(origins[-1])
    return reading.else_(latest) if reading.args["ifs"] else latest


def without_strays(days: NDArray[Any], rows: Floats) -> Mask:
    """Which of the ascending `days` belong with the rest, given each one's rows."""
    stretch = np.cumsum(np.diff(days, prepend=days[0]) > WEEK)
    sizes = np.bincount(stretch, rows)
    main = np.flatnonzero(sizes >= min(_STRAY_SHARE * rows.sum(), sizes.max()))
    return np.asarray((main[0] <= stretch) & (stretch <= main[-1]))


def _is_cut(rows: Floats, unseen: Floats) -> bool:
    """Whether days like the first have rows at the hours in which it has none."""
    others = np.flatnonzero(rows)[1:]
    alike = others[others % WEEK == 0]
    peers = (alike if len(alike) else others)[:WEEK]
    if not len(peers):
        return False
    share = float(np.median(unseen[peers] / rows[peers]))
    return share > _NEGLIGIBLE_SHARE and share * float(np.median(rows[peers])) >= _SURELY_SOME


def _missing(rows: Floats) -> Mask:
    """The empty days that are outages: a shop that closes on Sundays has real zeros."""
    missing = np.zeros(len(rows), dtype=bool)
    for start, end in _runs(rows == 0):
        around = np.concatenate([rows[max(start - WEEK, 0) : start], rows[end : end + WEEK]])
        missing[start:end] = end - start >= WEEK and around.mean() * WEEK >= 2 * _SURELY_SOME
    running = np.flatnonzero(~missing)
    for day in np.flatnonzero((rows == 0) & ~missing):
        alike = running[(running % WEEK == day % WEEK) & (running != day)]
        nearest = alike[np.argsort(np.abs(alike - day), kind="stable")[:WEEK]]
        usual = rows[nearest] if len(nearest) else rows
        missing[day] = np.median(usual) >= _SURELY_SOME
    return missing


def _runs(chosen: Mask) -> list[tuple[int, int]]:
    """The start and the end, which is not included, of each run of chosen days."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def visit_gaps(
    table: Table, unit: Expr, instants: Instants, start: date, known: Mask, zone: ZoneInfo
) -> Floats:
    """Count each known day's units by the known days since their last visit; 0 is never.

    Visits in an outage went unseen, so counting its days would make units seem to stay away.
    """
    days = len(known)
    # Days of 24 hours, moved by an hour so that a change of the clocks splits no date in two.
    origin = midnight(start, zone) - 3_600 * instants.dates_only
    inside = table.derive(table.query([exp.Star()], instants.between(origin, origin + days * DAY)))
    dated = Projection("visit")
    who = dated.add(unit)
    day = dated.add(call("FLOOR", (instants.seconds - number(origin)) / number(DAY)))
    rows = dated.of(inside)
    if not known.all():
        rows = rows.where(exp.not_(day.isin(*map(number, np.flatnonzero(~known).tolist()))))
    visits = rows.derive(rows.query([who, day], by=[who, day]))
    order = exp.Order(expressions=[exp.Ordered(this=day.copy())])
    previous = exp.Window(this=exp.Lag(this=day.copy()), partition_by=[who.copy()], order=order)
    spaced = Projection("gap")
    keys = [spaced.add(day), spaced.add(or_zero(day - previous))]
    on, gap, count = spaced.of(visits).fetch([count_rows()], by=keys, most=days**2)
    on, gap = np.asarray(on, dtype=np.intp), np.asarray(gap, dtype=np.intp)
    rank, gaps = np.cumsum(known) - 1, np.zeros((known.sum(), known.sum()))
    gaps[rank[on], rank[on] - rank[on - gap]] = count
    return gaps
