"""A forecast in the terminal."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from itertools import groupby

from rich.text import Text

from armwise.render.charts.lines import Frame, Series, lines
from armwise.render.charts.rows import Row, intervals
from armwise.render.document import Chart, Page, Verdict
from armwise.render.terminal import Parts, figures_table, footnotes, indented, remarks, text
from armwise.render.transcript import page_of
from armwise.results import figures
from armwise.results.effect_charts import change_in, per_metric
from armwise.results.figures import amount, level
from armwise.results.forecast import Forecast, ProjectedEffect, Projection, SeriesForecast
from armwise.text import counted, joined

_WEEK, _MOST_ROWS, _MOST_ANOMALIES = 7, 14, 5
_POOR_COVERAGE = 0.1  # below the level


def parts(outlook: Forecast) -> Parts:
    level = figures.level(outlook.alpha)
    scope = f"the next {counted(outlook.days, 'day')}" if outlook.series else "a projection"
    yield text(f"{outlook.name}: {scope} ({outlook.timezone})", "bold")
    for series in outlook.series:
        yield Text()
        yield Text.assemble(text(series.name, "bold"), f" ({series.meaning})")
        if series.forecast:
            yield from _series(series, level)
        yield from remarks(_remarks(series, outlook.alpha))
    if outlook.projection:
        yield from _projection(outlook.projection, level)
    notes = list(outlook.notes)
    if any(series.forecast for series in outlook.series):
        notes.append(
            "Error is the mean absolute error on days that a model had not seen; coverage is the "
            f"share of them inside its {level} interval. The combined forecast, the median of the "
            "others, is chosen unless one is clearly better."
        )
    if outlook.series and outlook.days > _MOST_ROWS:
        notes.append("--json lists every day.")
    yield from footnotes(notes)


def precision_of(series: SeriesForecast) -> float:
    days = series.forecast
    precision = max(day.high - day.low for day in days[:_WEEK]) / 10
    if series.kind != "traffic":
        return precision
    return max(precision, 10 if max(day.value for day in days) > 20 else 1)


def _series(series: SeriesForecast, level: str) -> Parts:
    days, precision = series.forecast, precision_of(series)
    if len(days) > _MOST_ROWS:
        # The first week, then the same weekday as the last day at even steps.
        step = _WEEK * max((len(days) - _WEEK) // (_WEEK * 4), 1)
        days = (*days[:_WEEK], *days[: _WEEK - 1 : -step][::-1])
    rows = [
        [
            f"{date.fromisoformat(day.date):%a} {day.date}",
            *(amount(value, precision) for value in (day.value, day.low, day.high)),
        ]
        for day in days
    ]
    yield figures_table(["Day", "Forecast", f"{level} low", f"{level} high"], rows)
    yield Text()
    scores = [
        [
            item.model + (" (chosen)" if item.model == series.model else ""),
            "-" if item.error is None else amount(item.error, precision / 3),
            "-" if item.relative_error is None else f"{item.relative_error:.2f}x",
            "-" if item.coverage is None else f"{item.coverage:.0%}",
        ]
        for item in series.candidates
    ]
    title = f"Back-test on {counted(series.tested_days, 'day')}"
    yield figures_table([title, "Error", "Of naive", "Coverage"], scores)


def _remarks(series: SeriesForecast, alpha: float) -> Iterator[str]:
    if odd := [day.date for day in series.past if day.status == "anomalous"]:
        earlier = len(odd) - _MOST_ANOMALIES
        named = [*([f"{earlier} earlier"] if earlier > 0 else []), *odd[-_MOST_ANOMALIES:]]
        yield f"Anomalous days, not carried forward: {joined(named)}."
    untested = [item for item in series.candidates if item.error is None]
    for note, items in groupby(untested, key=lambda item: item.note):
        yield f"{joined(item.model for item in items)}: {note}"
    for item in series.candidates:
        if item.model == series.model and (item.coverage or 0) < 1 - alpha - _POOR_COVERAGE:
            yield "Its intervals missed too often in the back-test; the misses have widened these."
    if series.note:
        yield series.note


def _projection(projection: Projection, level: str) -> Parts:
    end = projection.end or counted(projection.projected_units, "unit")
    yield Text()
    yield text(f"Projection to the planned end, {end} ({projection.planned_by})", "bold")
    yield indented(text(projection.caution))
    yield Text()
    arms = [[arm.arm, f"{arm.units_now:,}", f"{arm.projected_units:,}"] for arm in projection.arms]
    yield figures_table(["Arm", "Units now", "Projected"], arms)
    if (closed := projection.projected_closed_units) is not None:
        yield indented(text(f"By then the windows of {counted(closed, 'unit')} will have closed."))
    titles = ["Projected\ncontrol", "Projected\narm", f"Projected\n{level} interval"]
    titles += ["Chance\nbetter", "Chance\nworse"]
    for metric, group in groupby(projection.projected_effects, key=lambda effect: effect.metric):
        effects = list(group)
        yield Text()
        yield Text.assemble("  ", text(metric, "bold"), f" ({effects[0].role})")
        yield figures_table(["Arm", *titles], [_row(effect) for effect in effects])
        yield from remarks(_range(effect) for effect in effects)
    yield Text()
    chance = _chance(projection.chance_of_clear_answer)
    yield indented(text(f"Chance that the test ends with a clear answer: {chance}", "bold"))
    yield from remarks(projection.notes)


def _row(effect: ProjectedEffect) -> list[str]:
    low, high = effect.projected_ci_low, effect.projected_ci_high
    if low is None or high is None:
        return [effect.arm, *"-----"]
    half = (high - low) / 2
    values = (effect.projected_control_value, effect.projected_arm_value)
    return [
        effect.arm,
        *("-" if value is None else amount(value, half) for value in values),
        f"{amount(low, half, '+')} to {amount(high, half, '+')}",
        _chance(effect.chance_better or 0.0),
        _chance(effect.chance_worse or 0.0),
    ]


def _range(effect: ProjectedEffect) -> str:
    low, high = effect.estimate_range_low, effect.estimate_range_high
    if low is None or high is None:
        return f"{effect.arm}: {effect.note}"
    ends = [amount(value, (high - low) / 2, "+") for value in (low, high)]
    return f"{effect.arm}: the interval's middle may land anywhere from {ends[0]} to {ends[1]}."


def _chance(share: float) -> str:
    return "<1%" if share < 0.01 else ">99%" if share > 0.99 else f"{share:.0%}"


_MOST_PAST_DAYS = 112
_METHOD = "Several models were tried on past days that they had not seen, and one was chosen."


def page(outlook: Forecast, parts: Parts) -> Page:
    forecast = [series for series in outlook.series if series.forecast]
    charts = list(per_metric(forecast, lambda series: _series_chart(series, outlook.alpha)))
    if outlook.projection:
        charts += _projection_charts(outlook.projection, outlook.alpha)
    method = [_METHOD] if forecast else ["The test so far is carried forward to its planned end."]
    found = page_of(parts, _verdict(outlook, forecast), charts, method)
    if not outlook.projection:
        return found
    # The projection, which the verdict is about, follows a section for each series.
    series, (opening, *metrics) = (
        found.sections[: len(outlook.series)],
        found.sections[len(outlook.series) :],
    )
    metrics = [replace(section, title=f"Projected {section.title}") for section in metrics]
    return replace(found, sections=[opening, *metrics, *series])


def _verdict(outlook: Forecast, forecast: list[SeriesForecast]) -> Verdict:
    if outlook.projection:
        return Verdict("Projection", outlook.projection.caution, "caution")
    if not forecast:
        return Verdict("Forecast", "Nothing could be forecast; the reasons are below.", "caution")
    series, values = forecast[0], [day.value for day in forecast[0].forecast]
    precision = precision_of(series)
    span = " to ".join(dict.fromkeys(amount(end(values), precision) for end in (min, max)))
    return Verdict(
        "Forecast",
        f"Over the next {counted(len(values), 'day')}, the forecast of {series.name} is {span} "
        f"({series.meaning}).",
    )


def _series_chart(series: SeriesForecast, alpha: float) -> Iterator[Chart]:
    past, coming = series.past[-_MOST_PAST_DAYS:], series.forecast
    drawn = [
        Series("past", [date.fromisoformat(day.date) for day in past], [day.value for day in past]),
        Series(
            "forecast",
            [date.fromisoformat(day.date) for day in coming],
            [day.value for day in coming],
            [day.low for day in coming],
            [day.high for day in coming],
        ),
    ]
    if odd := [day for day in past if day.status == "anomalous"]:
        days = [date.fromisoformat(day.date) for day in odd]
        drawn.append(Series("anomalous", days, [day.value for day in odd], is_joined=False))
    caption = (
        "The solid line is the recent past, and the dashed line the forecast. About "
        f"{level(alpha)} of the coming days should fall within the band."
    )
    draw = lines(drawn, Frame("Day", f"{series.name} each day"))
    yield Chart(f"Forecast of {series.name}", caption, draw, series.name, is_wide=True)


def _projection_charts(projection: Projection, alpha: float) -> Iterator[Chart]:
    def charts(metric: str) -> Iterator[Chart]:
        rows = []
        for own in projection.projected_effects:
            if own.metric == metric and (middle := own.projected_estimate) is not None:
                ends = own.projected_ci_low, own.projected_ci_high
                rows.append(Row(f"{own.arm}: projected {level(alpha)} interval", middle, *ends))
                ends = own.estimate_range_low, own.estimate_range_high
                rows.append(Row(f"{own.arm}: where its middle may land", middle, *ends))
        caption = (
            "A projection, not a result. The first line is the interval at the planned end if the "
            "estimate holds. The second shows how far the estimate may still move."
        )
        if rows:
            draw = intervals(rows, change_in(metric))
            yield Chart(
                f"Where {metric} is heading", caption, draw, "Projection to the planned end…"
            )

    metrics = dict.fromkeys(effect.metric for effect in projection.projected_effects)
    return per_metric(list(metrics), charts)
