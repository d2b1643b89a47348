"""Files, globs and in-memory frames as a table of the columns that an experiment uses."""

import csv
import glob
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from sqlglot import exp

from armwise.data import delimited
from armwise.data.duck import DuckDB, embedded
from armwise.data.engine import Kind, Table
from armwise.data.names import locate
from armwise.data.sql import Expr, any_of, column, is_known, text, trimmed
from armwise.errors import ArmwiseError
from armwise.text import quoted

_PARQUET = (".parquet", ".pq", ".parq")
_UNREAD = (".xlsx", ".xls", ".json", ".jsonl", ".ndjson", ".zip", ".feather", ".pkl")


@dataclass(frozen=True)
class Column:
    name: str  # as the experiment spells it
    value: Expr
    kind: Kind


@dataclass(frozen=True)
class Source:
    table: Table
    columns: Mapping[str, Column]
    decimal_comma_likely: bool = False


@contextmanager
def open_source(
    source: object, wanted: Mapping[str, str], timezone: str, folder: Path = Path()
) -> Iterator[Source]:
    """`wanted` maps each column to the key that names it. A relative path starts at `folder`."""
    with embedded(timezone) as engine:
        decimal_comma_likely = False
        if not isinstance(source, str | PathLike):
            table = _frame(engine, source, wanted)
        else:
            paths = _paths(str(source), folder)
            if all(path.suffix.lower() in _PARQUET for path in paths):
                table = _parquet(engine, paths, wanted)
            else:
                table, decimal_comma_likely = _delimited(engine, paths, wanted)
        stored = zip(wanted, table.columns().items(), strict=True)
        columns = {name: Column(name, column(alias), kind) for name, (alias, kind) in stored}
        yield Source(table, columns, decimal_comma_likely)


def _paths(pattern: str, folder: Path) -> list[Path]:
    if "://" in pattern:
        raise ArmwiseError("The source is an address. Give the path of a CSV or Parquet file.")
    path = folder / Path(pattern).expanduser()
    if path.is_dir():
        raise ArmwiseError(
            f"The source {quoted(pattern)} is a folder. Name its files with a glob, "
            f"such as {quoted(Path(pattern) / '**/*.parquet')}."
        )
    if path.is_file():
        return [path]
    # Path.glob would take hidden files too, such as the checksums that Spark writes.
    names = glob.glob(str(Path(pattern).expanduser()), root_dir=folder, recursive=True)  # noqa: PTH207
    paths = sorted({folder / name for name in names if (folder / name).is_file()})
    if not paths:
        raise ArmwiseError(
            f"No file matches {quoted(path)}. Check data.source; "
            "in an experiment file it is relative to that file."
        )
    return paths


def _pick(table: Table, wanted: Mapping[str, str], header: list[str], title: str) -> exp.Select:
    """The wanted columns, in order and under plain names."""
    stored = list(table.columns())
    positions = locate(wanted, header, title)
    return table.query(
        [column(stored[positions[name]]).as_(f"s{i}") for i, name in enumerate(wanted)]
    )


def _reader(function: str, paths: list[Path], **options: Expr | str | int) -> Expr:
    files = exp.Array(expressions=[text(glob.escape(str(path.absolute()))) for path in paths])
    settings = [exp.EQ(this=exp.var(key), expression=exp.convert(v)) for key, v in options.items()]
    return exp.Table(this=exp.Anonymous(this=function, expressions=[files, *settings]))


def _stacked(engine: DuckDB, parts: list[exp.Select]) -> Table:
    query = parts[0] if len(parts) == 1 else exp.union(*parts, distinct=False)
    return Table(engine, query.subquery("source"))


