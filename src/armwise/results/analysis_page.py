"""The page of an analysis."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from armwise.render.charts.rows import intervals
from armwise.render.document import Chart, Page
from armwise.render.terminal import Parts
from armwise.render.transcript import page_of
from armwise.results import effect_charts
from armwise.results.analysis import Result
from armwise.results.analysis_report import breakdowns
from armwise.results.effect_charts import change_in, per_metric, verdict_of
from armwise.results.figures import level

_DESIGNS = {
    "ab": "Units were put in arms at random, and each arm is compared with the control.",
    "switchback": (
        "Each region was switched between arms in windows of time. A unit is one region in one "
        "window."
    ),
    "factorial": (
        "Each arm is a policy: one level of every factor. A model of the factors' effects, fitted "
        "to the arms that ran, predicts the policies that did not."
    ),
}


def page(analysis: Result, parts: Parts, more: Iterable[Chart] = ()) -> Page:
    charts = [] if analysis.design == "factorial" else list(effect_charts.overview(analysis))
    charts += [*effect_charts.by_metric(analysis), *more]
    charts += [*per_metric(list(_segments(analysis)), lambda chart: [chart])]
    charts += [*per_metric(list(_phases(analysis)), lambda chart: [chart])]
    verdict = verdict_of(analysis.decision, analysis.verdict)
    found = page_of(parts, verdict, charts, _method(analysis), analysis.checks)
    if analysis.design == "factorial":
        return found
    return replace(found, about=[f"Units in {line}" for line in found.about])


def _method(analysis: Result) -> list[str]:
    method = f"The method is {analysis.method}. " * (analysis.method != "all")
    if analysis.design == "switchback" and method:
        method += "With --method all, this page shows every method side by side. "
    return [
        _DESIGNS[analysis.design],
        f"{method}A {level(analysis.alpha)} interval is made so that it holds the true change in "
        f"{level(analysis.alpha)} of experiments. p is how often chance alone would give a change "
        f"this large; below {analysis.alpha:g}, the change counts as clear.",
    ]


def _segments(analysis: Result) -> Iterator[Chart]:
    caption = (
        f"The change within each segment, with its {level(analysis.alpha)} interval. "
        "Segments differ by chance too, so go by the test below the table."
    )
    for own in sorted(breakdowns(analysis), key=lambda own: not own.differs):
        rows = [
            effect_charts.effect_row(one.level or "(blank)", effect) for one, effect in own.rows
        ]
        _, first = own.rows[0]
        title = f"{own.title} ({first.arm})"
        yield Chart(title, caption, intervals(rows, change_in(first.metric)), title)


def _phases(analysis: Result) -> Iterator[Chart]:
    for alike in zip(*(phase.effects for phase in analysis.phases), strict=True):
        if alike[0].role != "primary":
            continue
        rows = [
            effect_charts.effect_row(
                f"From {phase.start:%Y-%m-%d %H:%M}" if phase.start else "From the start", effect
            )
            for phase, effect in zip(analysis.phases, alike, strict=True)
        ]
        caption = (
            "The change among the units that joined in each phase, with its "
            f"{level(analysis.alpha)} interval. The overall result combines them."
        )
        title = f"{alike[0].metric} by phase ({alike[0].arm})"
        yield Chart(title, caption, intervals(rows, change_in(alike[0].metric)), title)
