"""A plan in the terminal."""

from collections.abc import Iterable, Iterator
from datetime import date

from rich.text import Text

from armwise.render.charts.lines import MOST_SERIES, Frame, Series, histograms, lines
from armwise.render.charts.rows import Row, bars
from armwise.render.document import Chart, Page, Tone, Verdict
from armwise.render.terminal import STYLES, Parts, figures_table, footnotes, indented, remarks, text
from armwise.render.transcript import page_of
from armwise.results.effect_charts import per_metric
from armwise.results.figures import amount, percent
from armwise.results.plan import (
    CurvePoint,
    FractionSaving,
    History,
    Lever,
    MetricDistribution,
    Plan,
    Size,
)
from armwise.text import counted, joined, some

_DESIGNS = {"ab": "an A/B test", "factorial": "a factorial test", "switchback": "a switchback"}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MOST_POINTS, _MOST_DAYS_NAMED = 8, 5


def parts(plan: Plan) -> Parts:
    yield text(
        f"{plan.name}: plan for {_DESIGNS[plan.design]} of {counted(len(plan.arms), 'arm')}", "bold"
    )
    yield text(" ".join([plan.recommendation, *_details(plan)]))
    yield Text()
    titles = ["Metric", "Baseline", "Effect", "Units", "Days", "Power", "Detectable"]
    yield from _table(titles, [_size(size) for size in plan.sizes])
    yield from remarks(f"{_label(size)}: {size.note}" for size in plan.sizes if size.note)
    yield from _curve(plan)
    if plan.levers:
        yield from _heading("What each lever saves")
        yield from _table(
            ["Lever", "In use", "Units", "Share", "Days"],
            [_lever(one, plan) for one in plan.levers],
        )
    if plan.fraction:
        yield from remarks([_fraction(plan.fraction)])
    if plan.history:
        yield from _history(plan.history)
    for check in plan.checks:
        yield Text()
        yield Text.assemble(
            text(f"A/A check, {check.status}: ", STYLES[check.status]), text(check.message)
        )
    yield from footnotes(plan.notes)


def _details(plan: Plan) -> Iterator[str]:
    if plan.end:
        yield f"From {plan.start}, it ends on {plan.end}."
    spans = []
    if plan.units_range:
        spans.append(f"{plan.units_range[0]:,} to {plan.units_range[1]:,} units")
    if plan.days_range and plan.days_range[0] != plan.days_range[1]:
        spans.append(f"{plan.days_range[0]} to {plan.days_range[1] or 'over 364'} days")
    if spans:
        yield f"The history leaves room for {joined(spans)}."


def _heading(words: str) -> Parts:
    return [Text(), text(words, "bold")]


def _table(titles: list[str], rows: list[list[str]]) -> Parts:
    """Without the columns that are empty."""
    used = [at for at in range(len(titles)) if any(row[at] for row in rows)]
    yield figures_table(
        [titles[at] for at in used], [[row[at] or "-" for at in used] for row in rows]
    )


def _label(size: Size) -> str:
    label = f"{size.metric}, {size.factor}" if size.factor else size.metric
    return label if size.role == "primary" else f"{label} ({size.role})"


def _number(value: float | None, sign: str = "") -> str:
    return "" if value is None else amount(value, abs(value) / 10, sign)


