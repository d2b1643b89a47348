"""A `where`: the rows of an experiment, or those that a metric counts."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime
from numbers import Integral, Real
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, WithJsonSchema, model_validator

from armwise.spec.fields import Section, Table
from armwise.spec.limits import MOST_COLUMNS, at_most
from armwise.text import quoted

Value = str | float | datetime | date
_DATE = r"^\d{4}-\d\d-\d\d"


def _plain(value: object) -> object:
    """NumPy's numbers as Python's, with the digits that they show."""
    if isinstance(value, Integral):
        return int(value)
    return float(str(value)) if isinstance(value, Real) and hasattr(value, "dtype") else value


def _as_values(given: object) -> tuple[Value, ...]:
    many = given if isinstance(given, list | tuple | set | frozenset) else [given]
    values: list[Any] = list(map(_plain, many))
    if not values:
        raise ValueError("is an empty list. Give it at least one value.")
    for value in values:
        if not isinstance(value, str | int | float | date) or value != value:
            raise ValueError(f"= {quoted(value)} is not text, a number, a date, true or false.")
    if len({isinstance(value, date) for value in values}) > 1:
        raise ValueError("mixes dates with other values. Write them all as dates, or none.")
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError("mixes text and numbers. Put all of its values in quotes, or none.")
    # A long id would lose digits as a float.
    if any(isinstance(value, int) and abs(value) > 2**53 for value in values):
        return tuple(map(str, values))
    return tuple(value if isinstance(value, str | date) else float(value) for value in values)


def _as_bound(given: object) -> float | date:
    value = _plain(given)
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and re.match(_DATE, text := value.strip()):
            return (date if len(text) == len("2026-03-02") else datetime).fromisoformat(text)
        if isinstance(value, int | float) and not isinstance(given, bool):
            return float(value)
    if isinstance(value, date) and value == value:
        return value
    raise ValueError(
        f"= {quoted(given)} is not a bound. Use a number without quotes, a date like 2026-03-02 "
        "or a time like 2026-03-02T09:00:00."
    )


Values = Annotated[tuple[Value, ...], BeforeValidator(_as_values)]
Bound = Annotated[
    float | datetime | date,
    BeforeValidator(_as_bound),
    # Editors pass TOML's dates and times on as text.
    WithJsonSchema({"type": ["number", "string"], "pattern": _DATE}),
]


class Condition(Section):
    """What one column must hold. True and false are 1 and 0, and a date is its whole day."""

    one_of: Values | None = None
    """The column holds any of these."""
    none_of: Values | None = None
    """The column holds anything else, or is blank."""
    above: Bound | None = None
    """The column is greater or later than this."""
    at_least: Bound | None = None
    """The column is this, or greater or later."""
    below: Bound | None = None
    """The column is less or earlier than this."""
    at_most: Bound | None = None
    """The column is this, or less or earlier."""

    @property
    def bounds(self) -> dict[str, float | date]:
        return {key: value for key, value in self if isinstance(value, float | date)}

    @property
    def values(self) -> tuple[Value, ...]:
        """All that the column is compared with."""
        return (*(self.one_of or ()), *(self.none_of or ()), *self.bounds.values())

    @property
    def is_on_times(self) -> bool:
        return any(isinstance(value, date) for value in self.values)

    @property
    def is_on_numbers(self) -> bool:
        return any(isinstance(value, float) for value in self.values)

    @model_validator(mode="before")
    @classmethod
    def _from_plain_values(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | cls) else {"one_of": _as_values(given)}

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if all(value is None for _, value in self):
            raise ValueError('is empty. Give a value like "paid", or a bound like { above = 0 }.')
        if self.is_on_times and self.is_on_numbers:
            raise ValueError("mixes times and numbers. Write each time like 2026-03-02T09:00:00.")
        return self


def _as_table(given: object) -> object:
    if not (isinstance(given, Mapping) and given):
        raise ValueError(
            f"= {quoted(given)} is not a filter. Map each column to what it must hold, such as "
            'where = { status = "paid", amount = { above = 0 } }.'
        )
    return given


Where = Annotated[Table[Condition], BeforeValidator(_as_table), at_most(MOST_COLUMNS, "columns")]
