"""The kinds of metric. `register` adds one from outside the package."""

from armwise.metrics import kinds
from armwise.metrics.base import Direction, Metric, Missing, Per, Role, register
from armwise.metrics.functions import (
    active_days,
    any,  # noqa: A004
    count,
    distinct,
    funnel,
    mean,
    quantile,
    ratio,
    ratio_of,
    statistic,
    sum,  # noqa: A004
)

__all__ = [
    "Direction",
    "Metric",
    "Missing",
    "Per",
    "Role",
    "active_days",
    "any",
    "count",
    "distinct",
    "funnel",
    "kinds",
    "mean",
    "quantile",
    "ratio",
    "ratio_of",
    "register",
    "statistic",
    "sum",
]
