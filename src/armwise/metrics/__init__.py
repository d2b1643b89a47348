"""The kinds of metric. `register` adds one from outside the package."""

from armwise.metrics import kinds
from armwise.metrics.base import Direction, Metric, Missing, Per, Role, register
from armwise.metrics.functions import any, count, mean, quantile, ratio, statistic, sum  # noqa: A004

__all__ = [
    "Direction",
    "Metric",
    "Missing",
    "Per",
    "Role",
    "any",
    "count",
    "kinds",
    "mean",
    "quantile",
    "ratio",
    "register",
    "statistic",
    "sum",
]
