"""The charts of an analysis' effects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from math import inf
from statistics import median_low

from armwise.render.charts import (
    Frame,
    Histograms,
    Intervals,
    Lines,
    Row,
    Series,
)
from armwise.render.document import (
    Chart,
)
from armwise.results import figures
from armwise.results.analysis import Effect, ResampledEffect, Result
from armwise.results.figures import level
from armwise.results.report_parts import (
    TONES,
    change_in,
    effect_cells,
    finding_text,
)

_ROLES = ("primary", "guardrail", "secondary")
_MOST_IN_OVERVIEW, _ROWS_ON_A_SHEET = 300, 15

_BY_EXPOSURE = (
    "This is not the effect over time, and a slope does not show that it fades or grows. Each "
    "point takes the units first exposed up to that day, with all that they have done since. "
    "Earlier units have had longer, so the line of a total can fall while the effect is steady."
)


def effect_row(label: str, effect: Effect) -> Row:
    change, interval, *_ = effect_cells(effect, with_lift=False)
    finding = finding_text(effect)
    if effect.estimate is None:
        return Row(label, None, text=finding)
    text = f"{change}, no interval" if interval == "-" else f"{change}, {finding}"
    limit = None if effect.margin is None else -effect.direction * effect.margin
    return Row(
        label, effect.estimate, effect.ci_low, effect.ci_high, text, TONES[effect.finding], limit
    )


def importance(effect: Effect) -> tuple[int, bool]:
    return _ROLES.index(effect.role), effect.finding not in ("better", "worse")


def overview(analysis: Result) -> Iterator[Chart]:
    """Every metric on one scale."""
    effects = [one for one in analysis.effects if one.method == analysis.effects[0].method]
    if len({effect.metric for effect in effects}) < 2 or not any(map(figures.has_lift, effects)):
        return
    effects.sort(key=importance)
    rows = [_lift_row(effect, len(analysis.arms) > 2) for effect in effects[:_MOST_IN_OVERVIEW]]
    caption = (
        f"Each mark is the best estimate of the change against {analysis.control}. The line "
        f"through it is its {level(analysis.alpha)} interval: the changes that fit the data. Where "
        "that crosses the upright line at zero, the change may be nothing."
    )
    if any(e.finding == "unclear" and (e.p_value or 1) < analysis.alpha for e in effects):
        caption += " Among many lines some miss zero by chance, so go by the word beside each."
    if (cut := _within_reach(rows)) != rows:
        rows, caption = cut, f"{caption} An arrow is a line that runs on beyond the chart."
    if len(rows) < len(effects):
        caption += f" These are the first {len(rows)} of {len(effects):,}; the tables have all."
    axis = f"Change, in % of the value in {analysis.control}"
    for at in range(0, len(rows), _ROWS_ON_A_SHEET):
        draw = Intervals(rows, axis, share=True, part=(at, at + _ROWS_ON_A_SHEET))
        if at:
            yield Chart(f"Every metric's change, from row {at + 1}", "On the same scale.", draw)
        else:
            yield Chart("Every metric's change", caption, draw)


def _within_reach(rows: Sequence[Row]) -> list[Row]:
    """One very wide interval would shrink all the others to dots."""
    ends = [max(-row.low, row.high) for row in rows if row.low is not None and row.high is not None]
    reach = max(5 * median_low(ends or [0]), *(1.2 * abs(row.value or 0) for row in rows))
    return [
        replace(
            row,
            low=-inf if (row.low or 0) < -reach else row.low,
            high=inf if (row.high or 0) > reach else row.high,
        )
        for row in rows
    ]


def _lift_row(effect: Effect, names_arm: bool) -> Row:
    label = f"{effect.metric}, {effect.arm}" if names_arm else effect.metric
    label += " (lower is better)" * (effect.better == "lower")
    own = effect_row(label, effect)
    if effect.lift is None or not figures.has_lift(effect):
        return Row(label, None, text=own.text + " (no % to draw)" * (own.value is not None))
    text = f"{figures.lift(effect, effect.lift)}, {finding_text(effect)}"
    return Row(label, effect.lift, effect.lift_low, effect.lift_high, text, own.tone)


def effects_chart(
    rows: Sequence[Row], first: Effect, analysis: Result, title: str, against: str
) -> Chart:
    """One metric's effects, of which `first` is one."""
    caption = (
        f"The mark is the estimated change against {against}, and the line its "
        f"{level(analysis.alpha)} interval. The upright line is no change."
    )
    if first.margin is not None:
        caption += " The cross is the most harm allowed; the line must stay clear of it."
    if analysis.method == "all":
        title = f"The methods side by side, for {first.metric}"
        caption += " The verdict is the first method's. A shorter line is not always a truer one."
    return Chart(title, caption, Intervals(rows, change_in(first.metric)))


def paths(effects: Sequence[Effect], analysis: Result) -> Iterator[Chart]:
    effects = [e for e in effects if sum(point.estimate is not None for point in e.path) > 1]
    # More bands than this hide each other.
    for at in range(0, min(len(effects), 12), 3):
        own, metric = effects[at : at + 3], effects[0].metric
        series = [
            Series(
                effect.arm,
                [point.date for point in effect.path],
                [point.estimate for point in effect.path],
                [point.ci_low for point in effect.path],
                [point.ci_high for point in effect.path],
            )
            for effect in own
        ]
        time = "Day" if isinstance(own[0].path[0].date, date) else "Time step"
        title, meaning = f"{metric} over time", "The estimate from the data up to each date."
        if analysis.paths_by_exposure:
            time, title = "Units first exposed up to", f"{metric} as more units are included"
            meaning = _BY_EXPOSURE
        frame = Frame(
            time, f"Change in {metric}", y_sign="+", y_rule=(0, "no change"), view=_view(own)
        )
        caption = (
            f"{meaning} The band allows for looking again and again, so it is wider than that of "
            "a single look. Where it runs off the chart, there was too little data to say."
        )
        yield Chart(title, caption, Lines(series, frame))


def _view(effects: Sequence[Effect]) -> tuple[float, float]:
    """The first days' bands can be so wide that they would flatten the rest."""
    known = [point.estimate for effect in effects for point in effect.path]
    later = [point for effect in effects for point in effect.path[len(effect.path) // 4 :]]
    known += [end for point in later for end in (point.ci_low, point.ci_high)]
    values = [0.0, *(value for value in known if value is not None)]
    spare = (max(values) - min(values)) / 10 or 1
    return min(values) - spare, max(values) + spare


def bootstrap(effect: ResampledEffect) -> Chart:
    found = effect.distribution
    edges = [found.start + found.bin_width * at for at in range(len(found.counts) + 1)]
    shares = [count / found.resamples for count in found.counts]
    frame = Frame(change_in(effect.metric), "Share of resamples", y_share=True)
    frame = replace(frame, x_rule=(0, "no change"))
    caption = (
        f"The estimate in {found.resamples:,} redraws of the units. The less of the heap lies "
        "across the dotted line, the surer the change. Separate heaps mean that a few units, or "
        "a few repeated values, decide the result."
    )
    draw = Histograms([Series(effect.arm, edges, shares)], frame)
    return Chart(f"Bootstrap distribution of {effect.metric}", caption, draw)
