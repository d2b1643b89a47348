"""The planned end of a running test, and how much more it will have seen by then."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.io.clock import DAY, Instants, local
from armwise.reduce.daily import Days, midnight, totals_by_day, visit_gaps
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.sql.expressions import (
    Expr,
    all_of,
    as_double,
    call,
    count_distinct,
    count_rows,
    count_where,
    is_known,
    number,
    when,
)
from armwise.sql.table import Projection
from armwise.stats.durations import coming_newcomers, unseen_shares
from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK, find_steps
from armwise.stats.series.ending import Spread
from armwise.stats.series.weekly import FEWEST_DAYS, weekly_outlook
from armwise.workflows.forecast.tables import ROWS, UNITS, Key, Opened
from armwise.workflows.forecast.timeline import Timeline


@dataclass(frozen=True)
class Returns:
    """How units return in the history."""

    unseen: Floats  # the share of new units on each day of a test
    days: int  # that it rests on


@dataclass(frozen=True)
class Pace:
    days: Days
    span: tuple[float, float]  # the first and the last instant
    active: Floats  # units on each day
    newcomers: Floats  # those of them that are new
    complete: Mapping[str, float]  # the share of units whose window has closed, by metric
    repeats: bool = False
    # The pairs of rows within units grow as this power of the rows: 1 if units come once and
    # go, and 2 if the same ones keep coming.
    pair_power: float = 1.0
    spreads: Mapping[str, Spread] = field(default_factory=dict)
    returns: Returns | None = None


def return_pattern(opened: Opened, days: Days, length: int) -> Returns | None:
    rows = opened.rows
    if rows.id is None or not rows.repeats or not opened.instants or days.whole.sum() < FEWEST_DAYS:
        return None
    gaps = visit_gaps(rows.table, rows.id, opened.instants, days.first, days.whole, days.zone)
    return Returns(unseen_shares(gaps, length), len(gaps))


def read_pace(spec: ExperimentSpec, opened: Opened, instants: Instants, days: Days) -> Pace:
    rows, units, span = opened.rows, opened.units, (instants.first, instants.last)
    windowed = [name for name, metric in spec.metrics.items() if metric.within]
    conditions = ([is_known(units.arm), units.closed.get(name, exp.true())] for name in windowed)
    closed = units.table.summarize([count_where(all_of(own)) for own in conditions])
    everyone = sum(units.per_arm.values())
    complete = {name: count / everyone for name, count in zip(windowed, closed, strict=True)}
    if rows.id is None or not rows.repeats or units.exposed is None:
        return Pace(days, span, days.rows, days.rows, complete)
    (active,) = totals_by_day(rows.table, instants, days, [count_distinct(rows.id)])
    (newcomers,) = totals_by_day(units.table, units.exposed, days, [count_rows()])
    spreads = {
        name: _spread(opened, rows.id, name, metric.is_total)
        for name, metric in spec.metrics.items()
        if name in opened.single.outcomes
    }
    return Pace(
        days,
        span,
        active,
        newcomers,
        complete,
        True,
        _pair_power(opened, rows.id, instants, days),
        spreads,
    )


def _pair_power(opened: Opened, unit: Expr, instants: Instants, days: Days) -> float:
    halfway = midnight(days.date_of(len(days.rows) // 2), days.zone)
    counts = Projection("seen")
    sizes = [
        counts.add(as_double(count))
        for count in (count_where(instants.seconds < number(halfway)), count_rows())
    ]
    totals = [call("SUM", part) for size in sizes for part in (size, size * (size - number(1)))]
    early, early_pairs, rows, pairs = counts.of(opened.rows.table, by=[unit]).summarize(totals)
    if not early_pairs or early == rows:
        return 2.0
    return float(np.clip(np.log(pairs / early_pairs) / np.log(rows / early), 1, 2))


def _spread(opened: Opened, unit: Expr, name: str, is_total: bool) -> Spread:
    table, outcome = opened.single.table, opened.single.outcomes[name]
    top, bottom = (when(outcome.presence_key, x) for x in (outcome.numerator, outcome.bottom))
    total, size = table.summarize([call("SUM", top), call("SUM", bottom)])
    residual = top if is_total or not size else top - number(total / size) * bottom
    sums = Projection("residual")
    own, squares = sums.add(call("SUM", residual)), sums.add(call("SUM", residual * residual))
    found = sums.of(table, by=[unit]).summarize([call("SUM", x) for x in (squares, own * own, own)])
    return Spread(*(value or 0.0 for value in found))


LONGEST = 366  # days ahead
_FEWEST_DAYS = 3  # that show how fast newcomers thin out
_SAME_RETURNS = 1.3  # the ratio of newcomers within which a test is like its history


class NoProjectionError(Exception):
    """The message says why, and what would give one."""


@dataclass(frozen=True)
class Growth:
    planned_by: str
    end: date | None
    units: float  # at the end, over those now
    rows: float  # likewise
    notes: tuple[str, ...] = ()
    days: float | None = None  # that a switchback will have run
    closed: Mapping[str, float] = field(default_factory=dict)  # at the end, over the units now


def planned_by(spec: ExperimentSpec, until: date | None) -> str | None:
    settings = {
        "--until": until,
        "switchback.days": spec.switchback.days,
        "analysis.planned_units": spec.analysis.planned_units,
    }
    return next((key for key, value in settings.items() if value), None)


def growth_of(
    spec: ExperimentSpec,
    until: date | None,
    units: int,
    pace: Pace | None,
    timeline: Timeline | None,
) -> Growth:
    key, wanted = str(planned_by(spec, until)), (spec.analysis.planned_units or 0) / units
    if pace is None or timeline is None:
        growth = Growth(key, None, wanted, wanted)
    elif until and not 0 <= (until - pace.days.last).days <= LONGEST:
        raise ArmwiseError(
            f"--until is {until}, but the rows of data.source end on {pace.days.last}. "
            "Give the test's last day, from that day to a year after it."
        )
    elif spec.design == "switchback":
        growth = _of_windows(spec, key, until, wanted, pace)
    else:
        growth = _of_traffic(spec, key, until, wanted, pace, timeline)
    complete = pace.complete if pace else {}
    closing = any(share > complete[name] + 1e-3 for name, share in growth.closed.items())
    if growth.rows <= 1 + 1e-3 and not closing:
        raise NoProjectionError(f"the test has reached its end by {key}. Run armwise analyze.")
    return growth


def _of_windows(
    spec: ExperimentSpec, key: str, until: date | None, wanted: float, pace: Pace
) -> Growth:
    days, settings = pace.days, spec.switchback
    opening = in_zone(settings.start, days.zone) if settings.start else None
    first = opening.date() if opening else days.first
    start = max(opening.timestamp() if opening else 0.0, midnight(days.first, days.zone))
    now = pace.span[1] if days.partial[-1] else midnight(days.date_of(len(days.rows)), days.zone)
    if until:
        end = midnight(until + timedelta(days=1), days.zone)
    elif settings.days and opening:
        end = (opening + timedelta(days=settings.days)).timestamp()
    elif settings.days:
        end = midnight(first + timedelta(days=settings.days), days.zone)
    else:
        end = start + wanted * (now - start)
    # An outage gave no units, although its time has passed.
    lost = DAY * days.missing[max((first - days.first).days, 0) :].sum()
    more = (end - start - lost) / (now - start - lost)
    if end - now > LONGEST * DAY:
        raise NoProjectionError(f"{key} lies over a year ahead. Lower it, or pass --until.")
    return Growth(key, local(end - 1, days.zone).date(), more, more, days=(end - start) / DAY)


def _of_traffic(
    spec: ExperimentSpec,
    key: str,
    until: date | None,
    wanted: float,
    pace: Pace,
    timeline: Timeline,
) -> Growth:
    days, units = pace.days, pace.newcomers.sum()
    if timeline.known.sum() < 1 or (pace.repeats and days.whole.sum() < _FEWEST_DAYS):
        raise NoProjectionError(
            f"the test has too few whole days to tell its pace. Try again after {_FEWEST_DAYS}."
        )
    # Each array starts with the last day in the table, which may have a part still to come.
    rows = _coming(timeline, ROWS, days.last)
    rows[0] = max(rows[0] - days.rows[-1], 0) * days.partial[-1]
    newcomers = rows
    if pace.repeats:
        active = _coming(timeline, UNITS, days.last)
        active[0] = max(active[0] - pace.active[-1], 0) * days.partial[-1]
        newcomers = _newcomers(pace, active)
    notes = []
    if timeline.known.sum() < WEEK:
        notes.append("With under a week of days, traffic is taken to be the same on every weekday.")
    if (steps := find_steps(timeline.measures[ROWS].values)).day:
        notes.append(
            f"Traffic stepped to {steps.ratio:.2f} times its level around "
            f"{timeline.date_of(steps.day)}, and is taken to stay there."
        )
    waits = {n: x.within.total_seconds() / DAY for n, x in spec.metrics.items() if x.within}
    if _has_stopped(pace, waits):
        rows = newcomers = np.zeros(len(rows))
        notes.append(f"Events go on after {days.last}, so no more units are taken to enter.")
    more_rows, more_units = _by_midnight(days.rows, rows), _by_midnight(pace.newcomers, newcomers)
    midnights = np.arange(len(more_units))
    if until:
        length = float((until - days.first).days + 1)
    elif wanted > more_units[-1]:
        raise NoProjectionError(
            f"a year more brings only about {units * more_units[-1]:,.0f} units, short of {key}. "
            "Lower it, or pass --until."
        )
    else:
        # The planned units are those whose windows have closed.
        wait = max((waits[n] for n in waits if spec.metrics[n].role != "secondary"), default=0)
        length = _moment_of(wanted, more_units) + wait

    def after(length: float, curve: Floats) -> float:
        return float(np.interp(length, midnights, curve))

    return Growth(
        key,
        days.date_of(math.ceil(length) - 1),
        after(length, more_units),
        after(length, more_rows),
        tuple(notes),
        closed={name: after(length - wait, more_units) for name, wait in waits.items()},
    )


def _newcomers(pace: Pace, coming: Floats) -> Floats:
    """A longer history shows how units return, if the test's latest days agree with it."""
    seen = np.flatnonzero(~pace.days.missing)
    if pace.returns and pace.returns.days > len(seen):
        half, unseen = len(seen) // 2, pace.returns.unseen
        foretold = pace.active[seen[half:]] @ unseen[half : len(seen)]
        ratio = pace.newcomers[seen[half:]].sum() / max(foretold, 1.0)
        if 1 / _SAME_RETURNS < ratio < _SAME_RETURNS:
            ahead = np.minimum(len(seen) - 1 + np.arange(len(coming)), len(unseen) - 1)
            return np.asarray(coming * np.minimum(ratio * unseen[ahead], 1))
    return coming_newcomers(pace.active, pace.newcomers, coming)