def _parquet(engine: DuckDB, paths: list[Path], wanted: Mapping[str, str]) -> Table:
    def read(files: list[Path]) -> Table:
        return Table(engine, _reader("read_parquet", files, hive_types_autocast=False))

    # Read as one list, later files would be cast to the first one's types, and so rounded.
    by_schema = defaultdict(list)
    for path in paths:
        by_schema[tuple(read([path]).columns().items())].append(path)
    parts = []
    for schema, files in by_schema.items():
        header = _as_stored([name for name, _ in schema])
        parts.append(_pick(read(files), wanted, header, quoted(files[0].name)))
    return _stacked(engine, parts)


def _as_stored(names: list[str]) -> list[str]:
    """Undo DuckDB's renaming of "spend" to "spend_1" where a column "Spend" comes first."""
    lowered = [name.lower() for name in names]
    return [
        name[:-2]
        if name.endswith("_1") and name[:-2].lower() in lowered[:i] and name[:-2] not in names
        else name
        for i, name in enumerate(names)
    ]


def _delimited(engine: DuckDB, paths: list[Path], wanted: Mapping[str, str]) -> tuple[Table, bool]:
    by_layout = defaultdict(list)
    for number, path in enumerate(paths):
        if path.suffix.lower() in _UNREAD + _PARQUET:
            raise ArmwiseError(
                f"Cannot read {quoted(path.name)} here. "
                "A source is either CSV or TSV files, or Parquet files."
            )
        try:
            readable, layout = delimited.prepare(path, wanted, engine.scratch / str(number))
        except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
            raise ArmwiseError(
                f"Cannot read {quoted(path.name)}: {error}. Save it again as UTF-8 CSV."
            ) from None
        by_layout[layout].append(readable)
    parts = []
    for layout, files in by_layout.items():
        # Everything is read as text: sniffed types round decimals and strip the zeros off ids.
        types = [(exp.to_identifier(f"f{i}"), text("VARCHAR")) for i in range(len(layout.header))]
        reader = _reader(
            "read_csv",
            files,
            auto_detect=False,
            header=False,
            hive_partitioning=False,
            skip=layout.skip,
            delim=layout.delimiter,
            quote='"',
            escape='"',
            compression=layout.compression,
            columns=exp.Struct(
                expressions=[exp.PropertyEQ(this=k, expression=v) for k, v in types]
            ),
        )
        parts.append(
            _pick(Table(engine, reader), wanted, list(layout.header), quoted(files[0].name))
        )
    table = _stacked(engine, parts)
    filled = any_of(is_known(trimmed(column(name))) for name in table.columns())
    table = table.derive(table.query([exp.Star()], where=filled))
    return table.kept(), any(layout.delimiter != "," for layout in by_layout)


class _ArrowStream:
    """Hides a frame's type, so that DuckDB takes its Arrow stream and needs no pyarrow."""

    def __init__(self, frame: Any) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def _frame(engine: DuckDB, frame: Any, wanted: Mapping[str, str]) -> Table:
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(frame, pandas.DataFrame):
        indexed = [name for name in frame.index.names if name and name not in frame.columns]
        frame = frame.reset_index(indexed) if indexed else frame
        positions = locate(wanted, [str(name) for name in frame.columns], "the table")
        frame = frame.iloc[:, list(positions.values())]
        frame = frame.set_axis([f"s{i}" for i in range(len(wanted))], axis=1)
        return Table(engine, engine.register(frame))
    if polars and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        positions = locate(wanted, frame.collect_schema().names(), "the table")
        used = [
            polars.nth(position).alias(f"s{i}") for i, position in enumerate(positions.values())
        ]
        return Table(engine, engine.register(_ArrowStream(frame.lazy().select(used).collect())))
    if not hasattr(frame, "__arrow_c_stream__"):
        raise ArmwiseError(
            f"Cannot analyse a {type(frame).__name__}. "
            "Pass a path, or a pandas, Polars, Arrow or DuckDB table."
        )
    table = Table(engine, engine.register(_ArrowStream(frame)))
    # A stream may be readable only once.
    picked = _pick(table, wanted, _as_stored(list(table.columns())), "the table")
    return table.derive(picked).kept()
