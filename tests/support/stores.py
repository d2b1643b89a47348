"""Putting the same table in each engine, and comparing what comes of it."""

from itertools import count
from numbers import Real

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

_NUMBERS = count()
_POSTGRES_TYPES = {
    "int16": "smallint",
    "int32": "integer",
    "int64": "bigint",
    "float": "real",
    "double": "double precision",
    "bool": "boolean",
    "string": "text",
    "large_string": "text",
    "binary": "bytea",
    "date32[day]": "date",
}


def as_arrow(table):
    if isinstance(table, pa.Table):
        return table
    table = pa.Table.from_pandas(table, preserve_index=False)
    fields = [
        field.with_type(pa.timestamp("us", field.type.tz))
        if pa.types.is_timestamp(field.type)
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def in_file(folder, table):
    path = folder / f"t{next(_NUMBERS)}.parquet"
    pq.write_table(as_arrow(table), path)
    return str(path)


def in_spark(session, folder, table):
    name = f"t{next(_NUMBERS)}"
    session.read.parquet(in_file(folder, table)).createTempView(name)
    return {"spark": "active", "table": name}


def in_postgres(address, table):
    import psycopg

    table, name = as_arrow(table), f"t{next(_NUMBERS)}"
    columns = (
        '"{}" {}'.format(field.name.replace('"', '""'), _postgres_type(field.type))
        for field in table.schema
    )
    with psycopg.connect(address) as connection:
        connection.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        with connection.cursor().copy(f"COPY {name} FROM STDIN") as copy:
            for row in zip(*(values.to_pylist() for values in table.columns), strict=True):
                copy.write_row(row)
    return {"postgres": address, "table": name}


def _postgres_type(kind):
    if pa.types.is_timestamp(kind):
        return "timestamptz" if kind.tz else "timestamp"
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision}, {kind.scale})"
    return _POSTGRES_TYPES[str(kind)]


def assert_agree(found, expected, bound=1e-9, path="result"):
    """Numbers within `bound`, relatively or near zero absolutely; all else exactly."""
    if isinstance(expected, dict):
        assert list(found) == list(expected), path
        for key in expected.keys() - {"relative_time"}:  # which a stopwatch gives
            assert_agree(found[key], expected[key], bound, f"{path}.{key}")
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), path
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_agree(*pair, bound, f"{path}[{index}]")
    elif isinstance(expected, Real):
        assert found == pytest.approx(expected, rel=bound, abs=bound / 1_000), path
    else:
        assert found == expected, path
