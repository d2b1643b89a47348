"""A file as a query sees it: blanks are null, and text that it computes with has a type."""

import re
from collections.abc import Callable

from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.io.labels import as_written
from armwise.io.numbers import NotNumbersError, as_numbers
from armwise.io.sources import Column, Source
from armwise.io.times import as_times
from armwise.spec.remote import StatedRows
from armwise.sql.expressions import Expr, all_of, call, is_known, matches, number, try_cast, when
from armwise.sql.table import ColumnType, Table
from armwise.text import quoted

_DATED = re.compile(
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?![\w.-]{4})|\d{4}-\d\d-\d\dT|\d{8}T\d|\d\d?[-/.]\d\d?[-/.]\d\d"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d|(?:[A-Za-z]+,? ){1,2}\d\d?,? (?:\w+ )?\d{4}"
)
_CELLS_TESTED = 200
# An id, whose zeros or last digits a number would lose. Google Analytics puts a point in its ids.
_NO_NUMBER = r"[-+]?0\d+|\d{19,}|\d{9,}\.\d{9,}"


def as_queried(
    file: Source, pattern: str, is_computed: Callable[[str], bool], stated: StatedRows
) -> Table:
    """The file's columns under their own names."""
    values = []
    for name, item in file.columns.items():
        value = item.value
        if item.kind is ColumnType.TEXT:
            try:
                value = _typed(file, item, stated) if is_computed(name) else as_written(item)
            except ArmwiseError as error:
                raise ArmwiseError(
                    f"In {quoted(pattern)}: {error} To keep it as text, write "
                    f"CAST({name} AS VARCHAR) in the query."
                ) from None
        values.append(value.as_(name, quoted=True))
    return file.table.derive(file.table.query(values))


def _typed(file: Source, item: Column, stated: StatedRows) -> Expr:
    """By the rules of any other source, and by every cell."""
    cell = as_written(item)
    filled = file.table.where(is_known(cell))
    first = filled.head(_CELLS_TESTED).fetch([cell], most=_CELLS_TESTED)[0].tolist()
    if 2 * sum(bool(_DATED.match(own)) for own in first) > len(first):
        times = as_times(filled, item, stated.dates)
        micros = try_cast(call("ROUND", times.seconds * number(1e6)), "BIGINT")
        maker = "MAKE_TIMESTAMP" if times.on_the_wall else "MAKE_TIMESTAMPTZ"
        return when(is_known(cell), exp.Anonymous(this=maker, expressions=[micros]))
    if not first:
        return exp.null()
    if file.table.has(matches(cell, _NO_NUMBER)):
        return cell
    try:
        value = as_numbers(file, item, stated.decimal)
    except NotNumbersError as error:
        if error.mostly_numbers:
            raise
        return cell
    is_fraction = all_of([is_known(value), exp.not_(matches(cell, r"[-+]?\d+"))])
    return value if file.table.has(is_fraction) else try_cast(cell, "BIGINT")
