"""Reading a column as times, however people spelled them."""

from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from armwise.data.engine import Kind, Table
from armwise.data.sources import Column
from armwise.data.sql import (
    Expr,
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
    text,
    trimmed,
    try_cast,
    when,
)
from armwise.errors import ArmwiseError
from armwise.spec.experiment import DateOrder
from armwise.text import counted, quoted

_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_AS_ISO: dict[DateOrder, str] = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2"}
_IN_WORDS = [
    f"{day}{clock}"
    for day in ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
    for clock in (" %I:%M:%S %p", " %I:%M %p", " %H:%M:%S", " %H:%M", "")
]
# Abbreviations are left out: BST may be British or Bangladesh time, and CST one of three.
_ZONE = r"(?:Z|UTC|GMT|[-+]\d[\d:]*|[A-Za-z]+/[\w/+-]+)"


@dataclass(frozen=True)
class Times:
    seconds: Expr  # since 1970; never blank
    on_the_wall: bool  # whether they are readings of a local clock, without an offset
    first: float
    last: float


def as_times(table: Table, column: Column, dates: DateOrder | None) -> Times:
    cell = trimmed(as_text(column.value))
    readings, on_the_wall = _readings(table, column, cell, dates)
    found = _stored_span(table, column) or table.summarize(
        [
            measure
            for value in readings
            for measure in (count_where(is_blank(value)), call("MIN", value), call("MAX", value))
        ]
    )
    misfits = found[::3]
    best = misfits.index(min(misfits))
    if misfits[best]:
        example = table.example(cell, is_blank(readings[best]))
        raise ArmwiseError(
            f"Column {quoted(column.name)} should hold times, but {counted(misfits[best], 'row')} "
            f"cannot be read as one, such as {quoted(example) if example else 'a blank'}. "
            "Write times like 2026-03-31 14:05:00, with an offset like +01:00 if they need one."
        )
    if misfits.count(0) > 1 and (doubtful := table.example(cell, readings[0].neq(readings[1]))):
        raise ArmwiseError(
            f"Column {quoted(column.name)} is ambiguous: {quoted(doubtful)} may give the day or "
            'the month first. Under [data], set dates = "day-first" or dates = "month-first".'
        )
    first, last = (value or 0.0 for value in found[3 * best + 1 : 3 * best + 3])
    # Epoch numbers may count thousandths, millionths or billionths of a second.
    scale = next((scale for scale in (1, 1e3, 1e6) if last < 1e11 * scale), 1e9)
    seconds = readings[best] if scale == 1 else readings[best] / number(scale)
    return Times(seconds, on_the_wall, first / scale, last / scale)


def _stored_span(table: Table, column: Column) -> list[Any] | None:
    """The blanks, first and last of stored times, which a Parquet file's footer holds."""
    if column.kind not in (Kind.TIME, Kind.INSTANT):
        return None
    ends = [_epoch(call(how, column.value)) for how in ("MIN", "MAX")]
    found = table.summarize([count_rows() - call("COUNT", column.value), *ends])
    return None if found[0] or None in found else found


def _readings(
    table: Table, column: Column, cell: Expr, dates: DateOrder | None
) -> tuple[list[Expr], bool]:
    """The ways in which the column could be read, and whether those are on the wall clock."""
    if column.kind in (Kind.TIME, Kind.INSTANT):
        return [_epoch(column.value)], column.kind is Kind.TIME
    if column.kind in (Kind.INTEGER, Kind.FLOAT):
        return [as_double(column.value)], False
    if table.example(cell, is_known(cell)) and not table.example(
        cell, exp.and_(is_known(cell), is_blank(try_cast(cell, "DOUBLE")))
    ):
        return [try_cast(cell, "DOUBLE")], False
    on_the_wall = not table.example(cell, matches(cell, rf".*:\d\d(?:\.\d+)? ?{_ZONE}"))
    texts = [cell]
    if table.example(cell, matches(cell, f"{_YEAR_LAST[1:]}.*")):
        texts = [replaced(cell, _YEAR_LAST, _AS_ISO[o]) for o in ((dates,) if dates else _AS_ISO)]
    return [_epoch(_parsed(iso, on_the_wall)) for iso in texts], on_the_wall


def _parsed(iso: Expr, on_the_wall: bool) -> Expr:
    # Without the patterns, 03/04/25 would be read as a day in the year 3, and 3 PM as 3.
    plain = r"\d{4}[-/]\d[\d/ :.T-]*"
    if not on_the_wall:
        joined = replaced(iso, r" ([-+]\d[\d:]*)$", r"\1")
        return when(matches(iso, f"{plain}{_ZONE}?"), try_cast(joined, "TIMESTAMPTZ"))
    spaced = replaced(replaced(iso, "[-/, ]+", " "), r"(?i)(\d)([AP]M)$", r"\1 \2")
    formats = exp.Array(expressions=list(map(text, _IN_WORDS)))
    in_words = exp.Anonymous(this="TRY_STRPTIME", expressions=[spaced, formats])
    dated = matches(iso, r".*\d{4}.*")
    return when(matches(iso, plain), try_cast(iso, "TIMESTAMPNTZ"), when(dated, in_words))


def _epoch(moment: Expr) -> Expr:
    return exp.TimeToUnix(this=moment.copy())
