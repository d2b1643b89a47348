"""The built-in kinds of metric."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from armwise.metrics.base import Metric, Per, register
from armwise.spec.fields import Name, Names, Share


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


FILE_KINDS = (MeanMetric, SumMetric, CountMetric, AnyMetric, RatioMetric, QuantileMetric)
