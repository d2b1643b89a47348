"""A plan in the terminal."""

from collections.abc import Iterator

from rich.text import Text

from armwise.report.terminal import STYLES, Parts, figures_table, footnotes, indented, remarks, text
from armwise.results.figures import amount, percent
from armwise.results.plan import Distribution, Fraction, History, Lever, Point, Size, Sizing
from armwise.text import counted, joined, some

_DESIGNS = {"ab": "an A/B test", "factorial": "a factorial test", "switchback": "a switchback"}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MOST_POINTS, _MOST_DAYS_NAMED = 8, 5


def parts(plan: Sizing) -> Parts:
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


def _details(plan: Sizing) -> Iterator[str]:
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


def _detectable(row: Size | Point) -> str:
    lift = row.detectable_lift
    share = f" ({percent(lift, abs(lift), '+')})" if lift else ""
    return _number(row.detectable_effect, "+") + share


def _size(size: Size) -> list[str]:
    aim = _number(size.baseline), _number(size.effect, "+"), _whole(size.units), _whole(size.days)
    return [_label(size), *aim, _power(size.power), _detectable(size)]


def _curve(plan: Sizing) -> Parts:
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


def _lever(lever: Lever, plan: Sizing) -> list[str]:
    several = len({one.metric for one in plan.levers}) > 1
    days = "" if lever.days_saved is None else f"{lever.days_saved:.1f}"
    return [
        f"{lever.metric + ', ' if several else ''}{lever.lever}: {lever.detail}",
        "yes" if lever.in_use else "no",
        _whole(lever.units_saved),
        f"{lever.share_saved:.0%}",
        days,
    ]


def _fraction(fraction: Fraction) -> str:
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


def _distribution(one: Distribution) -> list[str]:
    values = map(_number, (one.mean, one.median, one.p99, one.largest))
    return [one.metric, *values, f"{one.zeros:.0%}", f"{one.tail_share:.0%}"]
