"""Metrics for an experiment that is written in Python."""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from armwise.spec.metric import Direction, Metric, Missing, Role
from armwise.spec.problems import explained


class MetricOptions(TypedDict, total=False):
    covariates: Sequence[str]
    missing: Missing
    better: Direction
    role: Role
    mde: float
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


def ratio(numerator: str, denominator: str, **options: Unpack[MetricOptions]) -> Metric:
    """The total of one column over the total of another."""
    return _metric({"ratio": (numerator, denominator)}, options)


def _metric(kind: dict[str, Any], options: MetricOptions) -> Metric:
    with explained(Metric, "metric"):
        return Metric(**{**options, **kind})
