"""A calendar of daily traffic and metrics, read from the history and the running test."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import Literal

import numpy as np
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.io.clock import Instants
from armwise.metrics import Metric
from armwise.reduce.daily import Days, midnight, read_days, totals_by_day, values_by_day
from armwise.reduce.event_outages import event_outages
from armwise.reduce.rows import Rows
from armwise.reduce.units import Outcome, Units
from armwise.spec.inputs import Inputs
from armwise.sql.expressions import (
    all_of,
    call,
    count_distinct,
    count_rows,
    count_where,
    is_known,
    when,
)
from armwise.sql.table import Table
from armwise.stats.moments import Floats, Mask
from armwise.stats.series.anomalies import WEEK
from armwise.stats.series.weekly import weekly_outlook
from armwise.text import counted

MISSING_DAYS = ("error", "skip", "zero")
_LONGEST_PAUSE = 4 * WEEK
_SAME_TRAFFIC = 1.25  # the ratio within which a test is taken to have its history's traffic

SeriesKey = tuple[Literal["traffic", "metric"], str]
ROWS: SeriesKey = ("traffic", "rows")
UNITS: SeriesKey = ("traffic", "units")


@dataclass(frozen=True)
class DatedRows:
    """An open history or running test, as rows with their times."""

    rows: Rows
    instants: Instants | None
    single: Units  # each row by itself, for the metrics that are read by the day of the row
    units: Units
    notes: tuple[str, ...]  # on how the rows were chosen
    daily_totals: bool = False  # whether a sum or a count is the day's, and not per unit
    triggered: Units | None = None  # those of `units` that an analysis with a trigger counts


def follows_units(metric: Metric) -> bool:
    """Whether the metric has a value only for a unit as a whole."""
    return bool(not metric.reads_own_rows or metric.cap or metric.predictors)


@dataclass(frozen=True)
class DailySeries:
    """One figure on each day."""

    meaning: str
    values: Floats = field(default_factory=lambda: np.empty(0))  # NaN on a day without a value
    counts: bool = False  # whether it grows with traffic, and is never negative
    low: float = -np.inf
    high: float = np.inf
    obstacle: str | None = None  # why it has no daily values


@dataclass(frozen=True)
class DailyTimeline:
    """Every daily series, on one calendar."""

    first: date
    series: Mapping[SeriesKey, DailySeries]  # NaN on partial and missing days
    notes: tuple[str, ...]

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.series[ROWS].values)

    def date_of(self, index: int) -> date:
        return self.first + timedelta(days=int(index))


def read_timeline(
    inputs: Inputs, dated: DatedRows, key: str, missing_days: str
) -> tuple[DailyTimeline, Days]:
    """Reduce the table named `key` to daily series, without its partial days and outages."""
    spec = inputs.spec
    assert dated.instants is not None
    days = read_days(dated.rows.table, dated.instants, spec.data.zone)
    if len(days.rows) == 1 and not dated.instants.dates_only:
        # No other day can show whether this one is whole.
        days = replace(days, partial=np.ones(1, dtype=bool))
    stated = days.in_outages(spec.planning)
    unexplained = days.missing & ~stated
    if unexplained.any() and missing_days == "error":
        raise _unexplained(key, days, unexplained)
    days = replace(days, missing=stated | (unexplained & (missing_days == "skip")))
    notes = [
        f"Left out of {key} as {why}: {days.named(chosen)}."
        for why, chosen in (("only part of a day", days.partial), ("an outage", days.missing))
        if chosen.any()
    ]
    if days.strays:
        notes.append(f"Left out of {key}: {counted(days.strays, 'row')} dated far from the rest.")
    series = {
        name: item if item.obstacle else replace(item, values=days.known(item.values))
        for name, item in _daily_series(spec.metrics, dated, dated.instants, days).items()
    }
    outages = _event_outages(inputs, days, missing_days) if dated.units.exposed else ()
    for name, spoiled, note in outages:
        if not (item := series["metric", name]).obstacle:
            series["metric", name] = replace(item, values=np.where(spoiled, np.nan, item.values))
        notes.append(note)
    return DailyTimeline(days.first, series, (*dated.notes, *notes)), days


def _unexplained(key: str, days: Days, chosen: Mask) -> ArmwiseError:
    return ArmwiseError(
        f"{key} has no rows on {counted(chosen.sum(), 'day')} that should have some: "
        f"{days.named(chosen)}. An outage is not zero traffic. Pass --missing-days skip "
        "to leave those days out, or --missing-days zero if there was truly no traffic "
        '(in Python, missing_days="skip").'
    )


def _event_outages(
    inputs: Inputs, days: Days, missing_days: str
) -> Iterator[tuple[str, Mask, str]]:
    """Yield each metric that an outage of events reaches, the days that it spoils, and a note."""
    outages = event_outages(inputs)
    edges = np.array([midnight(days.date_of(day), days.zone) for day in range(len(days.rows) + 1)])
    metrics = inputs.spec.metrics
    for name, metric in ((title, own) for title in metrics for own in metrics[title].sources):
        if (outage := outages.get(metric.events or "")) is None:
            continue
        lost, title = outage.reaching(metric, days), f"events.{metric.events}"
        if missing_days == "error" and (unlisted := lost & ~outage.listed).any():
            raise _unexplained(title, outage.days, unlisted)
        if (lost := lost & (outage.listed | (missing_days == "skip"))).any():
            spans = outage.spoiled(metric, lost)
            spoiled = np.any([(edges[1:] > start) & (edges[:-1] < end) for start, end in spans], 0)
            note = f"whose windows hold the outage of {title}, {outage.days.named(lost)}"
            yield name, np.asarray(spoiled), f"Left out of the forecast of {name}: days {note}."


def continued_by(history: DailyTimeline, source: DailyTimeline) -> DailyTimeline:
    """Join the history, up to the day on which the source starts, to the source."""
    start = (source.first - history.first).days
    if not history.known[: max(start, 0)].any():
        note = "data.history has no whole day before data.source, so it is not used."
        return replace(source, notes=(*source.notes, note))
    notes = [*history.notes, *source.notes]
    if (pause := start - len(history.known)) > 0:
        notes.append(f"Neither table has the {counted(pause, 'day')} before {source.first}.")
    if pause > _LONGEST_PAUSE and source.known.sum() >= 3 * WEEK:
        note = f"data.history ends {pause} days before data.source, so it is not used."
        return replace(source, notes=(*source.notes, note))

    def before(values: Floats) -> Floats:
        return np.pad(values[:start], (0, max(pause, 0)), constant_values=np.nan)

    series = dict(source.series)
    for key, later in source.series.items():
        if later.obstacle:
            continue
        earlier = history.series[key]
        past = before(earlier.values)
        ratio = _traffic_ratio(past, later.values) if later.counts and earlier.counts else 1.0
        if ratio != 1:
            notes.append(
                f"The test has {ratio:.2f} times the {key[1]} that data.history foretells, so "
                "the history is scaled by that."
            )
        series[key] = DailySeries(
            max(earlier.meaning, later.meaning, key=len),
            np.concatenate([ratio * past, later.values]),
            earlier.counts and later.counts,
            min(earlier.low, later.low),
            max(earlier.high, later.high),
        )
    return DailyTimeline(history.first, series, tuple(notes))


def _traffic_ratio(past: Floats, later: Floats) -> float:
    """The test's traffic over what its history predicts; 1 if they are close."""
    known = np.flatnonzero(~np.isnan(later))[:WEEK]
    if (~np.isnan(past)).sum() < WEEK or not len(known):
        return 1.0
    seen, foretold = later[known].sum(), weekly_outlook(past, len(later)).value[known].sum()
    if not (seen and foretold) or 1 / _SAME_TRAFFIC < seen / foretold < _SAME_TRAFFIC:
        return 1.0
    return float(seen / foretold)


