"""A metric: what is measured, and how it counts toward the decision."""

from collections.abc import Callable
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from armwise.spec.fields import USUAL_SIZE, Amount, Name, Names, Number, Positive, Section, Share
from armwise.spec.filters import Where
from armwise.spec.times import Duration
from armwise.text import joined

Role = Literal["primary", "secondary", "guardrail"]
Direction = Literal["higher", "lower"]
Missing = Literal["zero", "drop"]

KINDS = ("mean", "sum", "count", "any", "ratio", "quantile", "statistic")


class Metric(Section):
    mean: Name | None = None
    sum: Name | None = None
    count: Literal[True] | None = None
    any: Literal[True] | None = None
    ratio: tuple[Name, Name] | None = None
    quantile: Name | None = None
    q: Share | None = None
    statistic: SkipJsonSchema[Callable[..., float] | None] = None  # in Python only
    of: SkipJsonSchema[Names] = ()  # the columns that `statistic` takes
    events: Name | None = None
    where: Where | None = None
    within: Duration | None = None
    before: Duration | None = None
    cap: Share | None = None
    covariates: Names = ()
    predictors: Names = ()
    missing: Missing | None = None
    better: Direction = "higher"
    role: Role = "primary"
    mde: Positive | None = None
    relative_mde: Positive | None = None
    baseline: Amount | None = None
    std_dev: Positive | None = None
    margin: Annotated[Number, Field(ge=0), USUAL_SIZE] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that hold the outcome."""
        column = self.mean or self.sum or self.quantile
        return (column,) if column else self.ratio or self.of

    @property
    def direction(self) -> int:
        """The sign of a change for the better."""
        return 1 if self.better == "higher" else -1

    @property
    def is_total(self) -> bool:
        """Whether a unit's value grows with its rows."""
        return bool(self.sum or self.count)

    @property
    def needs_rows(self) -> bool:
        """Whether the value depends on single rows, and not only on each unit's totals."""
        return bool(self.quantile or self.statistic)

    @property
    def is_indicator(self) -> bool:
        return bool(self.any)

    @property
    def is_count(self) -> bool:
        return bool(self.count)

    @property
    def is_row_mean(self) -> bool:
        return bool(self.mean)

    @property
    def is_ratio(self) -> bool:
        return bool(self.ratio)

    @property
    def is_per_unit(self) -> bool:
        return bool(self.is_total or self.any)

    @property
    def quantile_level(self) -> float | None:
        return self.q

    @property
    def function(self) -> Callable[..., float] | None:
        return self.statistic

    @property
    def estimand(self) -> str:
        return (
            "ratio of totals"
            if self.ratio
            else "quantile"
            if self.q
            else "statistic"
            if self.statistic
            else "mean"
        )

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def mde_at(self, level: float) -> float | None:
        """The smallest gain that matters, where the control's value is `level`."""
        return self.mde or (self.relative_mde or 0) * abs(level) or None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        kinds = [kind for kind in KINDS if getattr(self, kind) is not None]
        if not kinds:
            raise ValueError(
                'has no kind. Give it one of mean = "column", sum = "column", count = true, '
                'any = true, ratio = ["numerator", "denominator"] or quantile = "column".'
            )
        if len(kinds) > 1:
            raise ValueError(f"has the kinds {joined(kinds)}. Keep one, or make a metric of each.")
        if (self.quantile is None) != (self.q is None):
            raise ValueError('needs both quantile = "column" and q, such as q = 0.5, or neither.')
        if self.mde and self.relative_mde:
            raise ValueError("has both mde and relative_mde. Keep one.")
        if self.margin is not None and self.role != "guardrail":
            raise ValueError(
                f"has margin = {self.margin:g}, but only a guardrail has a margin. "
                'Add role = "guardrail", or remove the margin.'
            )
        return self

    @model_validator(mode="after")
    def _has_rows_to_count(self) -> Self:
        for key, length in (("within", self.within), ("before", self.before)):
            if length is not None and not self.events:
                raise ValueError(
                    f'has {key}, which applies to an event table. Add events = "NAME", '
                    f"or remove {key}."
                )
            if length is not None and not length:
                raise ValueError(f'has a {key} of zero length. Use one like "7d", or remove it.')
        if self.any and not (self.events or self.where):
            raise ValueError(
                'has any = true, but every unit has a row. Add events = "NAME" or a where filter; '
                'for a column of true and false, use mean = "column".'
            )
        return self

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.cap and (self.any or self.needs_rows):
            raise ValueError("has a cap, which only a mean, sum, count or ratio takes. Remove it.")
        if self.cap and self.cap <= 0.5:
            raise ValueError(
                f"has cap = {self.cap:g}, which would cut most values. The cap is the quantile "
                "to cut at, such as 0.99."
            )
        if self.statistic and (self.before or self.covariates):
            raise ValueError(
                "is your own statistic, which cannot be adjusted for covariates. Remove "
                f"{'before' if self.before else 'them, or pass them to the function as columns'}."
            )
        if self.predictors and self.needs_rows:
            raise ValueError(
                "has predictors, which only a mean, sum, count, any or ratio takes. Remove them."
            )
        return self
