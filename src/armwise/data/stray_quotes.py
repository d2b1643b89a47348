"""Two stray quotes in a text file make one cell of the rows between them."""

import re

from armwise.data.delimited import Layout
from armwise.data.engine import Table
from armwise.data.sql import Expr, all_of, any_of, call, column, replaced, when
from armwise.errors import ArmwiseError
from armwise.text import quoted

_BREAK = r"[\r\n]+"


def require_no_joined_rows(table: Table, layout: Layout, title: str) -> None:
    """Unlike a cell of prose, such a cell has a row's separators for each of its line breaks."""
    mark, per_row = layout.delimiter, len(layout.header) - 1

    def is_joined(cell: Expr) -> Expr:
        lines = replaced(cell, _BREAK, "\n")
        # Prose has a space after its commas.
        marks = _count(call("REPLACE", cell, f"{mark} ", ""), mark)
        return all_of([_count(lines, "\n") > 0, marks.eq(_count(lines, "\n") * per_row)])

    cells = list(map(column, table.columns()))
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


def _count(cell: Expr, character: str) -> Expr:
    return call("LENGTH", cell) - call("LENGTH", call("REPLACE", cell, character, ""))
