"""Counting rows that repeat whole, and values that repeat within one arm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from armwise.io.sources import Column
from armwise.spec.limits import MOST_ARMS
from armwise.sql.expressions import (
    Expr,
    all_of,
    as_double,
    call,
    column,
    count_distinct,
    count_rows,
    count_where,
    is_known,
    matches,
    number,
    or_zero,
    when,
)
from armwise.sql.table import ColumnType, Projection, Table
from armwise.stats.copies import Detail

MOST_COMPARED = 500_000  # rows; a larger table is judged by a sample
_SCREENED_CELLS, _FEWEST_SCREENED = 1_000_000, 50_000
_MANY_CONTENTS = 10_000
_SIZE = column("size")
_FRACTION_OR_TIME = r"\s*[-+]?[\d,]*[.,]\d*[1-9]\d*\s*|\d{4}-\d\d-\d\d.*"


@dataclass(frozen=True)
class DistinctRows:
    """Each different row once, with the number of times that it comes."""

    table: Table
    keys: list[Expr]  # say whose row it is
    content: list[Expr]
    unused: list[Expr]  # of the content, what the analysis does not read

    @classmethod
    def of(
        cls, table: Table, keys: Sequence[Expr], used: Sequence[Expr], unused: Sequence[Expr]
    ) -> "DistinctRows":
        own = Projection("distinct")
        named = [[own.add(value) for value in part] for part in (keys, used, unused)]
        by = list(dict.fromkeys(value for part in named for value in part))
        rows = own.of(table)
        grouped = rows.derive(rows.query([*by, count_rows().as_("size")], by=by)).kept()
        return cls(grouped, named[0], [*named[1], *named[2]], named[2])

    @property
    def copies(self) -> int:
        return int(self.table.summarize([or_zero(call("SUM", _SIZE - 1))])[0])

    def detail(self) -> Detail:
        """How well the columns other than the keys tell rows apart."""
        if not self.content:
            return Detail.NONE
        rows, *values = self.table.summarize([count_rows(), *map(count_distinct, self.unused)])
        if max(values, default=0) >= 0.999 * rows:
            return Detail.IDS
        content = list(dict.fromkeys(self.content))
        contents = self.table.derive(self.table.query(content, by=content))
        (variety,) = contents.summarize([count_rows()])
        if variety >= min(rows / 2, _MANY_CONTENTS):
            return Detail.FINE
        return Detail.COARSE if variety > 1 else Detail.NONE

    def tallied(self, shown: int, has_units: bool = True) -> list[Any]:
        """The first `shown` keys; and of each unit its rows, different rows and repeated rows.

        Last comes how many units are alike in all those.
        """
        measures = [as_double(call("SUM", _SIZE)), count_rows(), count_where(_SIZE > 1)]
        by = self.keys if has_units else list(dict.fromkeys([*self.keys, *self.content]))
        units = Projection("own")
        alike = [units.add(value) for value in (*self.keys[:shown], *measures)]
        return units.of(self.table, by).fetch([count_rows()], alike, most=10 * MOST_COMPARED)


@dataclass(frozen=True)
class Nested:
    """How the arms lie within the values of a column."""

    values: int
    rows: int
    repeated: int  # values with several rows
    crossing: int  # values with rows in several arms
    by_chance: float  # how many would cross if rows were randomised
    surplus: int  # rows beyond the first, in values of one arm
    weight: float  # the rows of a row's value, on average
    arms: int  # that have several values of their own


def may_be_nested(table: Table, rows: int, arm: Expr, columns: Sequence[Column]) -> list[Column]:
    """The columns of labels that repeat in a sample, and seldom in different arms.

    The sample is random and may differ among runs, so `nested` must confirm what it shows.
    """
    size = max(_SCREENED_CELLS // max(len(columns), 10), _FEWEST_SCREENED)
    if rows > size:
        table = table.where(exp.Rand() < number(size / rows))
    own = Projection("screened")
    arm, values = own.add(arm), [own.add(item.value) for item in columns]
    sample = own.of(table).kept()
    per_arm = sample.tally(arm, MOST_ARMS + 1)
    is_largest = arm.eq(exp.convert(max(per_arm, key=lambda label: per_arm[label])))
    measures = []
    for item, cell in zip(columns, values, strict=True):
        value = cell
        is_measure: Expr = exp.false()
        if item.kind is ColumnType.FLOAT:
            is_measure = as_double(cell).neq(call("FLOOR", as_double(cell)))
        elif item.kind is ColumnType.TEXT:
            value, is_measure = call("NULLIF", cell, ""), matches(cell, _FRACTION_OR_TIME)
        sides = [when(side, value) for side in (is_largest, exp.not_(is_largest))]
        measures += [call("COUNT", value), count_where(is_measure)]
        measures += map(count_distinct, (value, *sides))
    found, chosen = sample.summarize(measures), []
    for at, entry in enumerate(columns):
        known, measured, distinct, inside, outside = found[5 * at : 5 * at + 5]
        crossing, repeats = inside + outside - distinct, known - distinct
        if min(inside, outside) > 1 and 2 * measured < known:
            chosen += [entry] if 5 * crossing < min(repeats, distinct) else []
    return chosen


def nested(table: Table, value: Expr, arm: Expr, shares: Sequence[float]) -> Nested:
    low, high = column("low"), column("high")
    ends = [call("MIN", arm).as_("low"), call("MAX", arm).as_("high")]
    query = table.query([as_double(count_rows()).as_("size"), *ends], is_known(value), [value])
    groups, is_pure = table.derive(query).kept(), low.eq(high)
    # More than three rows share an arm still less often.
    agree = [sum(share**rows for share in shares) for rows in (2, 3)]
    chance = when(_SIZE > 2, number(1 - agree[1]), when(_SIZE > 1, number(1 - agree[0])))
    sums = (_SIZE, chance, when(is_pure, _SIZE - 1), _SIZE * _SIZE)
    values, repeated, crossing, rows, by_chance, surplus, squares = groups.summarize(
        [
            count_rows(),
            *map(count_where, (_SIZE > 1, exp.not_(is_pure))),
            *(or_zero(call("SUM", own)) for own in sums),
        ]
    )
    arms = sum(own > 2 for own in groups.where(is_pure).tally(low, MOST_ARMS + 1).values())
    weight = squares / max(rows, 1)
    return Nested(values, int(rows), repeated, crossing, by_chance, int(surplus), weight, arms)


def combinations(table: Table, values: Sequence[Expr], among: Sequence[Expr] = ()) -> int:
    """How many different ones the values take together, in rows where all of `among` are known."""
    by = list(dict.fromkeys(values))
    query = table.query([count_rows().as_("size")], all_of(map(is_known, among)), by)
    return int(table.derive(query).summarize([count_rows()])[0])
