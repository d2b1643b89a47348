"""The names that the package offers."""

# ruff: noqa: A004

from armwise.api.assigned import AssignmentsView as Assignments
from armwise.api.assigned import DesignView as Design
from armwise.api.experiment import Experiment, load
from armwise.api.forecasting import ForecastView as Forecast
from armwise.api.metrics import any, count, mean, quantile, ratio, statistic, sum
from armwise.api.parallel import ParallelResultView as ParallelResult
from armwise.api.parallel import parallel
from armwise.api.planning import PlanView as Plan
from armwise.api.policies import PolicyView as Policy
from armwise.api.policies import Recommendations
from armwise.api.result import FactorialResultView as FactorialResult
from armwise.api.result import ResultView as Result
from armwise.api.result import ScheduleView as Schedule
from armwise.api.result import SimulationView as Simulation
from armwise.errors import ArmwiseError
from armwise.results.analysis import Check, Effect
from armwise.spec.metric import Metric
from armwise.sql.show import show_sql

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
