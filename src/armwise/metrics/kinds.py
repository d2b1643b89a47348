"""The built-in kinds of metric."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, model_validator

from armwise.errors import ArmwiseError
from armwise.metrics.base import Metric, Per, Reduction, register
from armwise.spec.fields import FrozenMap, Name, Names, Share
from armwise.spec.filters import Where
from armwise.text import quoted, suggestion

MOST_STEPS = 10  # of a funnel; each takes a pass over the events


@register
class MeanMetric(Metric):
    """The average of a column over rows."""

    kind = "mean"
    mean: Name
    """Kind: the average of this column over rows."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.mean,)

    def numerator(self, values: Sequence[Any]) -> Any:
        return values[0]

    @property
    def denominator(self) -> Per:
        return Per.ROW


@register
class SumMetric(Metric):
    """Each unit's total of a column, averaged over units."""

    kind = "sum"
    sum: Name
    """Kind: each unit's total of this column, averaged over units."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.sum,)

    def numerator(self, values: Sequence[Any]) -> Any:
        return values[0]


@register
class CountMetric(Metric):
    """Rows or events per unit."""

    kind = "count"
    count: Literal[True]
    """Kind: rows or events per unit."""

    def numerator(self, values: Sequence[Any]) -> int:
        return 1


@register
class AnyMetric(Metric):
    """The share of units with at least one event."""

    kind = "any"
    aggregate = "MAX"
    is_indicator = True
    any: Literal[True]
    """Kind: the share of units with at least one event."""

    def numerator(self, values: Sequence[Any]) -> int:
        return 1

    @model_validator(mode="after")
    def _can_be_zero(self) -> Self:
        if not (self.events or self.where):
            raise ValueError(
                'has any = true, but every unit has a row. Add events = "NAME" or a where filter; '
                'for a column of true and false, use mean = "column".'
            )
        return self


@register
class RatioMetric(Metric):
    """The total of one column over the total of another."""

    kind = "ratio"
    ratio: tuple[Name, Name]
    """Kind: the total of the first column over the total of the second."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.ratio

    def numerator(self, values: Sequence[Any]) -> Any:
        return values[0]

    @property
    def denominator(self) -> str:
        return self.ratio[1]


class RowLevelMetric(Metric):
    """A metric that needs single rows. In covariates and checks, their mean stands in for it."""

    needs_rows = True

    def numerator(self, values: Sequence[Any]) -> Any:
        return values[0] if values else 1

    @property
    def denominator(self) -> Per:
        return Per.ROW

    @property
    def estimand(self) -> str:
        return self.kind


@register
class QuantileMetric(RowLevelMetric):
    """A quantile of a column over rows."""

    kind = "quantile"
    quantile: Name
    """Kind: a quantile of this column over rows. It needs q."""
    q: Share | None = None
    """Which quantile, such as 0.9."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.quantile,)

    @property
    def quantile_level(self) -> float | None:
        return self.q

    @classmethod
    def _misplaced(cls, key: str) -> str:
        return 'needs both quantile = "column" and q, such as q = 0.5, or neither.'

    @model_validator(mode="after")
    def _has_a_level(self) -> Self:
        if self.q is None:
            raise ValueError(self._misplaced("q"))
        return self


@register
class StatisticMetric(RowLevelMetric):
    """A Python function of an arm's rows, which no experiment file can hold."""

    kind = "statistic"
    statistic: Callable[..., float]
    """The function, which gets an array for each column."""
    of: Names = ()
    """The columns that the function takes."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.of

    @property
    def function(self) -> Callable[..., float]:
        return self.statistic


class SequenceMetric(Metric):
    """A metric that looks at a unit's events together, and is no total over them."""

    def numerator(self, values: Sequence[Any]) -> int:
        return 1  # the most that an event can add

    @property
    def reduction(self) -> Reduction:
        return "sequences"

    @model_validator(mode="after")
    def _has_events(self) -> Self:
        if not self.events:
            raise ValueError(
                f'has {self.kind}, which reads an event table. Add events = "NAME". If the events '
                "are the rows of data.source, give that as the source under [events.NAME] too."
            )
        return self


