"""A metric: what is measured, and how it counts toward the decision."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from armwise.spec.fields import Name, Names, Number, Positive, Section
from armwise.text import joined

Role = Literal["primary", "secondary", "guardrail"]
Direction = Literal["higher", "lower"]
Missing = Literal["zero", "drop"]

KINDS = ("mean", "sum", "count", "ratio")


class Metric(Section):
    mean: Name | None = None
    sum: Name | None = None
    count: Literal[True] | None = None
    ratio: tuple[Name, Name] | None = None
    covariates: Names = ()
    missing: Missing | None = None
    better: Direction = "higher"
    role: Role = "primary"
    mde: Positive | None = None
    margin: Annotated[Number, Field(ge=0)] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that hold the outcome."""
        column = self.mean or self.sum
        return (column,) if column else self.ratio or ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        kinds = [kind for kind in KINDS if getattr(self, kind) is not None]
        if not kinds:
            raise ValueError(
                'has no kind. Give it one of mean = "column", sum = "column", count = true '
                'or ratio = ["numerator", "denominator"].'
            )
        if len(kinds) > 1:
            raise ValueError(f"has the kinds {joined(kinds)}. Keep one, or make a metric of each.")
        if self.margin is not None and self.role != "guardrail":
            raise ValueError(
                f"has margin = {self.margin:g}, but only a guardrail has a margin. "
                'Add role = "guardrail", or remove the margin.'
            )
        return self
