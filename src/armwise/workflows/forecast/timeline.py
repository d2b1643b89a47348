"""One calendar of daily values, from the history and the running experiment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np

from armwise.errors import ArmwiseError
from armwise.reduce.daily import Days, midnight, read_days
from armwise.reduce.event_outages import event_outages
from armwise.spec.inputs import Inputs
from armwise.stats.moments import Floats, Mask
from armwise.stats.series.anomalies import WEEK
from armwise.stats.series.weekly import weekly_outlook
from armwise.text import counted
from armwise.workflows.forecast.tables import ROWS, Key, Measure, Opened, measures_of

MISSING_DAYS = ("error", "skip", "zero")
_LONGEST_PAUSE = 4 * WEEK
_SAME_TRAFFIC = 1.25  # the ratio within which a test is taken to have its history's traffic


@dataclass(frozen=True)
class Timeline:
    first: date
    measures: Mapping[Key, Measure]  # NaN on partial and missing days
    notes: tuple[str, ...]

    @property
    def known(self) -> Mask:
        return ~np.isnan(self.measures[ROWS].values)

    def date_of(self, index: int) -> date:
        return self.first + timedelta(days=int(index))


def read_timeline(
    inputs: Inputs, opened: Opened, key: str, missing_days: str
) -> tuple[Timeline, Days]:
    spec = inputs.spec
    assert opened.instants is not None
    days = read_days(opened.rows.table, opened.instants, spec.data.zone)
    if len(days.rows) == 1 and not opened.instants.dates_only:
        # No other day can show whether this one is whole.
        days = replace(days, partial=np.ones(1, dtype=bool))
    stated = days.among(spec.planning.outages)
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
    measures = {
        name: item if item.obstacle else replace(item, values=days.known(item.values))
        for name, item in measures_of(spec, opened, opened.instants, days).items()
    }
    for name, spoiled, note in _event_outages(inputs, days, missing_days):
        if not (item := measures["metric", name]).obstacle:
            measures["metric", name] = replace(item, values=np.where(spoiled, np.nan, item.values))
        notes.append(note)
    return Timeline(days.first, measures, (*opened.notes, *notes)), days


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
    """Each metric that one reaches, the days of exposure that it spoils, and a note."""
    outages = event_outages(inputs)
    edges = np.array([midnight(days.date_of(day), days.zone) for day in range(len(days.rows) + 1)])
    for name, metric in inputs.spec.metrics.items():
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


def continued_by(history: Timeline, source: Timeline) -> Timeline:
    """The history up to the day on which the source starts, and the source from then on."""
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

    measures = dict(source.measures)
    for key, later in source.measures.items():
        if later.obstacle:
            continue
        earlier = history.measures[key]
        past = before(earlier.values)
        ratio = _traffic_ratio(past, later.values) if later.counts and earlier.counts else 1.0
        if ratio != 1:
            notes.append(
                f"The test has {ratio:.2f} times the {key[1]} that data.history foretells, so "
                "the history is scaled by that."
            )
        measures[key] = Measure(
            max(earlier.meaning, later.meaning, key=len),
            np.concatenate([ratio * past, later.values]),
            earlier.counts and later.counts,
            min(earlier.low, later.low),
            max(earlier.high, later.high),
        )
    return Timeline(history.first, measures, tuple(notes))


def _traffic_ratio(past: Floats, later: Floats) -> float:
    """A test often gets only a part of the traffic."""
    known = np.flatnonzero(~np.isnan(later))[:WEEK]
    if (~np.isnan(past)).sum() < WEEK or not len(known):
        return 1.0
    seen, foretold = later[known].sum(), weekly_outlook(past, len(later)).value[known].sum()
    if not (seen and foretold) or 1 / _SAME_TRAFFIC < seen / foretold < _SAME_TRAFFIC:
        return 1.0
    return float(seen / foretold)
