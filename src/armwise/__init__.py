"""Analyse product experiments, and get a decision that you can trust."""

from armwise.api.experiment import Experiment, load
from armwise.api.metrics import any, count, mean, quantile, ratio, statistic, sum  # noqa: A004
from armwise.api.parallel import ParallelResult, parallel
from armwise.api.result import FactorialResult, Result, Schedule, Simulation
from armwise.errors import ArmwiseError
from armwise.results.records import Check, Effect
from armwise.spec.metric import Metric

__all__ = [
    "ArmwiseError",
    "Check",
    "Effect",
    "Experiment",
    "FactorialResult",
    "Metric",
    "ParallelResult",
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
    "statistic",
    "sum",
]
