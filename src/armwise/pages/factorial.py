"""The charts that a factorial analysis adds."""

from collections.abc import Iterator, Sequence
from math import inf

from armwise.pages.charts.lines import Frame, Series, points
from armwise.pages.charts.rows import Row, intervals
from armwise.pages.content import Chart, Tone
from armwise.pages.wording import change_in
from armwise.report.factorial import payback_text, shown_policies
from armwise.results.factorial import FactorialAnalysis, Gap, RankedPolicy, Validation
from armwise.results.figures import level


def charts(analysis: FactorialAnalysis) -> Iterator[Chart]:
    if analysis.winner:
        yield from _policies(analysis, analysis.winner.rank)
    for test in analysis.validation:
        if test.metric == analysis.ranked_by and test.gaps:
            yield from _validation(test)


def _policies(analysis: FactorialAnalysis, winner: int) -> Iterator[Chart]:
    metric, interval = analysis.ranked_by, f"{level(analysis.alpha)} interval"
    shown = shown_policies(analysis, winner)
    rows = []
    for policy in shown:
        own = next(item for item in policy.predictions if item.metric == metric)
        value = 0.0 if policy.is_reference else own.estimate
        rows.append(_row(policy, winner, value, own.ci_low, own.ci_high))
    caption = (
        f"Each policy's predicted change against {analysis.control}, with its {interval}. The "
        "winner is the best one that is viable: that does no clear harm, and pays back in time if "
        "it must. It yields to one that can ship while a margin or its payback is still open. "
        "Policies whose lines overlap may be equally good."
    )
    topic = f"Policies by predicted {metric}"
    yield Chart("The policies, ranked", caption, intervals(rows, change_in(metric)), topic)
    rows = []
    for policy in shown:
        if paid := policy.payback:
            high = inf if paid.high is None else paid.high
            rows.append(_row(policy, winner, paid.days, paid.low, high, payback_text(paid)))
    if rows:
        caption = (
            f"The days until a policy's extra margin has paid for its extra cost, with a {interval}"
            ". An arrow to the right means that it may never do so."
        )
        yield Chart("Payback", caption, intervals(rows, "Days to pay back", sign=""), topic)


def _row(
    policy: RankedPolicy,
    winner: int,
    value: float | None,
    low: float | None,
    high: float | None,
    remark: str = "",
) -> Row:
    label, wins = f"{policy.rank}. {', '.join(policy.levels.values())}", policy.rank == winner
    words = [remark, "winner" * wins, "baseline" * policy.is_reference]
    words.append("not viable" * (not policy.viable))
    tone: Tone = "good" if wins else "plain" if policy.viable else "bad"
    return Row(label, value, low, high, ", ".join(filter(None, words)), tone)


def _validation(test: Validation) -> Iterator[Chart]:
    topic = f"Held-out differences in {test.metric}"
    frame = Frame(f"Predicted difference in {test.metric}", "Observed difference")
    caption = (
        "Each mark compares an arm that the model never saw with one that it did. If the model is "
        "right, the marks lie along the dotted line. The bars reach two standard errors each way. "
        "Marks of one held-out arm share its luck, so they tend to miss together."
    )
    draw = points(_series(test.gaps), frame, diagonal="as predicted")
    yield Chart("Predicted against observed", caption, draw, topic)
    if test.group_gaps:
        caption = (
            f"The same comparisons within {test.groups} groups of users. Groups are small, so the "
            "marks scatter more; they should still rise along the dotted line."
        )
        draw = points(_series(test.group_gaps), frame, diagonal="as predicted")
        yield Chart("Predicted against observed, by group", caption, draw, topic)


def _series(gaps: Sequence[Gap]) -> list[Series]:
    def ends(own: Sequence[Gap], errors: int) -> list[float | None]:
        return [gap.observed + errors * gap.std_error if gap.std_error else None for gap in own]

    return [
        Series(
            f"{arm} (held out)",
            [gap.predicted for gap in own],
            [gap.observed for gap in own],
            ends(own, -2),
            ends(own, 2),
            is_joined=False,
        )
        for arm in dict.fromkeys(gap.arm for gap in gaps)
        for own in [[gap for gap in gaps if gap.arm == arm]]
    ]
