"""The page of a plan."""

from collections.abc import Iterable, Iterator
from datetime import date

from armwise.pages.charts.lines import MOST_SERIES, Frame, Series, histograms, lines
from armwise.pages.charts.rows import Row, bars
from armwise.pages.content import Chart, Page, Tone, Verdict
from armwise.pages.transcript import page_of
from armwise.pages.wording import per_metric
from armwise.report.terminal import Parts
from armwise.results.plan import Distribution, History, Point, Sizing

_MOST_LEVERS = 20


def page(plan: Sizing, parts: Parts, more: Iterable[Chart] = ()) -> Page:
    charts = [*_curves(plan), *more, *_levers(plan)]
    if plan.history:
        charts += _traffic(plan.history, "Rows" if plan.design == "switchback" else "Units")
        charts += per_metric(plan.history.metrics, _distribution)
    method = (
        f"The plan is for the method {plan.method}, with {plan.target_power:.0%} power at a false "
        f"positive rate of {100 * plan.alpha:g}%. Power is the chance of a clear answer if the "
        "effect is real. The detectable effect is the smallest that has that much power."
    )
    tone: Tone = "bad" if any(check.status == "fail" for check in plan.checks) else "plain"
    verdict = Verdict("Recommendation", plan.recommendation, tone)
    return page_of(parts, verdict, charts, [method], plan.checks, "What the test needs")


def _curves(plan: Sizing) -> Iterator[Chart]:
    sizes = sorted(plan.sizes, key=lambda size: (not size.decides, size.role != "primary"))
    curves: dict[str, list[Point]] = {}
    for size in sizes:
        if own := [p for p in plan.curve if (p.metric, p.factor) == (size.metric, size.factor)]:
            curves[f"{size.metric}, {size.factor}" if size.factor else size.metric] = own
    by_days = bool(plan.days) and all(point.days for point in plan.curve)
    length, axis = ("days", "Days") if by_days else ("units", "Units, in all arms together")
    planned = (getattr(plan, length), "this plan")

    def series(key: str) -> list[Series]:
        found = [
            Series(label, [getattr(p, length) for p in own], [getattr(p, key) for p in own])
            for label, own in curves.items()
        ]
        return [one for one in found if any(y is not None for y in one.y)]

    if power := series("power"):
        target = (plan.target_power, f"target, {plan.target_power:.0%}")
        frame = Frame(axis, "Power", y_share=True, x_rule=planned, y_rule=target, view=(0, 1.04))
        caption = (
            "The chance of a clear answer if the planned effect is real. The test is large enough "
            "where a curve passes the level line."
        )
        if len(power) > MOST_SERIES:
            caption += f" These are {MOST_SERIES} of {len(power):,} curves, the deciding one first."
        yield Chart(f"Power against {length}", caption, lines(power[:MOST_SERIES], frame))
    # A total's own units grow with the days, so a share is easier to follow.
    lifts = series("detectable_lift")[:1]
    if detectable := lifts or series("detectable_effect")[:1]:
        change = "Change, in % of the baseline" if lifts else "Change, in the metric's units"
        frame = Frame(axis, change, y_share=bool(lifts), y_sign="+", x_rule=planned)
        caption = "The smallest effect that a test of each size can be relied on to find."
        title, topic = f"Detectable effect against {length}", "Other …"
        yield Chart(title, caption, lines(detectable, frame), topic)


def _levers(plan: Sizing) -> Iterator[Chart]:
    several = len({lever.metric for lever in plan.levers}) > 1
    rows = [
        Row(
            f"{f'{own.metric}, ' * several}{own.lever}: {own.detail}",
            own.share_saved,
            text=f"{own.share_saved:.0%}, {'in use' if own.in_use else 'not in use'}",
            tone="good" if own.in_use else "plain",
        )
        for own in plan.levers[:_MOST_LEVERS]
    ]
    if rows:
        caption = (
            "How much smaller each choice makes the test. Solid bars are in the plan already; "
            "hollow ones are still open to you. They do not add up."
        )
        draw = bars(rows, "Share of units saved", share=True)
        yield Chart("Units saved", caption, draw, "What each lever saves")


def _traffic(history: History, counted: str) -> Iterator[Chart]:
    if not history.daily:
        return
    days = [date.fromisoformat(day.date) for day in history.daily]
    series = [
        Series("seen", days, [day.units for day in history.daily]),
        Series("expected", days, [day.expected for day in history.daily]),
    ]
    caption = "Traffic in the history, beside its usual weekly pattern. A gap is an outage."
    draw = lines(series, Frame("Day", f"{counted} a day"))
    yield Chart("Daily traffic", caption, draw, "History:…", is_wide=True)


def _distribution(one: Distribution) -> Iterator[Chart]:
    if total := sum(one.bin_units):
        series = Series("", one.bin_edges, [units / total for units in one.bin_units])
        frame = Frame(f"{one.metric} per unit", "Share of units", y_share=True)
        caption = "How units differ without any test. The wider the spread, the larger the test."
        caption += " The outer bars include the extremes."
        yield Chart(f"Spread of {one.metric}", caption, histograms([series], frame), "History:…")
