"""Rows that are counts (data.units_per_row), as weighted rows of identical units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.reduce.rows import Numbers, Rows
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS, MOST_PLANNED_UNITS
from armwise.sql.expressions import (
    Expr,
    all_of,
    any_of,
    call,
    column,
    count_rows,
    count_where,
    is_known,
    number,
    or_zero,
    when,
)
from armwise.sql.table import Projection, Table
from armwise.text import counted, quoted

_AMOUNTS = (
    "Counts do not show the variance of an amount: analyse it from a row per unit, or from "
    "data.summary with its means and variances."
)
# Counts of rare events that are 1 in this share of the rows would also be 2 in some.
_MOSTLY_ONES = 0.4


def as_weighted(rows: Rows, spec: ExperimentSpec) -> Rows:
    """Split each row into its units with a yes and those without; other rows stay as they are.

    With several columns of counts, the yeses are nested. That leaves each column's own
    distribution exact, but says nothing true of two columns together.
    """
    name = spec.data.units_per_row
    if name is None:
        return rows
    size, tallies = rows.outcomes[name], _counted_columns(spec, name)
    _require_sizes(rows.table, name, size)
    for other, numbers in rows.outcomes.items():
        if other in tallies:
            _require_yeses(rows, other, numbers, name, size.value)
        elif other != name:
            _require_shared_value(rows.table, other, numbers.value)
    per_arm = _units_per_arm(rows, name, size.value)

    yeses = [or_zero(rows.outcomes[other].value) for other in tallies]
    table, last, weight = _parts(rows.table, yeses, size.value)
    own, outcomes = Projection("counted", keep_all=True), dict(rows.outcomes)
    for other in (*tallies, name):
        count = rows.outcomes[other].value
        value = when(count >= last, number(1), when(is_known(count), number(0)))
        outcomes[other] = replace(outcomes[other], value=own.add(value), low=0, high=1)
    weight = own.add(weight)
    table = own.of(table).where(weight > number(0)).kept()
    return replace(rows, table=table, per_arm=per_arm, outcomes=outcomes, weight=weight)


def _counted_columns(spec: ExperimentSpec, size: str) -> list[str]:
    """The columns that count a row's units with a yes."""
    found: list[str] = []
    for title, metric in spec.metrics.items():
        if metric.is_ratio and metric.denominator != size:
            raise ArmwiseError(
                f"metrics.{title} divides by {quoted(metric.denominator)}, but counts do not show "
                "which units are in both columns. Make each column a sum of its own, or analyse "
                "a row per unit."
            )
        found += [] if metric.is_row_mean else metric.columns
    return [name for name in dict.fromkeys(found) if name != size]


def _parts(table: Table, yeses: Sequence[Expr], size: Expr) -> tuple[Table, Expr, Expr]:
    """Each row once for each count; with the rank of that part's last unit, and its units."""
    part, ends = column("part_of_row"), Projection("rank", keep_all=True)
    parts = Table.uploaded(table.engine, [{part.name: np.arange(len(yeses) + 1)}])
    case = exp.case(part)
    for index, count in enumerate([*yeses, size]):
        case = case.when(exp.convert(index), count, copy=False)
    last = ends.add(case)
    earlier = [
        when(any_of([count < last, all_of([count.eq(last), part > index])]), count, number(0))
        for index, count in enumerate(yeses)
    ]
    weight = last - call("GREATEST", number(0), *earlier) if earlier else last
    return ends.of(table.joined(parts, exp.true())), last, weight


def _is_no_count(value: Expr) -> Expr:
    return any_of([value < number(0), value.neq(call("FLOOR", value))])


def _require_sizes(table: Table, name: str, size: Numbers) -> None:
    named = f"data.units_per_row names {quoted(name)}, which"
    if size.blanks:
        raise ArmwiseError(
            f"{named} is blank in {counted(size.blanks, 'row')}. Fill in how many units those "
            "rows stand for, or remove them."
        )
    is_wrong = any_of([_is_no_count(size.value), size.value > number(MOST_PLANNED_UNITS)])
    if (wrong := table.example(size.value, is_wrong)) is not None:
        raise ArmwiseError(
            f"{named} holds {wrong:.15g}. It must count units, in whole numbers from 0 to "
            f"{MOST_PLANNED_UNITS:,}: export the counts themselves, not weights or estimates."
        )
    if not size.high:
        raise ArmwiseError(f"{named} is 0 in every row. Check the export or the query.")


def _require_yeses(rows: Rows, name: str, yeses: Numbers, size_name: str, size: Expr) -> None:
    table, value = rows.table, yeses.value
    if (wrong := table.example(value, _is_no_count(value))) is not None:
        raise ArmwiseError(
            f"With data.units_per_row, a sum counts the units with a yes, but {quoted(name)} "
            f"holds {wrong:.15g}. For a rate, give the count behind it. {_AMOUNTS}"
        )
    more, units = (array.tolist() for array in table.head(1, value > size).fetch([value, size]))
    if more:
        raise ArmwiseError(
            f"With data.units_per_row, a sum counts the units with a yes, but a row has "
            f"{more[0]:,.0f} in {quoted(name)} and only {units[0]:,.0f} in {quoted(size_name)}. "
            f"Count each unit once, in the row of its exposure. {_AMOUNTS}"
        )
    is_one_of_many = all_of([value > number(0), size > number(1)])
    if yeses.high == 1 and (
        table.summarize([count_where(is_one_of_many)])[0] >= _MOSTLY_ONES * rows.count
    ):
        raise ArmwiseError(
            f"{quoted(name)} is 0 or 1 in every row, and a sum would read a 1 as a single unit "
            f"with a yes. If it holds for all units of its row, use mean = {quoted(name)}."
        )


def _require_shared_value(table: Table, name: str, value: Expr) -> None:
    """A mean of 0 or 1 is every unit's own value. Any other could hide any spread."""
    is_between = all_of([value.neq(number(0)), value.neq(number(1))])
    if (wrong := table.example(value, is_between)) is not None:
        raise ArmwiseError(
            f"With data.units_per_row, a mean needs a column that is 0 or 1 for all units of its "
            f"row, but {quoted(name)} holds {wrong:.15g}. For a count of units with a yes, use "
            f"sum = {quoted(name)}; for a rate, give the count behind it. {_AMOUNTS}"
        )


def _units_per_arm(rows: Rows, name: str, size: Expr) -> dict[str, int]:
    measures = [call("SUM", size), call("MAX", size), count_rows()]
    arms, units, largest, count = rows.table.fetch(measures, [rows.arm], MOST_ARMS)
    if np.all((units == 2 * largest) & (count > 3)):
        raise ArmwiseError(
            f"In column {quoted(name)}, {largest[0]:.15g} is the sum of its arm's other rows, and "
            "would count their units twice. Remove totals from the table."
        )
    return {arm: int(own) for arm, own in zip(arms.tolist(), units.tolist(), strict=True) if own}
