"""Forecasting each series of a timeline."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from armwise.forecasting.measures import ROWS, UNITS, Key
from armwise.forecasting.timeline import Timeline
from armwise.results.forecast import Candidate, ComingDay, PastDay, SeriesForecast
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.series.anomalies import find_anomalies
from armwise.stats.series.backtest import Choice, Series, choose
from armwise.stats.series.candidates import NAIVE
from armwise.stats.series.steps import Steps, find_steps
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.text import counted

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


def _candidates(choice: Choice) -> Iterator[Candidate]:
    naive = next(item.error for item in choice.standings if item.model == NAIVE)
    for item in choice.standings:
        relative = item.error / naive if naive and item.error is not None else None
        note = f"Left out, as {item.failure}." if item.failure else None
        if not (note or naive):
            note = "Seasonal naive has no error to compare with."
        yield Candidate(item.model, item.error, relative, item.coverage, note)


def _cautions(series: Series, choice: Choice, wait: int, days: int) -> Iterator[str]:
    if np.nanmin(series.values) == np.nanmax(series.values):
        yield "It had the same value on every day."
    if wait:
        yield f"The latest {counted(wait, 'day')} gave no value yet."
    if choice.furthest < wait + days:
        yield f"The back-test reaches only {counted(choice.furthest, 'day')} ahead."
