"""Two stray quotes in a text file make one cell of the rows between them."""

import re
from collections.abc import Sequence

from armwise.data.delimited import Layout
from armwise.data.engine import Table
from armwise.data.sql import (
    Expr,
    all_of,
    any_of,
    call,
    column,
    count_rows,
    count_where,
    replaced,
    text,
    when,
)
from armwise.errors import ArmwiseError
from armwise.text import quoted

_BREAK = r"(?: *[\r\n])+"


def require_no_joined_rows(table: Table, layout: Layout, title: str) -> None:
    """Unlike a cell of prose, such a cell has a row's separators for each of its line breaks."""
    mark, per_row = layout.delimiter, len(layout.header) - 1
    cells = list(map(column, table.columns()))
    is_spaced = layout.is_spaced or mark not in ",;" or _is_mostly_padded(table, cells)

    def is_joined(cell: Expr) -> Expr:
        breaks, marks = _count(replaced(cell, _BREAK, "\n"), "\n"), _count(cell, mark)
        # Prose has a space after each of its commas, which tells nothing where rows have too.
        tight, needed = _count(call("REPLACE", cell, f"{mark} ", ""), mark), breaks * per_row
        fits = [tight.eq(needed), all_of([tight > 0, marks.eq(needed)])]
        return all_of([breaks > 0, marks >= needed if is_spaced else any_of(fits)])

    broken = any_of(call("CONTAINS", cell, end) for cell in cells for end in "\r\n")
    first = call("COALESCE", *(when(is_joined(cell), cell) for cell in cells))
    (found,) = table.where(broken).summarize([call("MIN", first)])
    for name in layout.header:
        if 0 < len(re.findall(_BREAK, name)) * per_row == name.count(mark):
            found = name
    if found:
        raise ArmwiseError(
            f"In {title}, a quote opens the cell {quoted(found, 60)} and closes in a later row, so "
            "rows would be lost. Remove stray quotes. If it is one cell, remove its line breaks, "
            "or save the table as xlsx or Parquet."
        )


def _is_mostly_padded(table: Table, cells: Sequence[Expr]) -> bool:
    padded = any_of(cell.like(text(" %")) for cell in cells)
    rows, padded_rows = table.summarize([count_rows(), count_where(padded)])
    return bool(2 * padded_rows >= rows)


def _count(cell: Expr, character: str) -> Expr:
    return call("LENGTH", cell) - call("LENGTH", call("REPLACE", cell, character, ""))
