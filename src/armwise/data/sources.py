"""Any source as a table of the columns that an experiment uses."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import cast

from armwise.data.duck import DuckDB, embedded
from armwise.data.engine import Kind, Table
from armwise.data.files import TextFiles, read_files
from armwise.data.frames import read_frame
from armwise.data.sql import Expr, column
from armwise.data.warehouses.addresses import placed
from armwise.data.warehouses.sessions import one_session
from armwise.data.warehouses.warehouse import Warehouse
from armwise.errors import ArmwiseError


@dataclass(frozen=True)
class Column:
    name: str  # as the experiment spells it
    value: Expr
    kind: Kind
    is_category: bool = False  # by the frame's own types
    is_delimited: bool = False  # from a text file


@dataclass(frozen=True)
class Source:
    table: Table
    columns: Mapping[str, Column]
    text: TextFiles | None
    read_others: "Callable[[], Source] | None" = None  # with the unused columns after its own
    conditions: tuple[Expr, ...] = ()  # which its rows were chosen by

    def only(self, condition: Expr) -> "Source":
        """The rows that meet a condition on its columns."""
        table = self.table.where(condition).kept()
        return replace(self, table=table, conditions=(*self.conditions, condition))

    @property
    def decimal_comma_likely(self) -> bool:
        return self.text is not None and self.text.delimiter != ","


@contextmanager
def open_source(
    source: object, wanted: Mapping[str, str], timezone: str, folder: Path, key: str = "data.source"
) -> Iterator[Source]:
    """`wanted` maps each column to the key that names it. A relative path starts at `folder`.

    `key` is the setting that gave the source.
    """
    if remote := placed(source, key):
        with one_session() as session:
            warehouse = remote.engine(session)
            warehouse.timezone = timezone
            yield _described(warehouse.read(remote.rows, wanted, key), wanted)
    else:
        with embedded(timezone) as engine:
            yield _read_here(engine, source, wanted, folder, key)


def read_beside(
    beside: Source, source: object, wanted: Mapping[str, str], folder: Path, key: str
) -> Source:
    """Another source in the same engine, so that the two can be joined."""
    engine, remote = beside.table.engine, placed(source, key)
    if isinstance(engine, DuckDB):
        if remote is None:
            return _read_here(engine, source, wanted, folder, key)
        raise ArmwiseError(
            f"{key} is in a database, but the experiment's rows are a file or a frame, so the two "
            "cannot be joined. Put both in one database, or export both to files."
        )
    warehouse = cast(Warehouse, engine)
    if remote and remote.is_in(warehouse):
        return _described(warehouse.read(remote.rows, wanted, key), wanted)
    raise ArmwiseError(
        f"{key} is {'at another address' if remote else 'a file or a frame'}, but the experiment's "
        f"rows are on {warehouse.name}, so the two cannot be joined. Put the events there too, "
        'and name them with source = { table = "name" }.'
    )


def _read_here(
    engine: DuckDB, source: object, wanted: Mapping[str, str], folder: Path, key: str
) -> Source:
    if isinstance(source, str | PathLike):
        table, text = read_files(engine, str(source), folder, wanted, key)
        return _described(table, wanted, text=text)
    table, categories = read_frame(engine, source, wanted)
    return _described(table, wanted, categories)


def _described(
    table: Table,
    wanted: Mapping[str, str],
    categories: Collection[str] = (),
    text: TextFiles | None = None,
) -> Source:
    columns = {
        name: Column(name, column(alias), kind, name in categories, text is not None)
        for name, (alias, kind) in zip(wanted, table.columns().items(), strict=True)
    }
    return Source(table, columns, text)
