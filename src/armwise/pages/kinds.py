"""The page of each kind of result."""

from collections.abc import Callable
from typing import Any

from armwise.pages import (
    analysis,
    assignment,
    factorial,
    forecast,
    parallel,
    personalization,
    plan,
    simulation,
    switchback,
    switchback_plan,
)
from armwise.pages.content import Page
from armwise.report.terminal import Parts
from armwise.results.assignment import Assigned
from armwise.results.design import FactorialDesign
from armwise.results.factorial import FactorialAnalysis
from armwise.results.forecast import Outlook
from armwise.results.parallel import Together
from armwise.results.personalization import Personalized
from armwise.results.plan import Sizing
from armwise.results.records import Analysis, Document
from armwise.results.schedule import Windows
from armwise.results.scores import Scores
from armwise.results.switchback import SwitchbackAnalysis
from armwise.results.switchback_plan import SwitchbackSizing

# A kind comes before the one that it extends.
_PAGES: dict[type[Document], Callable[[Any, Parts], Page]] = {
    FactorialAnalysis: lambda own, parts: analysis.page(own, parts, factorial.charts(own)),
    SwitchbackAnalysis: lambda own, parts: analysis.page(own, parts, switchback.charts(own)),
    Analysis: analysis.page,
    Together: lambda own, _: parallel.page(own),
    Windows: switchback.schedule_page,
    FactorialDesign: assignment.design_page,
    Assigned: assignment.units_page,
    Scores: simulation.page,
    SwitchbackSizing: switchback_plan.page,
    Sizing: plan.page,
    Personalized: personalization.page,
    Outlook: forecast.page,
}


def page_for(record: Document, parts: Parts) -> Page:
    """`parts` are the record's terminal form."""
    return next(page for kind, page in _PAGES.items() if isinstance(record, kind))(record, parts)
