"""Reading a column as labels or ids."""

import math

from armwise.data.engine import Kind
from armwise.data.formulas import ESCAPED
from armwise.data.sources import Column
from armwise.data.sql import (
    Expr,
    as_composed,
    as_text,
    call,
    matches,
    number,
    replaced,
    text,
    trimmed,
    when,
)

_KEPT_AS_TEXT = '^="([^"]*)"$'  # how an export keeps a spreadsheet from making 007 a number
_TIDY = "[^'=\\s\u00a0](?:.*[^\\s\u00a0])?"


def as_labels(column: Column) -> Expr:
    return as_composed(as_written(column)) if column.kind is Kind.TEXT else as_written(column)


def as_written(column: Column) -> Expr:
    """Ids keep their Unicode form, since other systems hash them and join on them."""
    if column.kind is Kind.FLOAT:
        # pandas turns a column of whole numbers into floats as soon as one is blank.
        return replaced(as_text(as_ids(column)), r"\.0+$", "")
    label = trimmed(as_text(column.value))
    if not column.is_delimited:
        return label
    label = replaced(replaced(label, _KEPT_AS_TEXT, r"\1"), ESCAPED, r"\1")
    # Trimming and replacing are slow, and few cells need them.
    return when(matches(column.value, _TIDY), column.value, label)


def as_ids(column: Column) -> Expr:
    if column.kind is Kind.FLOAT:
        return call("NULLIF", column.value, number(math.nan))
    if column.kind is Kind.INTEGER:
        return column.value
    # One export may write the id 7 as 7.0, and another as 7.
    label = as_written(column)
    return when(
        as_text(column.value).like(text("%.0%")), replaced(label, r"^(\d+)\.0$", r"\1"), label
    )
