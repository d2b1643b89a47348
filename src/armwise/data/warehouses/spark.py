"""Spark, through temporary views that are dropped afterwards."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow
from numpy.typing import NDArray
from pyspark.sql import functions, types
from sqlglot import exp

from armwise.data.engine import Kind, Table
from armwise.data.names import locate
from armwise.data.shown_sql import shown
from armwise.data.sql import Expr, column, uuid_or
from armwise.data.warehouses.rewrites import cast, function
from armwise.data.warehouses.spark_connection import (
    ACTIVE,
    FAILURES,
    reported,
    running_session,
    session_at,
)
from armwise.data.warehouses.spark_sql import SparkRewriter
from armwise.data.warehouses.warehouse import (
    as_array,
    enclosed,
    kind_of_array,
    names_event_ids,
)
from armwise.spec.remote import Remote

_KINDS = {
    Kind.INTEGER: types.IntegralType,
    Kind.FLOAT: types.FractionalType,
    Kind.BOOLEAN: types.BooleanType,
    Kind.TEXT: types.StringType
    | types.CharType
    | types.VarcharType
    | types.NullType
    | types.BinaryType,
    Kind.TIME: types.DateType | types.TimestampNTZType,
    Kind.INSTANT: types.TimestampType,
}


@dataclass(frozen=True)
class _Spellings:
    """The usual spelling of each value of a column whose collation takes several for equal."""

    frame: Any  # of each value and that spelling
    collation: str


class Spark:
    name, extra = "Spark", "spark"
    timezone = "UTC"

    def __init__(self, session: Any, address: object) -> None:
        self._session, self._address = session, address
        self._prefix = f"armwise_{uuid4().hex[:8]}"
        self._kinds: dict[str, dict[str, Kind]] = {}  # of each view
        self._unit_spellings: _Spellings | None = None  # which event tables' ids take on

    def is_at(self, address: object) -> bool:
        if address == self._address:
            return True
        other = running_session() if address == ACTIVE else address
        # Several objects may stand for one session, which alone has its temporary views.
        with reported(self._session):
            return hasattr(other, "catalog") and other.catalog.tableExists(f"{self._prefix}_0")

    def header(self, rows: Any, key: str) -> list[str]:
        with reported(self._session, f"read {key}"):
            return list(self._frame(rows).columns)

    def read(self, rows: Any, wanted: Mapping[str, str], key: str) -> Table:
        with reported(self._session, f"read {key}"):
            frame = self._frame(rows)
            fields, values, kinds = frame.schema.fields, [], {}
            positions = locate(wanted, frame.columns, f"the table of {key}")
            renamed = frame.toDF(*(f"c{position}" for position in range(len(fields))))
            for number, (position, role) in enumerate(zip(positions, wanted.values(), strict=True)):
                name, stored = f"c{position}", fields[position].dataType
                kinds[f"s{number}"], value = _kind_of(stored), _comparable(name, stored)
                if spellings := self._spellings(renamed, name, stored, role):
                    usual = spellings.frame.toDF(f"key{number}", f"usual{number}")
                    same = functions.expr(f"{name} COLLATE {spellings.collation} = key{number}")
                    renamed = renamed.join(usual, same, "left")
                    value = f"COALESCE(usual{number}, {value})"
                values.append(f"{value} AS s{number}")
            # Spark matches cached plans by their results. The constant tells this one from any of
            # the user's, whose cache would else be dropped with this view.
            values.append(f"'{self._prefix}_{len(self._kinds)}' AS marker")
            title = f"{', '.join(wanted)} of {key}"
            view = self._view(renamed.selectExpr(*values), kinds, f"/* {title} */", cached=True)
        table = Table(self, view)
        return table.derive(table.query([exp.column(name) for name in kinds]))

    def describe(self, query: exp.Select) -> dict[str, Kind]:
        with reported(self._session):
            return _kinds_in(self._session.sql(self._sql(query)))

    def fetch(self, query: exp.Select) -> list[NDArray[Any]]:
        with reported(self._session):
            frame = self._session.sql(shown(self._sql(query)))
            kinds = [_kind_of(field.dataType) for field in frame.schema.fields]
            return list(map(_from_arrow, frame.toArrow().columns, kinds))

    def stream(self, query: exp.Select, rows: int) -> Iterator[list[NDArray[Any]]]:
        """From a cache, range by range, since a whole partition may not fit in the driver."""
        with reported(self._session):
            frame = self._session.sql(sql := self._sql(query))
            kinds = _kinds_in(frame)
            # These ids rise with the order, and run without gaps within a partition.
            frame = frame.selectExpr("*", "MONOTONICALLY_INCREASING_ID() AS position")
            name = self._view(frame, kinds, sql, cached=True).name
            ends = f"SELECT MIN(position), MAX(position) FROM {name} GROUP BY position >> 33"
            for start, end in sorted(self._session.sql(shown(ends)).collect()):
                for first in range(start, end + 1, rows):
                    own = f"position BETWEEN {first} AND {min(first + rows - 1, end)}"
                    batch = self._session.sql(shown(f"SELECT * FROM {name} WHERE {own}")).toArrow()
                    yield list(map(_from_arrow, batch.sort_by("position").columns, kinds.values()))
            self._session.catalog.dropTempView(name)

    def keep(self, query: exp.Select) -> Expr:
        with reported(self._session):
            frame = self._session.sql(sql := self._sql(query))
            return self._view(frame, _kinds_in(frame), sql, cached=True)

    def upload(self, columns: Mapping[str, NDArray[Any]]) -> Expr:
        kinds = {name: kind_of_array(values) for name, values in columns.items()}
        arrays = {
            name: pyarrow.array(values.tolist(), "string") if kinds[name] is Kind.TEXT else values
            for name, values in columns.items()
        }
        with reported(self._session):
            # Arrow goes straight to the JVM, so the workers need no Python.
            frame = self._session.createDataFrame(pyarrow.table(arrays))
            frame = frame.selectExpr("*", f"'{self._prefix}_{len(self._kinds)}' AS marker")
            view = self._view(frame, kinds, f"/* {', '.join(columns)}, from armwise */", False)
        table = Table(self, view)
        return table.query([exp.column(name) for name in kinds]).subquery("uploaded")

    def close(self) -> None:
        """Dropping a view frees its cache. A session that is lost has freed it already."""
        with suppress(*FAILURES):
            for name in reversed(self._kinds):
                self._session.catalog.dropTempView(name)

    def _frame(self, rows: Any) -> Any:
        if not isinstance(rows, Remote):
            return rows
        if rows.query:
            return self._session.sql(shown(f"SELECT * FROM {enclosed(rows.query)}"))
        return self._session.table(rows.table)

    def _spellings(self, frame: Any, name: str, stored: Any, role: str) -> _Spellings | None:
        """None if the column can be read as it is stored. `role` is the key that names it."""
        if not isinstance(stored, types.StringType):
            return None
        if names_event_ids(role):
            return self._unit_spellings
        spellings = None
        if stored.collation != "UTF8_BINARY":
            usual = functions.expr(f"MODE({_comparable(name, stored)}, true)")
            spellings = _Spellings(frame.groupBy(name).agg(usual), stored.collation)
        if role == "data.unit":
            self._unit_spellings = spellings
        return spellings

    def _sql(self, query: exp.Select) -> str:
        return SparkRewriter(self.timezone).sql(query, self._kinds)

    def _view(self, frame: Any, kinds: dict[str, Kind], definition: str, cached: bool) -> Expr:
        name = f"{self._prefix}_{len(self._kinds)}"
        shown(f"{'CACHE LAZY TABLE' if cached else 'CREATE TEMPORARY VIEW'} {name} AS {definition}")
        frame.createTempView(name)
        self._kinds[name] = kinds
        if cached and not frame.storageLevel.useDisk:
            frame.persist()
        return exp.table_(name)


@contextmanager
def connected(address: object) -> Iterator[Spark]:
    """`address` is a session, a master, a Spark Connect address or "active"."""
    with session_at(address) as session:
        engine = Spark(session, address)
        try:
            yield engine
        finally:
            engine.close()


def _kind_of(stored: types.DataType) -> Kind:
    if isinstance(stored, types.DecimalType) and not stored.scale:
        return Kind.INTEGER
    return next((kind for kind, own in _KINDS.items() if isinstance(stored, own)), Kind.OTHER)


def _kinds_in(frame: Any) -> dict[str, Kind]:
    return {field.name: _kind_of(field.dataType) for field in frame.schema.fields}


def _comparable(name: str, stored: types.DataType) -> str:
    """Text that is compared by code point, whatever the column's collation."""
    if _kind_of(stored) not in (Kind.TEXT, Kind.OTHER):
        return name
    if isinstance(stored, types.BinaryType):
        digits = function("LOWER", function("HEX", column(name)))
        return uuid_or(digits, cast(column(name), "STRING")).sql("spark")
    if getattr(stored, "collation", "UTF8_BINARY") != "UTF8_BINARY":
        return f"CAST(CAST({name} AS BINARY) AS STRING)"
    return f"CAST({name} AS STRING)"


def _from_arrow(values: Any, kind: Kind) -> NDArray[Any]:
    if values.null_count or pyarrow.types.is_decimal(values.type):
        return as_array(values.to_pylist(), kind)
    return np.array(values.to_numpy())
