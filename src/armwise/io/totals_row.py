"""Detecting an unlabelled row of totals in a text file, by its figures."""

import math
from collections.abc import Mapping

from armwise.errors import ArmwiseError
from armwise.io.numbers import as_numbers
from armwise.io.sources import Source
from armwise.spec.experiment import DecimalMark
from armwise.sql.expressions import Expr, call, count_where, number, text
from armwise.sql.table import Table
from armwise.text import quoted

# A sheet adds its figures before it rounds them, and among few, one may equal the rest by chance.
# That it is also the last row is far less likely.
_ROUNDING, _FEWEST_TERMS = 1e-4, 30
_ROUNDING_IF_LAST, _FEWEST_TERMS_IF_LAST = 1e-3, 3


def require_no_total(
    source: Source,
    table: Table,
    columns: Mapping[str, Expr],
    per_arm: Mapping[str, int],
    decimal: DecimalMark | None,
) -> None:
    """Refuse a row that is the sum of the others.

    `columns` are the source's as numbers, in `table`. `per_arm` counts the file's own arms.
    """
    if not source.text:
        return
    files = len(source.text.layouts)
    # A total belongs to no arm that other rows have.
    may_end_in_one = min(per_arm.values(), default=0) <= files
    measures = [call(how, value) for value in columns.values() for how in ("SUM", "MIN", "MAX")]
    found = table.summarize(measures)
    for at, (name, value) in enumerate(columns.items()):
        total, low, high = (figure or 0 for figure in found[3 * at : 3 * at + 3])
        extreme, half = max(low, high, key=abs), total / 2
        if not total or files * abs(extreme) < (1 - _ROUNDING_IF_LAST) * abs(half):
            continue
        size = call("ABS", value)
        tests = (size > number(0), size > number(abs(extreme) / 2), size.eq(number(abs(extreme))))
        terms, large, largest = table.summarize(list(map(count_where, tests)))
        if terms > _FEWEST_TERMS and large == 1 and math.isclose(extreme, half, rel_tol=_ROUNDING):
            raise _refusal(name, extreme)
        if may_end_in_one and terms > files * _FEWEST_TERMS_IF_LAST and largest <= files:
            ends = _figures(source, name, source.text.last_cells(name), decimal)
            if extreme in ends and math.isclose(sum(ends), half, rel_tol=_ROUNDING_IF_LAST):
                raise _refusal(name, extreme)


def _figures(
    source: Source, name: str, cells: list[str], decimal: DecimalMark | None
) -> list[float]:
    column = source.columns[name]
    value, cell = as_numbers(source, column, decimal), call("TRIM", column.value)
    return [source.table.example(value, cell.eq(text(own.strip(" ")))) or 0 for own in cells]


def _refusal(name: str, figure: float) -> ArmwiseError:
    return ArmwiseError(
        f"In column {quoted(name)}, {figure:.15g} is the sum of all the other rows, and would "
        "count as data. Remove totals from the table. If that row is a real one, save the table "
        "as Parquet."
    )