def _daily_series(
    metrics: Mapping[str, Metric], dated: DatedRows, instants: Instants, days: Days
) -> dict[SeriesKey, DailySeries]:
    rows, found = dated.rows, {ROWS: DailySeries("rows on that day", days.rows, True, 0.0)}
    if rows.id is not None:
        (active,) = totals_by_day(rows.table, instants, days, [count_distinct(rows.id)])
        found[UNITS] = DailySeries("different units with a row on that day", active, True, 0.0)
    for name, metric in metrics.items():
        if metric.needs_rows:
            daily = _quantile(name, metric, dated, instants, days)
        elif follows_units(metric) and dated.units.exposed:
            daily = _by_exposure_day(metric, dated.units.outcomes[name], dated, days)
        elif metric.events:
            obstacle = "Events that belong to no unit's exposure are not forecast by day."
            daily = DailySeries("its value over that day's events", obstacle=obstacle)
        else:
            daily = _by_row_day(metric, dated.single.outcomes[name], dated, instants, days)
        found["metric", name] = daily
    return found


def _by_row_day(
    metric: Metric, outcome: Outcome, dated: DatedRows, instants: Instants, days: Days
) -> DailySeries:
    table, unit, present = dated.single.table, dated.rows.id, outcome.presence_key
    low, high = _limits(table, outcome)
    total = call("SUM", when(present, outcome.numerator))
    is_total = metric.is_total
    if is_total and dated.daily_totals:
        (values,) = totals_by_day(table, instants, days, [total])
        return DailySeries("the total over that day's rows", values, low == 0, low)
    size, meaning = call("SUM", when(present, outcome.bottom)), "its value over that day's rows"
    if is_total and unit is not None and dated.rows.repeats:
        size, high = count_distinct(when(present, unit)), np.inf
        meaning = "that day's total, per unit with a row on that day"
    values = _ratio(*totals_by_day(table, instants, days, [total, size]))
    return DailySeries(meaning, values, False, low, high)


