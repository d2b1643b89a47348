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
from armwise.spec.problems import explained
from armwise.spec.remote import Remote
from armwise.sql.table import ColumnType, Engine, Table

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


_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")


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
                f'{self.key} does not say where its rows are. Add postgres = "ADDRESS" or '
                'spark = "ADDRESS" to it.'
            )
        return session.engine((self.extra, self.address), self._connect)

    def _connect(self) -> AbstractContextManager[Warehouse]:
        try:
            module = import_module(f"armwise.sql.{self.extra}")
        except ImportError as error:
            raise ArmwiseError(
                f"{self.key} needs the extra {self.extra}, as {error.name or 'its driver'} cannot "
                f'be imported. In a clone of armwise, run: pip install ".[{self.extra}]"'
            ) from None
        connection: AbstractContextManager[Warehouse] = module.connected(self.address)
        return connection


def placed(source: object, key: str) -> RemoteSource | None:
    """The source as rows in a warehouse; None for a file, or a table in this process."""
    if _is_of_spark(source, "DataFrame"):
        return RemoteSource(source, "spark", getattr(source, "sparkSession"), key)  # noqa: B009
    if _is_of_spark(source, "SparkSession"):
        raise ArmwiseError('A session is no table. Pass {"spark": session, "table": "name"}.')
    session = None
    if isinstance(source, Mapping) and any(
        isinstance(source.get(name), str) for name in Remote.model_fields
    ):
        if _is_of_spark(source.get("spark"), "SparkSession"):
            session, source = source["spark"], {**source, "spark": "active"}
        with explained(Remote, key):
            source = Remote.model_validate(source)
    if not isinstance(source, Remote):
        return None
    for extra, address in (("postgres", source.postgres), ("spark", source.spark)):
        if address:
            return RemoteSource(source, extra, session or _resolved(address, f"{key}.{extra}"), key)
    return RemoteSource(source, None, None, key)


def _is_of_spark(value: object, name: str) -> bool:
    """Without importing PySpark."""
    kinds = type(value).__mro__
    return any(k.__name__ == name and k.__module__.startswith("pyspark.sql") for k in kinds)


def _resolved(address: str, key: str) -> str:
    """Expand an environment variable. It must be the whole address: a password may hold a $."""
    if not (variable := _VARIABLE.fullmatch(address)):
        return address
    name = variable[1] or variable[2]
    if not os.environ.get(name):
        raise ArmwiseError(
            f"{key} names the environment variable {name}, which is not set. Set it to the address."
        )
    return os.environ[name]
