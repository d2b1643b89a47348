"""A source that is more than a path: a query over files, or rows in a database or a lake."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, WrapValidator, model_validator

from armwise.spec.fields import FrozenMap, Label, Location, Name, Section, Table, is_address
from armwise.spec.problems import explained
from armwise.text import joined, masked

PLACES = ("postgres", "spark", "adbc", "duckdb", "delta")


class Remote(Section):
    postgres: Name | None = None
    """A PostgreSQL address, or $NAME for an environment variable that holds one."""
    spark: Name | None = None
    """A Spark master, a Spark Connect address, "active", or $NAME."""
    adbc: Annotated[Name, Field(pattern=r"^\w+$")] | None = None
    """The name of an installed ADBC driver, such as "snowflake" or "sqlite"."""
    uri: Name | None = None
    """The ADBC driver's address, or $NAME."""
    options: Table[Label] = FrozenMap({})
    """The ADBC driver's options, or a Delta table's storage options. A value may be $NAME."""
    duckdb: Location | None = None
    """A DuckDB database file, which is opened read-only."""
    delta: Location | None = None
    """A Delta table's folder."""
    table: Name | None = None
    """A table or view, spelled as in the engine's SQL."""
    query: Name | None = None
    """A SELECT in the engine's SQL. Alone, it is DuckDB's SQL over files: FROM 'log.csv'."""
    folder: Location | None = None
    """Where this source's relative paths start. Default: at this file."""

    @property
    def place(self) -> str | None:
        """The key that says where the rows are."""
        return next((key for key in PLACES if getattr(self, key)), None)

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if len(places := [key for key in PLACES if getattr(self, key)]) > 1:
            raise ValueError(f"sets both {joined(places[:2])}. Keep one.")
        if self.delta and (self.table or self.query):
            raise ValueError("names a Delta table, which takes no table or query. Use data.where.")
        if not self.delta and bool(self.table) == bool(self.query):
            raise ValueError('needs either table = "schema.name" or query = "SELECT ...".')
        if not self.adbc and (self.uri or (self.options and not self.delta)):
            raise ValueError('has a uri or options, but no driver. Add one, like adbc = "sqlite".')
        return self

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        yield from masked(self.model_dump(exclude_defaults=True)).items()


@cache
def _path() -> TypeAdapter[str]:
    return TypeAdapter(Location)


def _as_source(value: object, _: Any) -> str | Remote:
    """A union's own validation would report a fault once for each of its members."""
    if isinstance(value, Mapping | Remote):
        return Remote.model_validate(value)
    if is_address(value):
        raise ValueError('is an address. Write it like { postgres = "ADDRESS", table = "name" }.')
    return _path().validate_python(value)


Stored = Annotated[Location | Remote, WrapValidator(_as_source)]


@dataclass(frozen=True)
class StatedRows:
    """A `Remote`, with what reading it takes from the experiment and from the caller."""

    rows: Remote
    folder: Path  # at which its relative paths start
    connection: Any = field(default=None, repr=False)  # a Spark session or an ADBC connection
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None


def stated_rows(source: object, folder: Path, key: str) -> StatedRows | None:
    """None for a path or a frame. `key` is the setting that gave the source."""
    if isinstance(source, StatedRows):
        return source
    connection = None
    if isinstance(source, Mapping) and any(
        isinstance(source.get(name), str | PathLike) for name in Remote.model_fields
    ):
        for name, method in (("spark", "sql"), ("adbc", "adbc_get_info")):
            if hasattr(source.get(name), method):
                connection, source = source[name], {**source, name: "active"}
        with explained(Remote, key):
            source = Remote.model_validate(source)
    if not isinstance(source, Remote):
        return None
    return StatedRows(source, folder / Path(source.folder or "").expanduser(), connection)