def _by_exposure_day(metric: Metric, outcome: Outcome, dated: DatedRows, days: Days) -> DailySeries:
    table, exposed = dated.units.table, dated.units.exposed
    present = all_of([outcome.presence_key, is_known(dated.units.arm)])
    assert exposed is not None
    totals = [call("SUM", when(present, part)) for part in (outcome.numerator, outcome.bottom)]
    total, size, counted, units = totals_by_day(
        table, exposed, days, [*totals, count_where(present), count_rows()]
    )
    values = _ratio(total, size)
    # On the day at which windows stop being complete, only the early units have a value.
    if len(valued := np.flatnonzero(counted)) > 1:
        usual = counted[valued[:-1]].sum() / units[valued[:-1]].sum()
        if counted[valued[-1]] < 0.8 * usual * units[valued[-1]]:
            values[valued[-1]] = np.nan
    meaning = "its value for the units first exposed on that day"
    if metric.is_open_ended or (dated.rows.repeats and not metric.wait):
        meaning += ", so far: later ones have had less time"
    return DailySeries(meaning, values, False, *_limits(table, outcome))


def _quantile(
    name: str, metric: Metric, dated: DatedRows, instants: Instants, days: Days
) -> DailySeries:
    meaning = "its value over that day's rows"
    if metric.quantile_level is None or name not in dated.single.row_values:
        obstacle = "Quantiles of events or of capped values, and own statistics, are not forecast."
        return DailySeries(meaning, obstacle=obstacle)
    rows = dated.single.row_values[name]
    quantile = exp.WithinGroup(
        this=exp.PercentileCont(this=exp.Literal.number(metric.quantile_level)),
        expression=exp.Order(expressions=[exp.Ordered(this=rows.values[0].copy())]),
    )
    (values,) = values_by_day(rows.table, instants, days, [quantile])
    return DailySeries(meaning, values, False, *_limits(rows.table, Outcome(rows.values[0])))


def _ratio(total: Floats, size: Floats) -> Floats:
    return np.asarray(total / np.where(size == 0, np.nan, size))


def _limits(table: Table, outcome: Outcome) -> tuple[float, float]:
    """The bounds of a metric: zero if it is never negative, and one as well for a rate."""
    top, bottom = outcome.numerator, outcome.bottom
    faults = [top < 0, bottom < 0, exp.paren(top) > exp.paren(bottom)]
    *negative, excess = table.summarize(
        [count_where(all_of([outcome.presence_key, fault])) for fault in faults]
    )
    return (-np.inf, np.inf) if any(negative) else (0.0, np.inf if excess else 1.0)
