"""The planned end of a running test, and how much more it will have seen by then."""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from armwise.data.clock import DAY, local
from armwise.data.daily import midnight
from armwise.errors import ArmwiseError
from armwise.forecasting.measures import ROWS, UNITS, Key
from armwise.forecasting.pace import Pace
from armwise.forecasting.timeline import Timeline
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK
from armwise.stats.series.newcomers import coming_newcomers
from armwise.stats.series.weekly import weekly_outlook

LONGEST = 366  # days ahead
_FEWEST_DAYS = 3  # that show how fast newcomers thin out


class NoProjectionError(Exception):
    """The message says why, and what would give one."""


@dataclass(frozen=True)
class Growth:
    planned_by: str
    end: date | None
    units: float  # at the end, over those now
    rows: float  # likewise
    notes: tuple[str, ...] = ()
    days: float | None = None  # that a switchback will have run


def planned_by(spec: ExperimentSpec, until: date | None) -> str | None:
    settings = {
        "--until": until,
        "switchback.days": spec.switchback.days,
        "analysis.planned_units": spec.analysis.planned_units,
    }
    return next((key for key, value in settings.items() if value), None)


def growth_of(
    spec: ExperimentSpec,
    until: date | None,
    units: int,
    pace: Pace | None,
    timeline: Timeline | None,
) -> Growth:
    key, wanted = str(planned_by(spec, until)), (spec.analysis.planned_units or 0) / units
    if pace is None or timeline is None:
        growth = Growth(key, None, wanted, wanted)
    elif until and not 0 <= (until - pace.days.last).days <= LONGEST:
        raise ArmwiseError(
            f"--until is {until}, but the rows of data.source end on {pace.days.last}. "
            "Give the test's last day, from that day to a year after it."
        )
    elif spec.design == "switchback":
        growth = _of_windows(spec, key, until, wanted, pace)
    else:
        growth = _of_traffic(key, until, wanted, pace, timeline)
    if growth.rows <= 1 + 1e-3:
        raise NoProjectionError(f"the test has reached its end by {key}. Run armwise analyze.")
    return growth


def _of_windows(
    spec: ExperimentSpec, key: str, until: date | None, wanted: float, pace: Pace
) -> Growth:
    days, settings = pace.days, spec.switchback
    opening = in_zone(settings.start, days.zone) if settings.start else None
    first = opening.date() if opening else days.first
    start = max(opening.timestamp() if opening else 0.0, midnight(days.first, days.zone))
    now = pace.span[1] if days.partial[-1] else midnight(days.date_of(len(days.rows)), days.zone)
    if until:
        end = midnight(until + timedelta(days=1), days.zone)
    elif settings.days and opening:
        end = (opening + timedelta(days=settings.days)).timestamp()
    elif settings.days:
        end = midnight(first + timedelta(days=settings.days), days.zone)
    else:
        end = start + wanted * (now - start)
    # An outage gave no units, although its time has passed.
    lost = DAY * days.missing[max((first - days.first).days, 0) :].sum()
    more = (end - start - lost) / (now - start - lost)
    if end - now > LONGEST * DAY:
        raise NoProjectionError(f"{key} lies over a year ahead. Lower it, or pass --until.")
    return Growth(key, local(end - 1, days.zone).date(), more, more, days=(end - start) / DAY)


def _of_traffic(
    key: str, until: date | None, wanted: float, pace: Pace, timeline: Timeline
) -> Growth:
    days, units = pace.days, pace.newcomers.sum()
    if timeline.known.sum() < 1 or (pace.repeats and days.whole.sum() < _FEWEST_DAYS):
        raise NoProjectionError(
            f"the test has too few whole days to tell its pace. Try again after {_FEWEST_DAYS}."
        )
    # Each array starts with the last day in the table, which may have a part still to come.
    rows = _coming(timeline, ROWS, days.last)
    rows[0] = max(rows[0] - days.rows[-1], 0) * days.partial[-1]
    newcomers = rows
    if pace.repeats:
        active = _coming(timeline, UNITS, days.last)
        active[0] = max(active[0] - pace.active[-1], 0) * days.partial[-1]
        newcomers = coming_newcomers(pace.active, pace.newcomers, active)
    more_rows, more_units = 1 + rows.cumsum() / days.rows.sum(), 1 + newcomers.cumsum() / units
    notes: tuple[str, ...] = ()
    if timeline.known.sum() < WEEK:
        notes = ("With under a week of days, traffic is taken to be the same on every weekday.",)
    if until:
        day = (until - days.last).days
        return Growth(key, until, float(more_units[day]), float(more_rows[day]), notes)
    if wanted > more_units[-1]:
        raise NoProjectionError(
            f"a year more brings only about {units * more_units[-1]:,.0f} units, short of {key}. "
            "Lower it, or pass --until."
        )
    end = days.last + timedelta(days=int(np.searchsorted(more_units, wanted)))
    rows_then = np.interp(wanted, np.append(1, more_units), np.append(1, more_rows))
    return Growth(key, end, wanted, float(rows_then) if wanted > 1 else wanted, notes)


def _coming(timeline: Timeline, key: Key, start: date) -> Floats:
    """The usual traffic of each day from `start` on."""
    past = timeline.measures[key].values[: (start - timeline.first).days + 1]
    if (~np.isnan(past)).sum() < WEEK:
        return np.full(LONGEST + 1, np.nanmean(past))
    coming = weekly_outlook(past, LONGEST).value
    return np.append(coming[WEEK - 1], coming)
