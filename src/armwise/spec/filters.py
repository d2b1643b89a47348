"""A metric's `where`: the rows that it counts."""

from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from armwise.spec.fields import Number, Section, Table
from armwise.spec.limits import MOST_COLUMNS, at_most
from armwise.text import quoted


def _as_values(given: object) -> tuple[str | float, ...]:
    values: list[Any] = (
        list(given) if isinstance(given, list | tuple | set | frozenset) else [given]
    )
    if not values:
        raise ValueError("is an empty list. Give it at least one value.")
    # NumPy's whole numbers are not ints.
    values = [int(value) if isinstance(value, Integral) else value for value in values]
    for value in values:
        if not isinstance(value, str | int | float) or value != value:
            raise ValueError(f"= {quoted(value)} is not text, a number, true or false.")
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError("mixes text and numbers. Put all of its values in quotes, or none.")
    # A long id would lose digits as a float.
    if any(isinstance(value, int) and abs(value) > 2**53 for value in values):
        return tuple(map(str, values))
    return tuple(value if isinstance(value, str) else float(value) for value in values)


Values = Annotated[tuple[str | float, ...], BeforeValidator(_as_values)]


class Condition(Section):
    """What one column must hold. True and false are 1 and 0."""

    one_of: Values | None = None
    none_of: Values | None = None
    above: Number | None = None
    at_least: Number | None = None
    below: Number | None = None
    at_most: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_plain_values(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | cls) else {"one_of": _as_values(given)}

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError('is empty. Give a value like "paid", or a bound like { above = 0 }.')
        return self


def _as_table(given: object) -> object:
    if not (isinstance(given, Mapping) and given):
        raise ValueError(
            f"= {quoted(given)} is not a filter. Map each column to what it must hold, such as "
            'where = { status = "paid", amount = { above = 0 } }.'
        )
    return given


Where = Annotated[Table[Condition], BeforeValidator(_as_table), at_most(MOST_COLUMNS, "columns")]
