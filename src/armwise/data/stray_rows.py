"""The lines of a text file that are not data: empty rows, the header again, and totals."""

import math
from collections.abc import Mapping, Sequence

from sqlglot import exp

from armwise.data.engine import Table
from armwise.data.sql import (
    Expr,
    all_of,
    any_of,
    call,
    column,
    count_rows,
    count_where,
    matches,
    number,
    text,
)
from armwise.errors import ArmwiseError
from armwise.text import quoted

_PADDING = " \t\r\n\u00a0\ufeff"
_TOTAL = (
    r"(?i)\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt(?:ergebnis)?|total g.n.ral):?\s*"
    r"|\(\d+ rows?(?: affected)?\)"
)
_ROUNDING = 1e-4  # a sheet adds its figures before it rounds them
_FEWEST_TERMS = 30  # among fewer, one may equal the rest by chance


def may_be_stray(header: Sequence[str], used: Sequence[int]) -> Expr:
    """A test that misses no stray row, and reads hardly any more columns than are in use."""
    cells = {at: header[at] for at in used}
    return any_of([_is_filler(cells), *(matches(_cell(at), _TOTAL) for at in _leading(header))])


def without_strays(table: Table, header: Sequence[str], files: int, title: str) -> Table:
    """A row whose cells in use are blank is still a row. Totals are refused."""
    for at in _leading(header):
        others = (_cell(other) for other in range(len(header)) if other != at)
        named = table.where(matches(_cell(at), _TOTAL))
        figures = all_of(exp.not_(matches(cell, r".*\pL{4}.*")) for cell in others)
        # Where many rows start with the word, it is a label.
        (rows,) = named.summarize([count_rows()])
        if 0 < rows <= files and (word := named.example(_cell(at), figures)):
            raise ArmwiseError(
                f"{title} has a row that starts with {quoted(word)}, which would count as data. "
                "Remove totals and notes from below the table."
            )
    return table.where(exp.not_(_is_filler(dict(enumerate(header)))))


def require_no_total(table: Table, columns: Mapping[str, Expr]) -> None:
    """A total without a known label shows by its figure: the sum of many far smaller ones."""
    measures = [call(how, value) for value in columns.values() for how in ("SUM", "MIN", "MAX")]
    found = table.summarize(measures)
    for at, (name, value) in enumerate(columns.items()):
        total, low, high = (figure or 0 for figure in found[3 * at : 3 * at + 3])
        extreme = max(low, high, key=abs)
        if not total or not math.isclose(extreme, total / 2, rel_tol=_ROUNDING):
            continue
        sizes = (count_where(call("ABS", value) > number(x)) for x in (0, abs(extreme) / 2))
        terms, large = table.summarize(list(sizes))
        if terms > _FEWEST_TERMS and large == 1:
            raise ArmwiseError(
                f"In column {quoted(name)}, {extreme:.15g} is the sum of all the other rows, and "
                "would count as data. Remove totals from the table. If that row is a real one, "
                "save the table as Parquet."
            )


def _is_filler(header: Mapping[int, str]) -> Expr:
    """Whether these cells are all empty, or repeat the header, as where files were joined."""
    bare = {at: exp.Trim(this=_cell(at), expression=text(_PADDING)) for at in header}
    empty = all_of(cell.eq(text("")) for cell in bare.values())
    named = all_of(bare[at].eq(text(name.strip(_PADDING))) for at, name in header.items())
    # Trimming is slow, so a pattern rules out nearly every row first.
    first = next(iter(header))
    name = header[first].strip(_PADDING)
    hint = matches(_cell(first), f"[{_PADDING}]*")
    hint = any_of([hint, call("CONTAINS", _cell(first), name)]) if name else hint
    return exp.case().when(hint, any_of([empty, named])).else_(exp.false())


def _leading(header: Sequence[str]) -> set[int]:
    """The first column, and the first that has a name."""
    return {0, next((at for at, name in enumerate(header) if name.strip()), 0)}


def _cell(position: int) -> Expr:
    return column(f"f{position}")
