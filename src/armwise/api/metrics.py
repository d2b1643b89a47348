"""Metrics for an experiment that is written in Python."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from armwise.spec.metric import Direction, Metric, Missing, Role
from armwise.spec.problems import explained


class MetricOptions(TypedDict, total=False):
    events: str
    where: Mapping[str, object]
    within: str | timedelta
    before: str | timedelta
    cap: float
    covariates: Sequence[str]
    predictors: Sequence[str]
    missing: Missing
    better: Direction
    role: Role
    mde: float
    relative_mde: float
    baseline: float
    std_dev: float
    margin: float


def mean(column: str, **options: Unpack[MetricOptions]) -> Metric:
    """The average of a column of numbers, or of true and false, over rows."""
    return _metric({"mean": column}, options)


def sum(column: str, **options: Unpack[MetricOptions]) -> Metric:  # noqa: A001
    """Each unit's total of a column, averaged over units."""
    return _metric({"sum": column}, options)


def count(**options: Unpack[MetricOptions]) -> Metric:
    """Rows per unit."""
    return _metric({"count": True}, options)


def any(**options: Unpack[MetricOptions]) -> Metric:  # noqa: A001
    """The share of units with at least one event."""
    return _metric({"any": True}, options)


def ratio(numerator: str, denominator: str, **options: Unpack[MetricOptions]) -> Metric:
    """The total of one column over the total of another."""
    return _metric({"ratio": (numerator, denominator)}, options)


def quantile(column: str, q: float, **options: Unpack[MetricOptions]) -> Metric:
    """A quantile over rows; 0.5 is the median."""
    return _metric({"quantile": column, "q": q}, options)


def statistic(
    function: Callable[..., float], *columns: str, **options: Unpack[MetricOptions]
) -> Metric:
    """Your own function of an arm's rows, which it gets as an array per column."""
    return _metric({"statistic": function, "of": columns}, options)


def _metric(kind: dict[str, Any], options: MetricOptions) -> Metric:
    with explained(Metric, "metric"):
        return Metric(**{**options, **kind})