def _by_midnight(past: Floats, coming: Floats) -> Floats:
    """The total after 0, 1, 2... days, over today's. `coming` starts with the rest of today."""
    totals = np.concatenate([[0.0], past.cumsum()[:-1], past.sum() + coming.cumsum()])
    return np.asarray(totals / past.sum())


def _moment_of(share: float, curve: Floats) -> float:
    """The days after which a curve of `_by_midnight` first reaches a share."""
    day = int(np.searchsorted(curve, share))
    return float(np.interp(share, curve[day - 1 : day + 1], [day - 1, day])) if day else 0.0


def _has_stopped(pace: Pace, waits: Mapping[str, float]) -> bool:
    """Whether more windows have closed than could have a day after the last exposure."""
    so_far = _by_midnight(pace.newcomers, np.zeros(1))
    silence = len(so_far) + _longest_pause(pace.days.rows)
    return any(
        pace.complete[name] > np.interp(silence - wait, np.arange(len(so_far)), so_far) + 1e-9
        or (pace.complete[name] == 1 and len(so_far) - 1 + wait >= silence)
        for name, wait in waits.items()
    )


def _longest_pause(rows: Floats) -> int:
    return int(np.diff(np.flatnonzero(rows)).max(initial=1)) - 1


def _coming(timeline: Timeline, key: Key, start: date) -> Floats:
    """The usual traffic of each day from `start` on."""
    past = timeline.measures[key].values[: (start - timeline.first).days + 1]
    if (~np.isnan(past)).sum() < WEEK:
        return np.full(LONGEST + 1, np.nanmean(past))
    coming = weekly_outlook(past, LONGEST).value
    return np.append(coming[WEEK - 1], coming)
