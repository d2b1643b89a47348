"""A source that names a table or a query on PostgreSQL or Spark."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any, Self

from pydantic import TypeAdapter, WrapValidator, model_validator

from armwise.spec.fields import Location, Name, Section, is_address
from armwise.text import masked


class Remote(Section):
    postgres: Name | None = None
    """A PostgreSQL address, or $NAME for an environment variable that holds one."""
    spark: Name | None = None
    """A Spark master, a Spark Connect address, "active", or $NAME."""
    table: Name | None = None
    """A table or view, spelled as in the engine's SQL."""
    query: Name | None = None
    """A SELECT in the engine's SQL, in place of table."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if self.postgres and self.spark:
            raise ValueError("sets both postgres and spark. Keep one.")
        if bool(self.table) == bool(self.query):
            raise ValueError('needs either table = "schema.name" or query = "SELECT ...".')
        return self

    def __repr_args__(self) -> Iterator[tuple[str, str]]:
        return ((key, masked(value)) for key, value in self if value)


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
