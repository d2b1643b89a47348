"""Reading a column as times, however people spelled them."""

from armwise.data.engine import Kind, Table
from armwise.data.sources import Column
from armwise.data.sql import (
    Expr,
    as_text,
    count_where,
    is_blank,
    matches,
    replaced,
    trimmed,
    try_cast,
    when,
)
from armwise.errors import ArmwiseError
from armwise.spec.experiment import DateOrder
from armwise.text import counted, quoted

_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_AS_ISO: dict[DateOrder, str] = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2"}


def as_times(table: Table, column: Column, dates: DateOrder | None) -> Expr:
    """The column as values that sort by time. None of them is blank."""
    cell = trimmed(as_text(column.value))
    if column.kind in (Kind.TIME, Kind.INTEGER, Kind.FLOAT):
        readings = [column.value]
    else:
        orders = (dates,) if dates else tuple(_AS_ISO)
        readings = [*(_in_order(cell, order) for order in orders), try_cast(cell, "DOUBLE")]
    misfits = table.summarize([count_where(is_blank(reading)) for reading in readings])
    fitting = [reading for reading, count in zip(readings, misfits, strict=True) if not count]
    if not fitting:
        closest = readings[misfits.index(min(misfits))]
        example = table.example(cell, is_blank(closest))
        raise ArmwiseError(
            f"Column {quoted(column.name)} should hold times, but {counted(min(misfits), 'row')} "
            f"cannot be read as one, such as {quoted(example) if example else 'a blank'}. "
            "Write times like 2026-03-31 14:05:00."
        )
    if doubtful := table.example(cell, fitting[0].neq(fitting[-1])):
        raise ArmwiseError(
            f"Column {quoted(column.name)} is ambiguous: {quoted(doubtful)} may give the day or "
            'the month first. Under [data], set dates = "day-first" or dates = "month-first".'
        )
    return fitting[0]


def _in_order(cell: Expr, order: DateOrder) -> Expr:
    iso = replaced(cell, _YEAR_LAST, _AS_ISO[order])
    # Without the pattern, 03/04/25 would be read as a day in the year 3.
    return when(matches(iso, r"\d{4}[-/]\d.*"), try_cast(iso, "TIMESTAMPTZ"))
