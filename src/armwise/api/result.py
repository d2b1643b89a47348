"""Transitional."""
# ruff: noqa

from armwise.designs.factorial.result import FactorialResult as FactorialResultView
from armwise.designs.switchback.result import Schedule as ScheduleView
from armwise.designs.switchback.result import SwitchbackResult as SwitchbackResultView
from armwise.results.analysis import Result as ResultView
from armwise.results.base import Tables
from armwise.results.simulation import Simulation as SimulationView


class BaseResult:
    pass
