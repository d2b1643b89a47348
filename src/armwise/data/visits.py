"""How long units stay away between the days on which they are seen."""

from datetime import date
from zoneinfo import ZoneInfo

import numpy as np
from sqlglot import exp

from armwise.data.clock import DAY, Instants
from armwise.data.daily import midnight
from armwise.data.engine import Projection, Table
from armwise.data.sql import Expr, call, count_rows, number, or_zero
from armwise.stats.moments import Floats, Mask


def visit_gaps(
    table: Table, unit: Expr, instants: Instants, start: date, known: Mask, zone: ZoneInfo
) -> Floats:
    """The units of each known day, by the known days since they were last seen; 0 for never.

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