@register
class DistinctMetric(SequenceMetric):
    """The different values of a column, per unit."""

    kind = "distinct"
    distinct: Name
    """Kind: the different values of this column of the events, per unit."""

    @property
    def distinct_column(self) -> str:
        return self.distinct


@register
class ActiveDaysMetric(SequenceMetric):
    """Calendar days with an event, per unit."""

    kind = "active_days"
    counts_days = True
    active_days: Literal[True]
    """Kind: calendar days with an event, per unit."""


def _as_steps(given: object) -> object:
    if not (isinstance(given, list | tuple) and 2 <= len(given) <= MOST_STEPS):
        raise ValueError(
            f"needs a list of 2 to {MOST_STEPS} steps. Give each as a filter, as in "
            'funnel = [{ event = "view" }, { event = "buy" }].'
        )
    return given


@register
class FunnelMetric(SequenceMetric):
    """The share of units whose events meet some filters in order of time."""

    kind = "funnel"
    is_indicator = True
    funnel: Annotated[tuple[Where, ...], BeforeValidator(_as_steps)]
    """Kind: the share of units whose events meet these filters in order of time."""

    @property
    def steps(self) -> Sequence[Where]:
        return self.funnel


def _as_pair(given: object) -> object:
    if not (isinstance(given, list | tuple) and len(given) == 2 and given[0] != given[1]):
        raise ValueError('needs the names of two other metrics, such as ["revenue", "visits"].')
    return given


@register
class RatioOfMetric(Metric):
    """One per-unit metric's total over another's, whatever their tables."""

    kind = "ratio_of"
    ratio_of: Annotated[tuple[Name, Name], BeforeValidator(_as_pair)]
    """Kind: the total of the first of these metrics over the total of the second."""
    _parts: Mapping[str, Metric] = FrozenMap({})

    @property
    def denominator(self) -> str:
        return self.ratio_of[1]

    @property
    def reduction(self) -> Reduction:
        return "parts"

    @property
    def parts(self) -> Mapping[str, Metric]:
        return self._parts

    def among(self, name: str, metrics: Mapping[str, Metric]) -> Self:
        for part in self.ratio_of:
            naming = f"metrics.{name}.ratio_of names {quoted(part)}, which is"
            if part not in metrics:
                raise ArmwiseError(
                    f"{naming} not a metric.{suggestion(part, metrics)} Add [metrics.{part}], "
                    'with role = "secondary" if it should not decide. To divide two columns of '
                    "one table, use ratio."
                )
            if not metrics[part].is_per_unit:
                raise ArmwiseError(
                    f"{naming} a {metrics[part].kind}, and has no total per unit. Name a sum, "
                    "count, any, distinct, active_days or funnel."
                )
        found = self.model_copy()
        found._parts = FrozenMap({part: metrics[part] for part in self.ratio_of})
        if self.before and not any(part.events for part in found.sources):
            raise ArmwiseError(
                f"metrics.{name} has before, but neither of its metrics reads an event table. "
                "Remove before."
            )
        return found

    @model_validator(mode="after")
    def _leaves_rows_to_its_parts(self) -> Self:
        for key in ("events", "where", "within", "after", "missing"):
            if getattr(self, key) is not None:
                raise ValueError(
                    f"has {key}, but a ratio_of reads no rows itself. Give {key} to "
                    f"metrics.{self.ratio_of[0]} and metrics.{self.ratio_of[1]}."
                )
        return self


FILE_KINDS = (
    MeanMetric,
    SumMetric,
    CountMetric,
    AnyMetric,
    RatioMetric,
    QuantileMetric,
    DistinctMetric,
    ActiveDaysMetric,
    FunnelMetric,
    RatioOfMetric,
)
