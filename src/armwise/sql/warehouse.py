"""What the warehouses' executors share."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from armwise.sql.table import ColumnType, Engine, Table

_DTYPES = {ColumnType.INTEGER: np.int64, ColumnType.FLOAT: np.float64, ColumnType.BOOLEAN: np.bool_}
_OF_DTYPE = {
    "i": ColumnType.INTEGER,
    "u": ColumnType.INTEGER,
    "f": ColumnType.FLOAT,
    "b": ColumnType.BOOLEAN,
}


class Warehouse(Engine, Protocol):
    name: str
    extra: str
    timezone: str  # in which instants are spelled as labels

    def is_at(self, address: object) -> bool:
        """Whether tables at that address can be joined to those here."""

    def header(self, rows: Any, key: str) -> list[str]:
        """The names of the columns. `rows` is a Remote, or one of the engine's own frames."""

    def read(self, rows: Any, wanted: Mapping[str, str], key: str) -> Table:
        """The wanted columns, in order and under plain names."""


def enclosed(query: str) -> str:
    """A user's query as a subquery, where it can only read. It may end in a comment."""
    return f"(\n{query.strip().rstrip(';')}\n)"


def names_event_ids(key: str) -> bool:
    """Such ids are compared by the rules of the experiment's unit column."""
    return bool(re.match(r"events\..*\.unit\b", key))


def kind_of_array(values: NDArray[Any]) -> ColumnType:
    return _OF_DTYPE.get(values.dtype.kind, ColumnType.TEXT)


def as_array(values: Sequence[Any], kind: ColumnType) -> NDArray[Any]:
    """Masked where it is null, as DuckDB's arrays are."""
    blank = [value is None for value in values]
    filled = [0 if value is None else value for value in values] if kind in _DTYPES else values
    array: NDArray[Any]
    try:
        array = np.array(filled, dtype=_DTYPES.get(kind, object))
    except OverflowError:  # ids of twenty digits
        array = np.array([int(v) if isinstance(v, Decimal) else v for v in filled], dtype=object)
    return np.ma.masked_array(array, blank) if any(blank) else array
