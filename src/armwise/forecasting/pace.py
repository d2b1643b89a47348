"""What a running A/B or factorial test has gathered so far, and how fast that grows."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from sqlglot import exp

from armwise.data.clock import Instants
from armwise.data.daily import Days, midnight, totals_by_day
from armwise.data.engine import Projection
from armwise.data.sql import (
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
from armwise.data.visits import visit_gaps
from armwise.forecasting.tables import Opened
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats
from armwise.stats.reach import unseen_shares
from armwise.stats.series.ending import Spread
from armwise.stats.series.weekly import FEWEST_DAYS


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
