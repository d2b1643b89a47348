"""A forecast, from its tables to its record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime

import numpy as np

from armwise.errors import ArmwiseError
from armwise.results.forecast import CandidateModel, ComingDay, Forecast, PastDay, SeriesForecast
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_choice, required, whole_number
from armwise.stats.series.anomalies import Steps, find_anomalies, find_steps
from armwise.stats.series.backtest import Choice, Series, choose
from armwise.stats.series.candidates import NAIVE
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.text import counted, quoted
from armwise.workflows.forecast.growth import (
    LONGEST,
    NoProjectionError,
    Pace,
    planned_by,
    read_pace,
    return_pattern,
)
from armwise.workflows.forecast.projection import project
from armwise.workflows.forecast.tables import ROWS, UNITS, Key, has_arms, is_yet_to_come, open_table
from armwise.workflows.forecast.timeline import MISSING_DAYS, Timeline, continued_by, read_timeline

_MOST_PAST_DAYS = 182


def forecast_series(
    spec: ExperimentSpec, timeline: Timeline, days: int, progress: Callable[[float], None]
) -> tuple[SeriesForecast, ...]:
    done: dict[Key, SeriesForecast] = {}
    measures = timeline.measures
    for key, measure in measures.items():

        def report(share: float) -> None:
            progress((len(done) + share) / len(measures))

        if key == UNITS and np.array_equal(measure.values, measures[ROWS].values, equal_nan=True):
            done[key] = replace(done[ROWS], name=key[1], meaning=measure.meaning)
        else:
            done[key] = _forecast(spec, timeline, key, days, report)
    progress(1.0)
    return tuple(done.values())


def _forecast(
    spec: ExperimentSpec, timeline: Timeline, key: Key, days: int, progress: Callable[[float], None]
) -> SeriesForecast:
    measure = timeline.measures[key]
    blank = SeriesForecast(name=key[1], kind=key[0], meaning=measure.meaning, note=measure.obstacle)
    if measure.obstacle:
        return blank
    known = np.flatnonzero(~np.isnan(measure.values))
    if len(known) < FEWEST_DAYS:
        note = (
            f"It has a value on {counted(len(known), 'day')}, and a forecast needs {FEWEST_DAYS}."
        )
        return replace(blank, note=note)
    # Every series is forecast for the same days, even one whose latest values are not in yet.
    start, values = np.flatnonzero(timeline.known)[-1] + 1, measure.values[: known[-1] + 1]
    wait = int(start) - len(values)
    steps = find_steps(values) if measure.counts else Steps(np.ones(len(values)))
    series = Series(values * steps.scale, measure.counts, measure.low, measure.high)
    choice = choose(series, wait + days, spec.analysis.alpha, spec.seed, progress)
    coming = np.column_stack([choice.value, choice.low, choice.high])[wait:].tolist()
    is_anomalous = find_anomalies(series.values, measure.counts).is_anomalous
    stepped = [
        f"It stepped to {steps.ratio:.2f} times its level around {timeline.date_of(steps.day)}. "
        "The forecast keeps the new level, and the back-test has earlier days scaled to it."
    ] * bool(steps.day)
    return replace(
        blank,
        model=choice.model,
        forecast=tuple(
            ComingDay(str(timeline.date_of(start + day)), *figures)
            for day, figures in enumerate(coming)
        ),
        candidates=tuple(_candidates(choice)),
        rounds=choice.rounds,
        tested_days=choice.tested,
        tested_ahead=choice.furthest,
        past=tuple(
            PastDay(str(timeline.date_of(day)), None, "unknown")
            if np.isnan(values[day])
            else PastDay(
                str(timeline.date_of(day)),
                float(values[day]),
                "anomalous" if is_anomalous[day] else "ordinary",
            )
            for day in range(known[0], len(values))[-_MOST_PAST_DAYS:]
        ),
        note=" ".join([*stepped, *_cautions(series, choice, wait, days)]) or None,
    )


def _candidates(choice: Choice) -> Iterator[CandidateModel]:
    naive = next(item.error for item in choice.standings if item.model == NAIVE)
    for item in choice.standings:
        relative = item.error / naive if naive and item.error is not None else None
        note = f"Left out, as {item.failure}." if item.failure else None
        if not (note or naive):
            note = "Seasonal naive has no error to compare with."
        yield CandidateModel(item.model, item.error, relative, item.coverage, note)


def _cautions(series: Series, choice: Choice, wait: int, days: int) -> Iterator[str]:
    if np.nanmin(series.values) == np.nanmax(series.values):
        yield "It had the same value on every day."
    if wait:
        yield f"The latest {counted(wait, 'day')} gave no value yet."
    if choice.furthest < wait + days:
        yield f"The back-test reaches only {counted(choice.furthest, 'day')} ahead."


@dataclass(frozen=True)
class ForecastOptions:
    days: int
    until: date | str | None
    missing_days: str
    progress: Callable[[float], None]


def forecast(inputs: Inputs, options: ForecastOptions) -> Forecast:
    spec, until, notes = inputs.spec, _checked(options), list[str]()
    has_history, has_source = inputs.history.source is not None, inputs.source.source is not None
    if not (has_history or has_source):
        raise ArmwiseError(
            'data.history is missing. Under [data], set history = "table.csv", or pass a table to '
            "forecast()."
        )
    if has_history and has_source and is_yet_to_come(inputs.source):
        has_source = False
        notes.append(f"data.source, {quoted(inputs.source.source)}, does not exist yet.")
    is_running = has_source and has_arms(spec)
    if until and not is_running:
        raise ArmwiseError(
            f"--until is {until}, but no test is running. Set data.source to the test's rows and "
            "data.arm to their arm, or leave --until out."
        )
    can_project = is_running and planned_by(spec, until) is not None
    if until or not can_project:
        required(spec.data.time, "data.time")

    timeline, pace = _read(inputs, options.missing_days, has_history, has_source)
    if is_running and pace is None and (until or not can_project):
        raise ArmwiseError(
            f"Column {quoted(spec.data.time)} holds steps, not times. Set data.time to a column "
            "of times like 2026-03-31 14:05:00."
        )
    try:
        projection = project(inputs, until, pace, timeline) if is_running else None
    except NoProjectionError as error:
        projection = None
        notes.append(f"There is no projection: {error}")

    series: tuple[SeriesForecast, ...] = ()
    if not (shortfall := _shortfall(timeline)) and timeline:
        series = forecast_series(spec, timeline, options.days, options.progress)
    elif projection is None:
        raise ArmwiseError(shortfall, *notes)
    return Forecast(
        name=spec.name,
        design=spec.design,
        days=options.days,
        alpha=spec.analysis.alpha,
        timezone=spec.data.timezone,
        series=series,
        projection=projection,
        notes=(*(timeline.notes if timeline else ()), *notes, *filter(None, [shortfall])),
    )


def _checked(options: ForecastOptions) -> date | None:
    """Refuse bad options, and return the planned last day."""
    whole_number("days", options.days, 1, LONGEST)
    until = options.until
    require_choice(str(options.missing_days), MISSING_DAYS, "a choice of --missing-days")
    if until is None or isinstance(until, date):
        return until.date() if isinstance(until, datetime) else until
    try:
        return date.fromisoformat(str(until))
    except ValueError:
        raise ArmwiseError(
            f"--until is {quoted(until)}, which is not a date. Write it like 2026-03-31."
        ) from None


def _read(
    inputs: Inputs, missing_days: str, has_history: bool, has_source: bool
) -> tuple[Timeline | None, Pace | None]:
    spec, timeline, pace, returns = inputs.spec, None, None, None
    if has_history and spec.data.time:
        with open_table(inputs, inputs.history) as opened:
            timeline, days = read_timeline(inputs, opened, "data.history", missing_days)
            returns = return_pattern(opened, days, 2 * LONGEST) if has_source else None
    if has_source and spec.data.time:
        with open_table(inputs, inputs.source) as opened:
            if opened.instants:
                running, days = read_timeline(inputs, opened, "data.source", missing_days)
                timeline = continued_by(timeline, running) if timeline else running
                pace = read_pace(spec, opened, opened.instants, days) if has_arms(spec) else None
    return timeline, pace and replace(pace, returns=returns)


def _shortfall(timeline: Timeline | None) -> str | None:
    if timeline is None:
        return "There is no daily forecast without times. Set data.time to a column of them."
    if (whole := int(timeline.known.sum())) >= FEWEST_DAYS:
        return None
    return (
        f"The history is too short to show a weekly pattern: it has {counted(whole, 'whole day')} "
        f"from {timeline.first} to {timeline.date_of(len(timeline.known) - 1)}, and a daily "
        f"forecast needs {FEWEST_DAYS}. Set data.history to a longer table; eight weeks are better."
    )
