"""Rows from any database, through the user's ADBC driver."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import pyarrow
from adbc_driver_manager import AdbcStatusCode, Error, dbapi
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.sql.connections import EngineError, enclosed, table_name
from armwise.sql.show import shown
from armwise.text import without_secrets

_FAILURES = (Error, OSError, pyarrow.ArrowException)
# By a word in the name of the database's maker. The others quote names as the standard does.
_DIALECTS = {
    **{name: name for name in ("bigquery", "databricks", "spark", "mysql", "snowflake")},
    **{"mariadb": "mysql", "sql server": "tsql", "sqlite": "sqlite", "postgres": "postgres"},
}


class Adbc:
    """Runs queries on one ADBC connection."""

    def __init__(self, connection: Any, settings: Mapping[str, str] | None = None) -> None:
        self._connection, self._settings = connection, settings or {}
        with _reported("reach the database", self._settings):
            info = connection.adbc_get_info()
        maker = f"{info.get('vendor_name')} {info.get('driver_name')}".lower()
        self.dialect = next((own for word, own in _DIALECTS.items() if word in maker), "")

    def header(self, rows: Any, key: str) -> list[str]:
        with self._answer(f"SELECT * FROM {_relation(rows, key)} WHERE 1 = 0", key) as batches:
            return list(batches.read_all().schema.names)

    @contextmanager
    def stream(self, rows: Any, names: Sequence[str], key: str, most: int | None) -> Iterator[Any]:
        """These columns as Arrow batches; with `most`, for a random sample of the rows."""
        columns = [exp.column(name, quoted=True) for name in names]
        query = exp.select(*columns).from_("armwise_rows")
        query = query.order_by(exp.Rand()).limit(most) if most else query
        start, _, end = query.sql(self.dialect).rpartition("armwise_rows")
        sql, skipped = f"{start}{_relation(rows, key)}{end}", 0
        if self.dialect == "sqlite":
            sql, skipped = self._led_by_types(sql, columns), 1
        failures: list[Exception] = []

        def read(answer: Any, skipped: int) -> Iterator[Any]:
            try:
                for batch in answer:
                    yield _as_meant(batch.slice(skipped))
                    skipped = 0
            except _FAILURES as error:
                failures.append(error)

        with self._answer(sql, key) as answer:
            schema = _as_meant(answer.schema.empty_table()).schema
            yield pyarrow.RecordBatchReader.from_batches(schema, read(answer, skipped))
            # The batches were read on the engine's threads, where the failure would be garbled.
            if failures:
                raise failures[0]

    def _led_by_types(self, sql: str, columns: Sequence[exp.Column]) -> str:
        """SQLite's driver types a column by its first rows, so one row with the widest leads."""
        names = [own.sql("sqlite") for own in columns]
        widest = (
            f"CASE WHEN MAX(TYPEOF({name}) = 'blob') THEN x'00' "
            f"WHEN MAX(TYPEOF({name}) = 'text') THEN '' "
            f"WHEN MAX(TYPEOF({name}) = 'real') THEN 0.5 ELSE 0 END AS {name}"
            for name in names
        )
        return f"SELECT {', '.join(widest)} FROM ({sql}) UNION ALL SELECT * FROM ({sql})"

    @contextmanager
    def _answer(self, sql: str, key: str) -> Iterator[Any]:
        with _reported(f"read {key}", self._settings), self._connection.cursor() as cursor:
            yield cursor.execute(shown(sql)).fetch_record_batch()


@contextmanager
def connected(driver: str, settings: Mapping[str, str]) -> Iterator[Adbc]:
    """`settings` are the driver's options, its uri among them."""
    # A driver from PyPI keeps its library to itself; the manager finds those installed otherwise.
    package = f"adbc_driver_{driver.removeprefix('adbc_driver_')}"
    library = import_module(package)._driver_path() if find_spec(package) else driver
    with _reported("connect", settings, "Check uri and options, and that the server is running."):
        try:
            connection = dbapi.connect(library, db_kwargs=settings, autocommit=True)
        except Error as error:
            if library != driver or error.status_code != AdbcStatusCode.NOT_FOUND:
                raise
            raise ArmwiseError(
                f"The ADBC driver {driver} is not installed. Install it as its makers say, as "
                f"with pip install {package.replace('_', '-')}, or dbc install {driver}."
            ) from None
    with connection:
        database = Adbc(connection, settings)
        if database.dialect == "postgres":
            with _reported("connect", settings), connection.cursor() as cursor:
                cursor.execute(shown("SET default_transaction_read_only = on"))
        yield database


def _relation(rows: Any, key: str) -> str:
    return f"{enclosed(rows.query)} AS source" if rows.query else table_name(rows.table, key)


def _as_meant(batch: Any) -> Any:
    """PostgreSQL's driver sends decimals as text, in which 1.500 could pass for thousands."""
    for position, field in enumerate(batch.schema):
        if (field.metadata or {}).get(b"ADBC:postgresql:typname") == b"numeric":
            batch = batch.set_column(position, field.name, batch[position].cast("float64"))
    return batch


@contextmanager
def _reported(
    doing: str, settings: Mapping[str, str], remedy: str = "Check the table or the query there."
) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        cause = re.split(r"\nLINE \d|Query was", without_secrets(str(error), settings))[0]
        cause = " ".join(cause.split()).rstrip(". ")[:400]
        raise EngineError(f"The ADBC driver cannot {doing}: {cause}. {remedy}") from None