def _whole(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def _power(power: float | None) -> str:
    return "" if power is None else ">99%" if power > 0.995 else f"{power:.0%}"


def _detectable(row: Size | CurvePoint) -> str:
    lift = row.detectable_lift
    share = f" ({percent(lift, abs(lift), '+')})" if lift else ""
    return _number(row.detectable_effect, "+") + share


def _size(size: Size) -> list[str]:
    aim = _number(size.baseline), _number(size.effect, "+"), _whole(size.units), _whole(size.days)
    return [_label(size), *aim, _power(size.power), _detectable(size)]


def _curve(plan: Plan) -> Parts:
    lead = max(plan.sizes, key=lambda size: (size.decides, size.role == "primary"))
    points = [p for p in plan.curve if (p.metric, p.factor) == (lead.metric, lead.factor)]
    step = -(-len(points) // _MOST_POINTS) or 1
    shown = [
        p for at, p in enumerate(points, 1) if not at % step or (p.days and p.days == plan.days)
    ]
    if shown:
        yield from _heading(f"Other {'lengths' if plan.days else 'sizes'}, for {_label(lead)}")
        rows = [[_whole(p.days), _whole(p.units), _power(p.power), _detectable(p)] for p in shown]
        yield from _table(["Days", "Units", "Power", "Detectable"], rows)


def _lever(lever: Lever, plan: Plan) -> list[str]:
    several = len({one.metric for one in plan.levers}) > 1
    days = "" if lever.days_saved is None else f"{lever.days_saved:.1f}"
    return [
        f"{lever.metric + ', ' if several else ''}{lever.lever}: {lever.detail}",
        "yes" if lever.in_use else "no",
        _whole(lever.units_saved),
        f"{lever.share_saved:.0%}",
        days,
    ]


def _fraction(fraction: FractionSaving) -> str:
    def share(ratio: float) -> str:
        return percent(ratio, ratio)

    rule = f"The levels' sum over their product is {share(fraction.levels_ratio)}."
    if not (fraction.every_policy_units and fraction.size_ratio):
        return rule
    days = f" and {fraction.every_policy_days} days" if fraction.every_policy_days else ""
    return (
        f"A test of all {fraction.policies:,} policies would need {fraction.every_policy_units:,} "
        f"units{days}; this design needs {share(fraction.size_ratio)} of that. {rule}"
    )


def _history(history: History) -> Parts:
    days = f" over {counted(history.days, 'day')}" if history.days else ""
    yield from _heading(
        f"History: {counted(history.units, 'unit')} in {counted(history.rows, 'row')}{days}"
    )
    if history.metrics:
        titles = ["Per unit", "Mean", "Median", "99%", "Largest", "Zeros", "Variance\nin top 1%"]
        yield from _table(titles, [_distribution(one) for one in history.metrics])
    if history.weekdays:
        shares = (
            f"{day} {share:.0%}" for day, share in zip(_WEEKDAYS, history.weekdays, strict=True)
        )
        yield indented(text(f"Traffic: {', '.join(shares)}."))
    if odd := [
        f"{day.date} ({day.units:,}, not {day.expected:,.0f})"
        for day in history.daily
        if day.anomalous
    ]:
        named = some(odd, _MOST_DAYS_NAMED)
        yield indented(text(f"Anomalous days, which the forecast ignores: {named}."))
    advised = [one for one in history.metrics if one.candidates]
    for one in advised:
        columns = joined(f"{item.column} ({item.variance_removed:.0%})" for item in one.candidates)
        yield indented(text(f"Columns that would remove variance from {one.metric}: {columns}."))
    if advised:
        yield indented(
            text("Use a column as a covariate only if its value is from before the test.")
        )


def _distribution(one: MetricDistribution) -> list[str]:
    values = map(_number, (one.mean, one.median, one.p99, one.largest))
    return [one.metric, *values, f"{one.zeros:.0%}", f"{one.tail_share:.0%}"]


_MOST_LEVERS = 20


def page(plan: Plan, parts: Parts, more: Iterable[Chart] = ()) -> Page:
    charts = [*_curves(plan), *more, *_levers(plan)]
    if plan.history:
        charts += _traffic(plan.history, "Rows" if plan.design == "switchback" else "Units")
        charts += per_metric(plan.history.metrics, _distribution_chart)
    method = (
        f"The plan is for the method {plan.method}, with {plan.target_power:.0%} power at a false "
        f"positive rate of {100 * plan.alpha:g}%. Power is the chance of a clear answer if the "
        "effect is real. The detectable effect is the smallest that has that much power."
    )
    tone: Tone = "bad" if any(check.status == "fail" for check in plan.checks) else "plain"
    verdict = Verdict("Recommendation", plan.recommendation, tone)
    return page_of(parts, verdict, charts, [method], plan.checks, "What the test needs")


def _curves(plan: Plan) -> Iterator[Chart]:
    sizes = sorted(plan.sizes, key=lambda size: (not size.decides, size.role != "primary"))
    curves: dict[str, list[CurvePoint]] = {}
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


def _levers(plan: Plan) -> Iterator[Chart]:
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


def _distribution_chart(one: MetricDistribution) -> Iterator[Chart]:
    if total := sum(one.bin_units):
        series = Series("", one.bin_edges, [units / total for units in one.bin_units])
        frame = Frame(f"{one.metric} per unit", "Share of units", y_share=True)
        caption = "How units differ without any test. The wider the spread, the larger the test."
        caption += " The outer bars include the extremes."
        yield Chart(f"Spread of {one.metric}", caption, histograms([series], frame), "History:…")
