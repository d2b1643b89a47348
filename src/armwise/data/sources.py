"""Any source as a table of the columns that an experiment uses."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from armwise.data.duck import DuckDB, embedded
from armwise.data.engine import Kind, Table
from armwise.data.files import read_files
from armwise.data.frames import read_frame
from armwise.data.sql import Expr, column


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
    decimal_comma_likely: bool
    engine: DuckDB  # in which other sources can be read, to be joined to this one


@contextmanager
def open_source(
    source: object, wanted: Mapping[str, str], timezone: str, folder: Path, key: str = "data.source"
) -> Iterator[Source]:
    """`wanted` maps each column to the key that names it. A relative path starts at `folder`.

    `key` is the setting that gave the source.
    """
    with embedded(timezone) as engine:
        yield read_source(engine, source, wanted, folder, key)


def read_source(
    engine: DuckDB, source: object, wanted: Mapping[str, str], folder: Path, key: str
) -> Source:
    categories: set[str] = set()
    delimiter = None
    if isinstance(source, str | PathLike):
        table, delimiter = read_files(engine, str(source), folder, wanted, key)
    else:
        table, categories = read_frame(engine, source, wanted)
    columns = {
        name: Column(name, column(alias), kind, name in categories, delimiter is not None)
        for name, (alias, kind) in zip(wanted, table.columns().items(), strict=True)
    }
    return Source(table, columns, delimiter not in (None, ","), engine)
