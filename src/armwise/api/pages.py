"""The page of each kind of result."""

from collections.abc import Callable
from typing import Any

from armwise.api import assignment_pages
from armwise.designs.ab import parallel_result
from armwise.designs.ab.parallel_result import ParallelResult
from armwise.designs.factorial import report
from armwise.designs.factorial.design_result import Design
from armwise.designs.factorial.result import FactorialResult
from armwise.designs.switchback import report as switchback
from armwise.designs.switchback.planning import result
from armwise.designs.switchback.planning.result import SwitchbackPlan
from armwise.designs.switchback.result import Schedule, SwitchbackResult
from armwise.designs.units.assignment_result import Assignments
from armwise.policy import report as personalization
from armwise.policy.result import Policy
from armwise.render.document import Page
from armwise.render.terminal import Parts
from armwise.results import analysis_page, forecast_report, plan_report, simulation_report
from armwise.results.analysis import Record, Result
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


def page_for(record: Record, parts: Parts) -> Page:
    """`parts` are the record's terminal form."""
    return next(page for kind, page in _PAGES.items() if isinstance(record, kind))(record, parts)
