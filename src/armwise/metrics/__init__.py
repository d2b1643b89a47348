"""The kinds of metric."""

from armwise.api.metrics import any, count, mean, quantile, ratio, statistic, sum  # noqa: A004
from armwise.spec.metric import Direction, Metric, Missing, Role

__all__ = [
    "Direction",
    "Metric",
    "Missing",
    "Role",
    "any",
    "count",
    "mean",
    "quantile",
    "ratio",
    "statistic",
    "sum",
]
