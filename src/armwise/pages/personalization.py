"""The page of a learned policy."""

from collections.abc import Iterator

from armwise.pages.charts.rows import Row, bars, intervals
from armwise.pages.content import Chart, Page
from armwise.pages.transcript import page_of
from armwise.pages.wording import TONES, change_in, per_metric, verdict_of
from armwise.report.personalization import rule_heading
from armwise.report.terminal import Parts
from armwise.results.figures import level
from armwise.results.personalization import Personalized

_MOST_POLICIES = 12
_RULES = (
    "A rule says who gets which policy. baseline gives everyone the present one, best_single gives "
    "everyone the best one, and personalized chooses for each unit."
)
_COLUMNS = (
    "ERUPT and Predicted are cross-checks of a rule's value: from the units that happened to get "
    "the rule's choice, and from the model alone. The rows under Roughly are a summary of the "
    "rule, and Agreement is how often the rule makes the same choice."
)


def page(result: Personalized, parts: Parts) -> Page:
    metrics = list(dict.fromkeys([result.metric, *(value.metric for value in result.values)]))
    charts = [*per_metric(metrics, lambda metric: _metric(result, metric)), _shares(result)]
    verdict = verdict_of(result.decision, result.verdict)
    return page_of(parts, verdict, charts, [_RULES, _COLUMNS], result.checks)


def _metric(result: Personalized, metric: str) -> Iterator[Chart]:
    interval = f"{level(result.alpha)} interval"
    values = [
        Row(own.rule, own.value, own.ci_low, own.ci_high, "no result" * (own.value is None))
        for own in result.values
        if own.metric == metric and own.headline
    ]
    if all(row.value is None for row in values):
        return
    if metric == result.metric:
        caption = f"{_RULES} Each line is a {interval}; to compare rules, use the next chart."
        draw = intervals(values, f"{metric}, in its own units", zero=False, sign="")
        yield Chart(f"{metric} under each rule", caption, draw, metric)
    gains = [
        Row(
            f"{own.rule} against {own.against}",
            own.estimate,
            own.ci_low,
            own.ci_high,
            "same" if own.finding == "constant" else own.finding.replace("_", " "),
            TONES[own.finding],
        )
        for own in result.gains
        if own.metric == metric
    ]
    caption = (
        f"The change from one rule to another, with its {interval}. Where the line crosses the "
        "upright line at zero, the change may be nothing."
    )
    yield Chart(
        f"{metric}, rule against rule", caption, intervals(gains, change_in(metric)), metric
    )


def _shares(result: Personalized) -> Chart:
    ranked = sorted((own for own in result.policies if own.share), key=lambda own: -own.share)
    rows = [Row(own.policy, own.share, text=f"{own.share:.1%}", tone="good") for own in ranked]
    if rest := ranked[_MOST_POLICIES:]:
        share = sum(own.share for own in rest)
        rows[_MOST_POLICIES:] = [Row(f"{len(rest):,} more", share, text=f"{share:.1%}")]
    return Chart(
        "Who gets what",
        "The share of units to which the learned rule gives each policy.",
        bars(rows, "Share of units", share=True),
        rule_heading(result),
    )
