"""The page of each kind of result."""
# ruff: noqa

from collections.abc import Callable
from typing import Any

from armwise.api import assignment_pages
from armwise.designs.ab import parallel_result
from armwise.designs.ab.parallel_result import ParallelResult
from armwise.designs.factorial import design_result, report
from armwise.designs.factorial.design_result import Design
from armwise.designs.factorial.result import FactorialResult
from armwise.designs.switchback import report as switchback
from armwise.designs.switchback.planning import result
from armwise.designs.switchback.planning.result import SwitchbackPlan
from armwise.designs.switchback.result import Schedule, SwitchbackResult
from armwise.designs.units import assignment_result
from armwise.designs.units.assignment_result import Assignments
from armwise.policy import report as personalization
from armwise.policy.result import Policy
from armwise.render.document import Page
from armwise.render.terminal import Parts
from armwise.results import (
    analysis_page,
    analysis_report,
    forecast_report,
    plan_report,
    simulation_report,
)
from armwise.results.analysis import Result
from armwise.results.base import BaseResult as Record
from armwise.results.forecast import Forecast
from armwise.results.plan import Plan
from armwise.results.simulation import Simulation

# A kind comes before the one that it extends.
_PAGES: dict[type[Record], Callable[[Any, Parts], Page]] = {
    FactorialResult: lambda own, parts: analysis_page.page(own, parts, report.charts(own)),
    SwitchbackResult: lambda own, parts: analysis_page.page(own, parts, switchback.charts(own)),
    Result: analysis_page.page,
    ParallelResult: lambda own, _: parallel_result.page(own),
    Schedule: switchback.schedule_page,
    Design: assignment_pages.design_page,
    Assignments: assignment_pages.units_page,
    Simulation: simulation_report.page,
    SwitchbackPlan: result.page,
    Plan: plan_report.page,
    Policy: personalization.page,
    Forecast: forecast_report.page,
}


def parts_for(record):
    kinds = {
        FactorialResult: report,
        Result: analysis_report,
        ParallelResult: parallel_result,
        Schedule: switchback,
        Design: design_result,
        Assignments: assignment_result,
        Simulation: simulation_report,
        SwitchbackPlan: result,
        Plan: plan_report,
        Policy: personalization,
        Forecast: forecast_report,
    }
    return next(own for kind, own in kinds.items() if isinstance(record, kind)).parts(record)


def page_for(record: Record, parts: Parts) -> Page:
    """`parts` are the record's terminal form."""
    return next(page for kind, page in _PAGES.items() if isinstance(record, kind))(record, parts)
