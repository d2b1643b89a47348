"""The little that a SQL engine must do, and a table that lives in one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.sql.expressions import Expr, column, count_rows

_VALUES_AT_ONCE = 2_000_000
# Each has a hash table of its own, and hundreds in one query exhaust the memory.
_DISTINCT_COUNTS_AT_ONCE = 32
NO_ROWS = "The table has a header but no rows. Check the export or the query."


class ColumnType(Enum):
    """How a column is stored."""

    INTEGER = "whole numbers"
    FLOAT = "numbers"
    BOOLEAN = "true and false"
    TEXT = "text"
    TIME = "dates or times"
    INSTANT = "times with their zone"
    OTHER = "lists, durations or other values"


class Engine(Protocol):
    """What every SQL engine must do."""

    def describe(self, query: exp.Select) -> dict[str, ColumnType]:
        """The query's columns, without running it."""

    def fetch(self, query: exp.Select) -> list[NDArray[Any]]:
        """The query's result, an array per column, masked where it is null."""

    def stream(self, query: exp.Select, rows: int) -> Iterator[list[NDArray[Any]]]:
        """The query's result in its order, in batches of 1 to `rows` rows."""

    def keep(self, query: exp.Select) -> Expr:
        """A relation with the query's rows that is cheap to scan again, if the engine can."""

    def upload(self, columns: Mapping[str, NDArray[Any]]) -> Expr:
        """A relation of these arrays, to join on."""


@dataclass(frozen=True)
class Table:
    """A relation in an engine, and the queries on it."""

    engine: Engine
    relation: Expr

    @classmethod
    def uploaded(cls, engine: Engine, batches: Iterable[Mapping[str, NDArray[Any]]]) -> "Table":
        """The rows of one batch or more, of which only one at a time is held here."""
        parts = [cls(engine, engine.upload(batch)).query([exp.Star()]) for batch in batches]
        if len(parts) == 1:
            return cls(engine, parts[0].subquery("batch"))
        while len(parts) > 1:  # in pairs, since a chain of hundreds is too deep to print
            pairs = zip(parts[::2], parts[1::2], strict=False)
            unions = (exp.union(*pair, distinct=False, copy=False) for pair in pairs)
            odd = parts[len(parts) // 2 * 2 :]
            parts = [*(exp.select("*").from_(own.subquery("pair")) for own in unions), *odd]
        # To sort a union, DuckDB holds memory for each of its members.
        return cls(engine, engine.keep(parts[0]))

    def columns(self) -> dict[str, ColumnType]:
        return self.engine.describe(self.query([exp.Star()]))

    def query(
        self, values: Sequence[Expr], where: Expr | None = None, by: Sequence[Expr] = ()
    ) -> exp.Select:
        query = exp.select(*values).from_(self.relation.copy(), copy=False)
        query = query if where is None else query.where(where, copy=False)
        return query.group_by(*by, copy=False) if by else query

    def derive(self, query: exp.Select) -> "Table":
        return Table(self.engine, query.subquery("derived"))

    def where(self, condition: Expr) -> "Table":
        return self.derive(self.query([exp.Star()], condition))

    def joined(self, other: "Table", on: Expr, how: str = "inner") -> "Table":
        """The columns of both, whose names must differ."""
        right = other.query([exp.Star()]).subquery("other")
        return self.derive(self.query([exp.Star()]).join(right, on=on, join_type=how, copy=False))

    def kept(self) -> "Table":
        return Table(self.engine, self.engine.keep(self.query([exp.Star()])))

    def head(self, rows: int, where: Expr | None = None) -> "Table":
        return self.derive(self.query([exp.Star()], where).limit(rows))

    def fetch(self, values: Sequence[Expr], by: Sequence[Expr] = (), most: int = 1) -> list[Any]:
        """An array for each of `by` and `values`, of `most` groups at most."""
        named = [value.as_(f"r{i}") for i, value in enumerate([*by, *values])]
        return self.engine.fetch(self.query(named, by=by).limit(most, copy=False))

    def stream(
        self, values: Sequence[Expr], order: Sequence[Expr] = ()
    ) -> Iterator[list[NDArray[Any]]]:
        """An array for each of `values`, in batches whose size nothing may depend on."""
        query = self.query([value.as_(f"r{i}") for i, value in enumerate(values)])
        query = query.order_by(*order) if order else query
        return self.engine.stream(query, max(_VALUES_AT_ONCE // len(values), 1))

    def summarize(self, values: Sequence[Expr]) -> list[Any]:
        """Aggregates over the whole table."""
        if sum(bool(value.find(exp.Distinct)) for value in values) > _DISTINCT_COUNTS_AT_ONCE:
            half = len(values) // 2
            return [*self.summarize(values[:half]), *self.summarize(values[half:])]
        return [array.tolist()[0] for array in self.fetch(values)] if values else []

    def example(self, value: Expr, where: Expr) -> Any:
        """The value in some row that meets the condition, or None."""
        found = self.head(1, where).fetch([value])[0].tolist()
        return found[0] if found else None

    def has(self, condition: Expr) -> bool:
        return self.example(exp.true(), condition) is not None

    def tally(self, value: Expr, most: int) -> dict[Any, int]:
        """The rows of each distinct value, for `most` values at most."""
        values, counts = self.fetch([count_rows()], by=[value], most=most)
        return dict(zip(values.tolist(), counts.tolist(), strict=True))


def concatenated(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """A column's batches as one array, masked where it is null."""
    values = np.concatenate([np.asarray(part) for part in parts])
    blank = np.concatenate([np.ma.getmaskarray(part) for part in parts])
    return np.ma.masked_array(values, blank) if blank.any() else values


class Projection:
    """The columns of a table that is being derived. Equal expressions share a column."""

    def __init__(self, prefix: str, keep_all: bool = False) -> None:
        # Its own prefix keeps a new name from shadowing a column of the table below.
        self._prefix = prefix
        self._kept = [exp.Star()] if keep_all else []
        self._names: dict[Expr, str] = {}

    def add(self, value: Expr) -> Expr:
        """The column that will hold `value`."""
        return column(self._names.setdefault(value, f"{self._prefix}{len(self._names)}"))

    def of(self, table: Table, by: Sequence[Expr] = ()) -> Table:
        values = [value.as_(name, quoted=True) for value, name in self._names.items()]
        return table.derive(table.query([*self._kept, *values], by=by))
