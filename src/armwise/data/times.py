"""Reading a column as times, however people spelled them."""

import re
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from armwise.data.engine import Kind, Table
from armwise.data.sources import Column
from armwise.data.sql import (
    Expr,
    all_of,
    as_double,
    as_text,
    call,
    count_rows,
    count_where,
    is_blank,
    is_known,
    matches,
    number,
    replaced,
    trimmed,
    try_cast,
)
from armwise.data.written_times import epoch, lacks_zone, written_readings
from armwise.errors import ArmwiseError
from armwise.spec.experiment import DateOrder
from armwise.text import counted, quoted

_DAY = 86_400
# A spreadsheet counts days from 1899. These are 2009 to 2050, and 1970.
_SERIAL_DAYS, _SERIAL_EPOCH = (40_000, 55_000), 25_569
_COMPACT_DAY = r"20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_COMPACT = rf"{_COMPACT_DAY}(?:(?:[01]\d|2[0-3])(?:[0-5]\d){{0,2}})?"


@dataclass(frozen=True)
class Times:
    seconds: Expr  # since 1970; never blank
    on_the_wall: bool  # whether they are readings of a local clock, without an offset
    first: float
    last: float


def as_times(table: Table, column: Column, dates: DateOrder | None) -> Times:
    if column.kind in (Kind.TIME, Kind.INSTANT):
        on_the_wall = column.kind is Kind.TIME
        return _only_reading(table, column, [epoch(column.value)], on_the_wall)
    if column.kind in (Kind.INTEGER, Kind.FLOAT):
        return _from_numbers(table, column, as_double(column.value))
    raw = as_text(column.value)
    cell, value = trimmed(raw), try_cast(raw, "DOUBLE")
    if not table.has(is_known(cell)) or table.has(all_of([is_blank(value), is_known(cell)])):
        return _only_reading(table, column, *written_readings(table, raw, dates), dates)
    if not table.has(exp.not_(matches(cell, r"\d\.\d{1,5}E\+\d+"))):
        raise ArmwiseError(
            f"Column {quoted(column.name)} holds times like "
            f"{quoted(table.example(cell, is_known(cell)))}, which have lost digits. "
            "Export them again in full."
        )
    return _from_numbers(table, column, value)


def without_offset(table: Table, column: Column, times: Times) -> str | None:
    """A cell that has no offset, if others have one."""
    raw = as_text(column.value)
    if times.on_the_wall or column.kind is not Kind.TEXT:
        return None
    is_written = is_blank(try_cast(raw, "DOUBLE"))
    found: str | None = table.example(raw, all_of([is_written, lacks_zone(table, raw)]))
    return found


def spans_dates(first: float, last: float) -> bool:
    """Whether numbers in this range are a spreadsheet's days, or dates like 20260413."""
    return _are_serial(first, last) or _are_compact(first, last)


def _are_serial(first: float, last: float) -> bool:
    return _SERIAL_DAYS[0] <= first <= last <= _SERIAL_DAYS[1]


def _are_compact(first: float, last: float) -> bool:
    return all(re.fullmatch(rf"{_COMPACT}\.0", str(float(end))) for end in (first, last))


def _from_numbers(table: Table, column: Column, value: Expr) -> Times:
    found = _only_reading(table, column, [value], on_the_wall=False)
    first, last = found.first, found.last
    if _are_serial(first, last):
        seconds = call("ROUND", exp.paren(value - number(_SERIAL_EPOCH)) * number(_DAY))
        return _only_reading(table, column, [seconds], on_the_wall=True)
    if _are_compact(first, last):
        digits = as_text(try_cast(value, "BIGINT"))
        if not table.has(exp.not_(matches(digits, _COMPACT))):
            padded = replaced(digits, r"^(\d+)$", r"\1 000000")
            parts = r"^(\d{4})(\d\d)(\d\d) ?(\d\d) ?(\d\d) ?(\d\d).*"
            moment = try_cast(replaced(padded, parts, r"\1-\2-\3 \4:\5:\6"), "TIMESTAMPNTZ")
            return _only_reading(table, column, [epoch(moment)], on_the_wall=True)
    # Epoch numbers may count thousandths, millionths or billionths of a second.
    scale = next((scale for scale in (1, 1e3, 1e6) if last < 1e11 * scale), 1e9)
    return found if scale == 1 else Times(value / number(scale), False, first / scale, last / scale)


def _only_reading(
    table: Table,
    column: Column,
    readings: list[Expr],
    on_the_wall: bool,
    dates: DateOrder | None = None,
) -> Times:
    """The one way in which every cell can be read."""
    cell = trimmed(as_text(column.value))
    found = _stored_span(table, column) or table.summarize(
        [
            measure
            for value in readings
            for measure in (count_where(is_blank(value)), call("MIN", value), call("MAX", value))
        ]
    )
    misfits = found[::3]
    best = misfits.index(min(misfits[:2]))  # a third reading, year first, only casts doubt
    if misfits[best]:
        example = table.example(cell, is_blank(readings[best]))
        order = f" with dates = {quoted(dates)}" if dates and example else ""
        raise ArmwiseError(
            f"Column {quoted(column.name)} should hold times, but {counted(misfits[best], 'row')} "
            f"cannot be read as one{order}, such as {quoted(example) if example else 'a blank'}. "
            "Write times like 2026-03-31 14:05:00, with an offset like +01:00 if they need one."
        )
    for other, misfit in zip(readings[best + 1 :], misfits[best + 1 :], strict=True):
        if not misfit and (doubtful := table.example(cell, readings[best].neq(other))):
            year = ", or even the year, which then needs four digits" * (len(readings) > 2)
            raise ArmwiseError(
                f"Column {quoted(column.name)} is ambiguous: {quoted(doubtful)} may give the day "
                f'or the month first{year}. Under [data], set dates = "day-first" or '
                'dates = "month-first".'
            )
    first, last = (value or 0.0 for value in found[3 * best + 1 : 3 * best + 3])
    return Times(readings[best], on_the_wall, first, last)


def _stored_span(table: Table, column: Column) -> list[Any] | None:
    """The blanks, first and last of stored times, which a Parquet file's footer holds."""
    if column.kind not in (Kind.TIME, Kind.INSTANT):
        return None
    ends = [epoch(call(how, column.value)) for how in ("MIN", "MAX")]
    found = table.summarize([count_rows() - call("COUNT", column.value), *ends])
    return None if found[0] or None in found else found
