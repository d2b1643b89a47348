"""Reading a column as labels or ids."""

import math
import re
from collections import Counter

from sqlglot import exp

from armwise.io.sources import Column
from armwise.io.writing import ESCAPED
from armwise.sql.expressions import (
    Expr,
    as_composed,
    as_text,
    call,
    count_rows,
    matches,
    number,
    replaced,
    text,
    trimmed,
    when,
)
from armwise.sql.table import ColumnType, Table
from armwise.text import folded

_KEPT_AS_TEXT = '^="([^"]*)"$'  # how an export keeps a spreadsheet from making 007 a number
_TIDY = "[^'=\\s\u00a0](?:.*[^\\s\u00a0])?"
_MOST_SPELLINGS = 20_000  # far more than a column may have labels


def as_categories(table: Table, column: Column) -> Expr:
    """Labels, with those that differ only in letter case or spacing under their usual spelling."""
    label = as_labels(column)
    if column.kind is not ColumnType.TEXT:
        return label
    # Tidying is slow, so each distinct cell is tidied once.
    cells = table.query([column.value, count_rows().as_("cells")], by=[column.value])
    cell = as_text(column.value)
    found = table.derive(cells).fetch([cell, label, exp.column("cells")], most=_MOST_SPELLINGS)
    written, labels, counts = (array.tolist() for array in found)
    if len(labels) == _MOST_SPELLINGS:
        return label
    rows: Counter[str] = Counter()
    for name, count in zip(labels, counts, strict=True):
        if name is not None:
            rows[name] += count
    usual: dict[str, str] = {}
    merged = exp.case(label := cell if written == labels else label)
    for name in sorted(rows, key=lambda name: (-rows[name], name.isupper(), name)):
        # Other zeros stay, since version 1.10 is not version 1.1.
        first = usual.setdefault(re.sub(r"^(-?\d+)\.0$", r"\1", folded(name)), name)
        if first != name:
            merged = merged.when(text(name), text(first), copy=False)
    return merged.else_(label) if merged.args["ifs"] else label


def as_labels(column: Column) -> Expr:
    return as_composed(as_written(column)) if column.kind is ColumnType.TEXT else as_written(column)


def as_written(column: Column) -> Expr:
    """Ids keep their Unicode form, since other systems hash them and join on them."""
    if column.kind is ColumnType.FLOAT:
        # pandas turns a column of whole numbers into floats as soon as one is blank.
        return replaced(as_text(as_ids(column)), r"\.0+$", "")
    label = trimmed(as_text(column.value))
    if not column.is_delimited:
        return label
    label = replaced(replaced(label, _KEPT_AS_TEXT, r"\1"), ESCAPED, r"\1")
    # Trimming and replacing are slow, and few cells need them.
    return when(matches(column.value, _TIDY), column.value, label)


def as_ids(column: Column) -> Expr:
    if column.kind is ColumnType.FLOAT:
        return call("NULLIF", column.value, number(math.nan))
    if column.kind is ColumnType.INTEGER:
        return column.value
    # One export may write the id 7 as 7.0, and another as 7.
    label = as_written(column)
    return when(
        as_text(column.value).like(text("%.0%")), replaced(label, r"^(\d+)\.0$", r"\1"), label
    )
