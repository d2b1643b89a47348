"""The page of a forecast."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date

from armwise.pages.charts.lines import Frame, Series, lines
from armwise.pages.charts.rows import Row, intervals
from armwise.pages.content import Chart, Page, Verdict
from armwise.pages.transcript import page_of
from armwise.pages.wording import change_in, per_metric
from armwise.report.forecast import precision_of
from armwise.report.terminal import Parts
from armwise.results.figures import amount, level
from armwise.results.forecast import Outlook, Projection, SeriesForecast
from armwise.text import counted

_MOST_PAST_DAYS = 112
_METHOD = "Several models were tried on past days that they had not seen, and one was chosen."


def page(outlook: Outlook, parts: Parts) -> Page:
    forecast = [series for series in outlook.series if series.forecast]
    charts = list(per_metric(forecast, lambda series: _series(series, outlook.alpha)))
    if outlook.projection:
        charts += _projection(outlook.projection, outlook.alpha)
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


def _verdict(outlook: Outlook, forecast: list[SeriesForecast]) -> Verdict:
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


def _series(series: SeriesForecast, alpha: float) -> Iterator[Chart]:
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


def _projection(projection: Projection, alpha: float) -> Iterator[Chart]:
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
