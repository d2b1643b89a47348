"""How a table's arms lie within the values of a column, and along time."""

from dataclasses import dataclass

import numpy as np
from sqlglot import exp

from armwise.sql.expressions import (
    Expr,
    call,
    column,
    count_distinct,
    count_rows,
    count_where,
    is_known,
    number,
    or_zero,
    when,
)
from armwise.sql.table import Table
from armwise.stats.moments import Floats

_MOST_CHANGES = 2_000_000


@dataclass(frozen=True)
class Nesting:
    groups: int
    repeats: int  # rows beyond each group's first
    repeated: int  # groups of several rows
    mixed: int  # groups in which the value varies


def nesting(table: Table, group: Expr, value: Expr) -> Nesting:
    """Whether `value` is the same throughout each group. Rows without a group are left out."""
    varies = call("MIN", value).neq(call("MAX", value)).as_("varies")
    groups = table.derive(table.query([count_rows().as_("size"), varies], is_known(group), [group]))
    size = column("size")
    measures = [or_zero(call("SUM", size - 1)), count_where(size > 1)]
    found = groups.summarize([count_rows(), *measures, count_where(column("varies"))])
    return Nesting(*map(int, found))


@dataclass(frozen=True)
class Succession:
    """Each region's rows in order of time."""

    table: Table  # a row per region and instant
    regions: int
    switching: int  # regions whose arm changes
    instants: int
    rows: int
    changes: int  # from one instant to the next
    tied: int  # rows beyond the first, in instants that have several arms

    def gaps(self) -> tuple[Floats, Floats]:
        """For each change of arm, the last time before it and the first after it."""
        changed = self.table.where(column("changed"))
        before, after = changed.fetch([column("before"), column("time")], most=_MOST_CHANGES)
        return np.asarray(before, float), np.asarray(after, float)

    def span(self) -> tuple[float, float, int]:
        """The first time, the last, and how many different ones there are."""
        time = column("time")
        first, last, times = self.table.summarize(
            [call("MIN", time), call("MAX", time), count_distinct(time)]
        )
        return first, last, times

    def filled_windows(self, start: float, length: float) -> int:
        window = call("FLOOR", (column("time") - number(start)) / number(length))
        units = self.table.query([column("region")], by=[column("region"), window])
        return int(self.table.derive(units).summarize([count_rows()])[0])


def succession(table: Table, region: Expr | None, time: Expr, arm: Expr) -> Succession:
    place, moment, size, low = map(column, ("region", "time", "size", "low"))
    named = [(region or number(0)).as_("region"), time.as_("time"), arm.as_("arm")]
    rows = table.derive(table.query(named))
    ends = [call("MIN", column("arm")).as_("low"), call("MAX", column("arm")).as_("high")]
    at = rows.derive(
        rows.query([place, moment, count_rows().as_("size"), *ends], by=[place, moment])
    )

    def previous(value: Expr) -> Expr:
        order = exp.Order(expressions=[exp.Ordered(this=moment.copy())])
        return exp.Window(this=call("LAG", value), partition_by=[place.copy()], order=order)

    steps = [
        previous(moment).as_("before"),
        previous(low).neq(low).as_("changed"),
        when(low.neq(column("high")), size - 1).as_("tied"),
    ]
    ordered = at.derive(at.query([place, moment, size, *steps], is_known(moment))).kept()
    found = ordered.summarize(
        [
            count_distinct(place),
            count_distinct(when(column("changed"), place)),
            count_rows(),
            or_zero(call("SUM", size)),
            count_where(column("changed")),
            or_zero(call("SUM", column("tied"))),
        ]
    )
    return Succession(ordered, *map(int, found))


def middle_rows(table: Table, time: Expr, rows: int) -> Table:
    """So many consecutive rows, from around the median time."""
    (middle,) = table.summarize([call("APPROX_QUANTILE", time, exp.convert(0.5))])
    distance = call("ABS", time - number(middle))
    return table.derive(table.query([exp.Star()]).order_by(distance).limit(rows)).kept()
