"""Tables whose rows are copied into the embedded engine: by ADBC, from DuckDB, or from Delta."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from armwise.errors import ArmwiseError
from armwise.spec.remote import StatedRows
from armwise.sql.connections import enclosed, from_environment, imported, one_session, table_name
from armwise.sql.duck import DuckDB, database_file
from armwise.sql.expressions import column
from armwise.text import VARIABLE, quoted, without_secrets


@dataclass(frozen=True)
class StreamedTable:
    """A table's names, and a way to get some of its columns as one Arrow stream."""

    header: list[str]
    stream: Callable[[Sequence[str]], AbstractContextManager[Any]]


def open_stream(
    engine: DuckDB, stated: StatedRows, key: str, most: int | None = None
) -> AbstractContextManager[StreamedTable]:
    """With `most`, a database on a server may send a random sample of that many rows."""
    if stated.rows.adbc:
        return _through_adbc(stated, key, most)
    return _from_duckdb(engine, stated, key) if stated.rows.duckdb else _from_delta(stated, key)


def local_files(stated: StatedRows) -> list[str]:
    """The paths and globs that hold the rows, from `stated.folder`."""
    rows = stated.rows
    is_file = _is_sqlite(stated) and rows.uri and not VARIABLE.fullmatch(rows.uri)
    found = [rows.duckdb, rows.delta and f"{rows.delta}/**", is_file and rows.uri]
    return [path for path in found if isinstance(path, str)]


def _is_sqlite(stated: StatedRows) -> bool:
    return str(stated.rows.adbc).endswith("sqlite")


def _existing(name: str, stated: StatedRows, key: str) -> Path:
    if not (path := stated.folder / Path(name).expanduser()).exists():
        raise ArmwiseError(
            f"{quoted(path)} does not exist. Check {key}; in an experiment file it is relative "
            "to that file."
        )
    return path.absolute()


def _options(stated: StatedRows, key: str) -> dict[str, str]:
    options = stated.rows.options.items()
    return {name: from_environment(value, f"{key}.options.{name}") for name, value in options}


@contextmanager
def _through_adbc(stated: StatedRows, key: str, most: int | None) -> Iterator[StreamedTable]:
    adbc, rows, settings = imported("armwise.sql.adbc", "adbc", key), stated.rows, {}
    if rows.uri:
        settings["uri"] = uri = from_environment(rows.uri, f"{key}.uri")
        if _is_sqlite(stated):  # which would create a file that is missing
            name = uri.removeprefix("file:").partition("?")[0]
            settings["uri"] = f"{_existing(name, stated, f'{key}.uri').as_uri()}?mode=ro"
    settings |= _options(stated, key)
    with one_session() as session:
        if stated.connection is None:
            connect = partial(adbc.connected, rows.adbc, settings)
            database: Any = session.engine((rows.adbc, *settings.items()), connect)
        else:
            database = adbc.Adbc(stated.connection)
        stream = partial(database.stream, rows, key=key, most=most)
        yield StreamedTable(database.header(rows, key), stream)


@contextmanager
def _from_duckdb(engine: DuckDB, stated: StatedRows, key: str) -> Iterator[StreamedTable]:
    rows, path = stated.rows, _existing(str(stated.rows.duckdb), stated, f"{key}.duckdb")
    relation = enclosed(rows.query) if rows.query else table_name(str(rows.table), key)
    with database_file(path, engine, key) as run:

        def stream(names: Sequence[str]) -> AbstractContextManager[Any]:
            values = ", ".join(column(name).sql("duckdb") for name in names)
            return nullcontext(run(f"SELECT {values} FROM {relation}"))

        yield StreamedTable(list(run(f"SELECT * FROM {relation}").columns), stream)


@contextmanager
def _from_delta(stated: StatedRows, key: str) -> Iterator[StreamedTable]:
    deltalake, name = imported("deltalake", "delta", key), str(stated.rows.delta)
    place = name if "://" in name else str(_existing(name, stated, f"{key}.delta"))
    options = _options(stated, key)
    try:
        table = deltalake.DeltaTable(place, storage_options=options or None)
        header = [field.name for field in table.schema().fields]
        # The engine asks for a stream more than once, which only PyArrow's reader allows.
        reader = imported("pyarrow", "delta", key).RecordBatchReader
        yield StreamedTable(header, lambda names: reader.from_stream(table.scan(list(names))))
    except (deltalake.exceptions.DeltaError, OSError) as error:
        cause = without_secrets(str(error), options)
        raise ArmwiseError(
            f"Cannot read the Delta table {quoted(name)}: {cause}. Check that {key}.delta names "
            "the folder that holds _delta_log."
        ) from None
