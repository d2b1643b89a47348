"""Cells, headings and chart limits that the reports of several results share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeVar

from armwise.render.charts import Tone
from armwise.render.document import Cell, Chart, Charts
from armwise.results import figures
from armwise.results.analysis import Effect, Finding

Key = TypeVar("Key", bound=Hashable)

MOST_CHARTED = 8
FINDINGS = {"within_margin": "in margin", "no_estimate": "no result"}
TONES: dict[Finding, Tone] = {
    "better": "good",
    "within_margin": "good",
    "worse": "bad",
    "unclear": "plain",
    "constant": "muted",
    "no_estimate": "muted",
}
DECISION_TONES: dict[str, Tone] = {
    "ship": "good",
    "personalize": "good",
    "no_clear_answer": "caution",
    "single_policy": "caution",
    "do_not_ship": "bad",
    "do_not_trust": "bad",
}


def first_charts(
    keys: Sequence[Key], charts: Callable[[Key], Iterable[Chart]]
) -> Callable[[Key], Charts]:
    """Each key's charts, for the first few keys only. The last chart says so if there are more."""

    @cache
    def made() -> dict[Key, list[Chart]]:
        found = {key: own for key in keys[:MOST_CHARTED] if (own := list(charts(key)))}
        if found and len(keys) > MOST_CHARTED:
            *_, last = found.values()
            more = f" Only {MOST_CHARTED} of the {len(keys):,} have charts of this kind."
            last[-1] = replace(last[-1], caption=last[-1].caption + more)
        return found

    return lambda key: lambda: made().get(key, [])


def all_first_charts(keys: Sequence[Key], charts: Callable[[Key], Iterable[Chart]]) -> list[Chart]:
    """The same, for a section that holds them all."""
    of = first_charts(keys, charts)
    return [chart for key in keys[:MOST_CHARTED] for chart in of(key)()]


def change_in(metric: str) -> str:
    return f"Change in {metric}, in its own units"


def about_metric(role: str, better: str, margin: str) -> str:
    return f"{role}, {better} is better" + f", margin {margin}" * bool(margin)


def effect_titles(alpha: float) -> list[str]:
    return ["Change", f"{figures.level(alpha)} interval", "p", "Result"]


def value_text(value: float | None, precision: float) -> str:
    if value is None:
        return "-"
    return figures.amount(value, precision) if precision else f"{value:,.10g}"


def effect_cells(effect: Effect, with_lift: bool) -> list[str | Cell]:
    change = "-" if effect.estimate is None else figures.change(effect, effect.estimate)
    interval = "-"
    if effect.ci_low is not None and effect.ci_high is not None:
        interval = " to ".join(figures.change(effect, x) for x in (effect.ci_low, effect.ci_high))
    if with_lift and figures.has_lift(effect):
        lifts = (effect.lift, effect.lift_low, effect.lift_high)
        lift, low, high = (figures.lift(effect, share or 0.0) for share in lifts)
        change, interval = f"{change}\n{lift}", f"{interval}\n{low} to {high}"
    p = "-" if effect.p_adjusted is None else figures.p_text(effect.p_adjusted)
    return [
        change,
        interval,
        p,
        Cell(finding_text(effect), TONES[effect.finding]),
    ]


def finding_text(effect: Effect) -> str:
    return FINDINGS.get(effect.finding, effect.finding)
