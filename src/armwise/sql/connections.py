"""What a warehouse must do, and connecting to it once for a whole command."""

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from decimal import Decimal
from importlib import import_module
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from armwise.errors import ArmwiseError
from armwise.spec.remote import StatedRows
from armwise.sql.table import ColumnType, Engine, Table
from armwise.text import VARIABLE, quoted

_DTYPES = {ColumnType.INTEGER: np.int64, ColumnType.FLOAT: np.float64, ColumnType.BOOLEAN: np.bool_}
_OF_DTYPE = {
    "i": ColumnType.INTEGER,
    "u": ColumnType.INTEGER,
    "f": ColumnType.FLOAT,
    "b": ColumnType.BOOLEAN,
}


class Warehouse(Engine, Protocol):
    """An engine that holds the user's tables itself."""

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


def table_name(name: str, key: str) -> str:
    """A table's name as the user spelled it, if it can be nothing else."""
    part = r'(?:"(?:[^"]|"")+"|`[^`]+`|[^\W\d][\w$]*)'
    if not re.fullmatch(rf"{part}(?:\.{part}){{0,2}}", name):
        raise ArmwiseError(
            f"{key}.table = {quoted(name)} is not a table's name. Write it as in SQL, like "
            "shop.orders or 'shop.\"Odd name\"'; a query goes under query."
        )
    return name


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


Connected = TypeVar("Connected")


class EngineError(ArmwiseError):
    """A warehouse failed. The command fails too, even if this was met in an optional step."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        if session := _CURRENT.get():
            session.failure = session.failure or self


class Session:
    """The connections that one command has opened."""

    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing
        self._open: dict[Hashable, Any] = {}
        self.failure: EngineError | None = None

    def engine(
        self, address: Hashable, connect: Callable[[], AbstractContextManager[Connected]]
    ) -> Connected:
        if self.failure:
            raise self.failure
        if address not in self._open:
            self._open[address] = self._closing.enter_context(connect())
        found: Connected = self._open[address]
        return found


_CURRENT: ContextVar[Session | None] = ContextVar("session", default=None)


@contextmanager
def one_session() -> Iterator[Session]:
    """The session that is under way, or else a new one that ends with this block."""
    if session := _CURRENT.get():
        yield session
        return
    with ExitStack() as closing:
        token = _CURRENT.set(session := Session(closing))
        try:
            yield session
        finally:
            _CURRENT.reset(token)
        if session.failure:
            raise session.failure


@dataclass(frozen=True)
class RemoteSource:
    """Rows in a warehouse."""

    rows: Any  # a Remote, or a Spark DataFrame
    extra: str | None  # "postgres" or "spark"; None for rows beside those of the experiment
    address: object = field(repr=False)  # text, or a SparkSession
    key: str

    def is_in(self, warehouse: Warehouse) -> bool:
        return self.extra is None or (
            self.extra == warehouse.extra and warehouse.is_at(self.address)
        )

    def engine(self, session: Session) -> Warehouse:
        if self.extra is None:
            raise ArmwiseError(
                f"{self.key} does not say where its rows are. Add postgres, spark, adbc or "
                'duckdb = "..." to it.'
            )
        return session.engine((self.extra, self.address), self._connect)

    def _connect(self) -> AbstractContextManager[Warehouse]:
        module = imported(f"armwise.sql.{self.extra}", str(self.extra), self.key)
        connection: AbstractContextManager[Warehouse] = module.connected(self.address)
        return connection


def imported(module: str, extra: str, key: str) -> Any:
    """A module that needs one of the package's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ArmwiseError(
            f"{key} needs the extra {extra}, as {error.name or 'its driver'} cannot "
            f'be imported. In a clone of armwise, run: pip install ".[{extra}]"'
        ) from None


def placed(source: object, key: str) -> RemoteSource | None:
    """A frame or `StatedRows` as rows in a warehouse; None if they are read in this process."""
    if _is_of_spark(source, "DataFrame"):
        return RemoteSource(source, "spark", getattr(source, "sparkSession"), key)  # noqa: B009
    if _is_of_spark(source, "SparkSession"):
        raise ArmwiseError('A session is no table. Pass {"spark": session, "table": "name"}.')
    if hasattr(type(source), "adbc_get_info"):
        raise ArmwiseError('A connection is no table. Pass {"adbc": connection, "table": "name"}.')
    if not isinstance(source, StatedRows):
        return None
    rows, extra = source.rows, source.rows.place
    if extra in ("postgres", "spark"):
        address = source.connection or from_environment(getattr(rows, extra), f"{key}.{extra}")
        return RemoteSource(rows, extra, address, key)
    return RemoteSource(rows, None, None, key) if rows.table and not extra else None


def _is_of_spark(value: object, name: str) -> bool:
    """Without importing PySpark."""
    kinds = type(value).__mro__
    return any(k.__name__ == name and k.__module__.startswith("pyspark.sql") for k in kinds)


def from_environment(value: str, key: str) -> str:
    """Expand an environment variable. It must be the whole value: a password may hold a $."""
    if not (variable := VARIABLE.fullmatch(value)):
        return value
    name = variable[1] or variable[2]
    if not os.environ.get(name):
        raise ArmwiseError(
            f"{key} names the environment variable {name}, which is not set. Set it."
        )
    return os.environ[name]
