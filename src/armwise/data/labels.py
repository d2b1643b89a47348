"""Reading a column as labels or ids."""

import math

from armwise.data.engine import Kind
from armwise.data.sources import Column
from armwise.data.sql import Expr, as_text, call, number, replaced, text, trimmed, when


def as_labels(column: Column) -> Expr:
    if column.kind is Kind.FLOAT:
        # pandas turns a column of whole numbers into floats as soon as one is blank.
        return replaced(as_text(as_ids(column)), r"\.0+$", "")
    label = trimmed(as_text(column.value))
    if not column.is_delimited:
        return label
    # In the CSV files that armwise writes, an apostrophe keeps a label like =1+1 text.
    return when(label.like(text("'%")), replaced(label, r"^'('*[=+\-@])", r"\1"), label)


def as_ids(column: Column) -> Expr:
    if column.kind is Kind.FLOAT:
        return call("NULLIF", column.value, number(math.nan))
    if column.kind is Kind.INTEGER:
        return column.value
    # One export may write the id 7 as 7.0, and another as 7.
    label = as_labels(column)
    return when(label.like(text("%.0")), replaced(label, r"^(\d+)\.0$", r"\1"), label)
