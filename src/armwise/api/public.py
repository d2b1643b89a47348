"""The names that the package offers."""

from armwise.api.assigned import Assignments, Design
from armwise.api.experiment import Experiment, load
from armwise.api.forecasting import Forecast
from armwise.api.metrics import any, count, mean, quantile, ratio, statistic, sum  # noqa: A004
from armwise.api.parallel import ParallelResult, parallel
from armwise.api.planning import Plan
from armwise.api.policies import Policy, Recommendations
from armwise.api.result import FactorialResult, Result, Schedule, Simulation
from armwise.data.shown_sql import show_sql
from armwise.errors import ArmwiseError
from armwise.results.records import Check, Effect
from armwise.spec.metric import Metric

__all__ = [
    "ArmwiseError",
    "Assignments",
    "Check",
    "Design",
    "Effect",
    "Experiment",
    "FactorialResult",
    "Forecast",
    "Metric",
    "ParallelResult",
    "Plan",
    "Policy",
    "Recommendations",
    "Result",
    "Schedule",
    "Simulation",
    "any",
    "count",
    "load",
    "mean",
    "parallel",
    "quantile",
    "ratio",
    "show_sql",
    "statistic",
    "sum",
]
