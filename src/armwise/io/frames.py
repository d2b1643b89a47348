"""In-memory tables: pandas, Polars, and anything that offers an Arrow stream."""

import re
import sys
from collections.abc import Mapping
from typing import Any, cast
from uuid import UUID

from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.sql.column_names import as_stored, locate, pick
from armwise.sql.duck import DuckDB, as_portable
from armwise.sql.expressions import column
from armwise.sql.table import Table

_TITLE = "the table"
_BYTES = (bytes, bytearray, memoryview)


class _ArrowStream:
    """Hides a frame's type, so that DuckDB takes its Arrow stream and needs no pyarrow."""

    def __init__(self, frame: Any) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def read_frame(engine: DuckDB, frame: Any, wanted: Mapping[str, str]) -> tuple[Table, set[str]]:
    """The wanted columns in order, and those of them that the frame types as categories."""
    table, categories = _registered(engine, frame, wanted)
    return portable(table), categories


def keep_stream(engine: DuckDB, reader: Any) -> Table:
    """All columns of a stream that can be read only once, since the checks need unused ones."""
    return Table(engine, engine.register(_ArrowStream(reader))).kept()


def portable(table: Table) -> Table:
    """A table of the embedded engine, with each value as its writer meant it."""
    types = cast(DuckDB, table.engine).types(table.query([exp.Star()]))
    values = [as_portable(column(name), kind).as_(name) for name, kind in types.items()]
    return table.derive(table.query(values))


def _registered(engine: DuckDB, frame: Any, wanted: Mapping[str, str]) -> tuple[Table, set[str]]:
    pandas, polars, arrow = map(sys.modules.get, ("pandas", "polars", "pyarrow"))
    if pandas and isinstance(frame, pandas.DataFrame):
        return _from_pandas(engine, frame, wanted, pandas)
    if polars and isinstance(frame, polars.DataFrame | polars.LazyFrame):
        try:
            return _from_polars(engine, frame.lazy(), wanted, polars)
        except (OSError, polars.exceptions.PolarsError) as error:
            raise ArmwiseError(f"Polars cannot produce the table: {error}") from None
    if arrow and isinstance(frame, arrow.Table):
        used = frame.select(locate(wanted, frame.column_names, _TITLE))
        used = used.rename_columns([f"s{i}" for i in range(len(wanted))])
        typed = zip(wanted, used.schema.types, strict=True)
        categories = {name for name, kind in typed if arrow.types.is_dictionary(kind)}
        return Table(engine, engine.register(_ArrowStream(used))), categories
    if not hasattr(frame, "__arrow_c_stream__"):
        raise ArmwiseError(
            f"Cannot analyse a {type(frame).__name__}. "
            "Pass a path, or a pandas, Polars, Arrow, DuckDB or Spark table."
        )
    table = Table(engine, engine.register(_ArrowStream(frame)))
    # A stream may be readable only once.
    return table.derive(pick(table, wanted, as_stored(table), _TITLE)).kept(), set()


def _from_pandas(
    engine: DuckDB, frame: Any, wanted: Mapping[str, str], pandas: Any
) -> tuple[Table, set[str]]:
    indexed = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(indexed) if indexed else frame
    positions = locate(wanted, [str(name) for name in frame.columns], _TITLE)
    used, categories = {}, set()
    for number, (name, position) in enumerate(zip(wanted, positions, strict=True)):
        values = frame.iloc[:, position].reset_index(drop=True)
        if isinstance(values.dtype, pandas.CategoricalDtype):
            categories.add(name)
        if isinstance(values.dtype, pandas.SparseDtype):
            values = values.sparse.to_dense()
        if values.dtype.kind == "O" and _is_binary(values, pandas):
            cells = values.astype(object).where(values.notna(), None)
            values = pandas.Series(list(map(_as_text, cells)), dtype=object)
        # DuckDB would type an object column by a sample, and round its rare decimals.
        used[f"s{number}"] = values.astype("string") if values.dtype.kind == "O" else values
    return Table(engine, engine.register(pandas.DataFrame(used, copy=False))), categories


def _is_binary(values: Any, pandas: Any) -> bool:
    cells = getattr(values.dtype, "categories", values)
    is_text = pandas.api.types.infer_dtype(cells) == "string"
    return not is_text and any(isinstance(cell, (*_BYTES, UUID)) for cell in cells)


def _as_text(cell: object) -> str | None:
    """A Python object as text, and bytes by the rule of `sql.uuid_or`."""
    if not isinstance(cell, _BYTES):
        return None if cell is None else str(cell)
    raw = bytes(cell)
    is_uuid = len(raw) == 16 and not re.fullmatch(b"[ -\x7f]*", raw)
    return str(UUID(bytes=raw)) if is_uuid else raw.decode(errors="backslashreplace")


def _from_polars(
    engine: DuckDB, frame: Any, wanted: Mapping[str, str], polars: Any
) -> tuple[Table, set[str]]:
    schema = frame.collect_schema()
    used: list[Any] = []
    categories = set()
    for name, position in zip(wanted, locate(wanted, schema.names(), _TITLE), strict=True):
        values, kind = polars.nth(position), schema.dtypes()[position]
        if kind in (polars.Categorical, polars.Enum):
            categories.add(name)
        if kind in (polars.Null, polars.Int128):  # DuckDB cannot take these as they are
            values = values.cast(polars.String)
        used.append(values.alias(f"s{len(used)}"))
    rows = frame.select(used).collect()
    # Through Arrow, Python objects such as UUIDs would come as their addresses in memory.
    rows = rows.with_columns(
        polars.Series(own.name, list(map(_as_text, own)), polars.String)
        for own in rows
        if own.dtype == polars.Object
    )
    return Table(engine, engine.register(_ArrowStream(rows))), categories
