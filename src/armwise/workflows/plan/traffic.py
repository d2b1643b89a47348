"""How many units a test of each length will meet."""

import math
from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from armwise.errors import ArmwiseError
from armwise.io.clock import Instants
from armwise.reduce.daily import Days, read_days, totals_by_day, visit_gaps
from armwise.reduce.rows import Rows
from armwise.spec.experiment import ExperimentSpec
from armwise.sql.expressions import count_distinct
from armwise.stats.durations import are_first_visits, continued, reach_of, unseen_shares
from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK, find_anomalies, find_steps
from armwise.stats.series.weekly import FEWEST_DAYS, weekly_outlook
from armwise.text import counted

YEAR = 365
LONGEST = 2 * YEAR  # days that a plan can be asked about
# The error in the growth of units, for each length of the history that it is carried on.
_GROWTH_ERROR, _MOST_BEYOND = 0.04, 6
_MOSTLY_LOST = 0.7  # of an average day; quiet weekdays have less to lose


@dataclass(frozen=True)
class Traffic:
    reach: Floats  # the different units in a test of 0, 1, 2... days
    error: Floats  # its standard error, as a share of it
    start: date | None
    notes: tuple[str, ...] = ()

    def units(self, days: float) -> float:
        return float(np.interp(days, np.arange(len(self.reach)), self.reach))


@dataclass(frozen=True)
class Calendar:
    """The history's days."""

    instants: Instants
    days: Days
    active: Floats  # the different units of each day; NaN on one that is not whole

    @property
    def span(self) -> slice:
        """Without a first or last day that the history covers only in part."""
        return slice(int(self.days.partial[0]), len(self.active) - int(self.days.partial[-1]))

    @property
    def whole_days(self) -> int:
        return int(np.isfinite(self.active).sum())

    @property
    def covered(self) -> Floats:
        """How much of an average day each day counts for: one, less what an outage took."""
        rows = np.where(np.isnan(self.active), np.nan, self.days.rows)
        usual = find_anomalies(rows).expected
        lost = np.where(np.isnan(rows), np.maximum(usual - self.days.rows, 0), 0)
        return np.asarray(1 - lost / usual.mean())

    @property
    def dates_out(self) -> list[date]:
        """Those on which an outage took most of the rows."""
        is_out = self.days.missing | (self.covered < _MOSTLY_LOST)
        return [self.days.date_of(day) for day in np.flatnonzero(is_out).tolist()]


def calendar_of(spec: ExperimentSpec, rows: Rows, instants: Instants) -> Calendar:
    days = read_days(rows.table, instants, spec.data.zone, rows.weight)
    active = days.rows
    if rows.id is not None and rows.repeats:
        (active,) = totals_by_day(rows.table, instants, days, [count_distinct(rows.id)])
    out = days.in_outages(spec.planning)
    return Calendar(instants, days, np.where(out, np.nan, days.known(active)))


def stated_traffic(spec: ExperimentSpec) -> Traffic | None:
    if spec.planning.units_per_day is None:
        return None
    reach = np.arange(LONGEST + 1) * spec.planning.units_per_day * spec.assignment.share
    start = spec.planning.start
    return Traffic(reach, np.zeros(len(reach)), start and start.date())


def require_usable(spec: ExperimentSpec, calendar: Calendar) -> None:
    days = calendar.days
    unexplained = days.missing & ~days.in_outages(spec.planning)
    if unexplained.any():
        raise ArmwiseError(
            f"The history has no rows on {days.named(unexplained)}, and an outage is not zero "
            "traffic. Restore those rows, or list each day under [planning], as in "
            f"outages = [{days.date_of(int(unexplained.argmax()))}]."
        )
    if calendar.whole_days < FEWEST_DAYS:
        raise ArmwiseError(
            f"The history has {counted(calendar.whole_days, 'whole day')}, too few to show a "
            f"weekly pattern. Give it {FEWEST_DAYS} or more, or set units_per_day under [planning]."
        )


def forecast_traffic(
    spec: ExperimentSpec, rows: Rows, calendar: Calendar
) -> tuple[Traffic, Floats]:
    """The test's traffic; and the reach of the history's own, held steady."""
    days, daily = calendar.days, calendar.active[calendar.span]
    first = days.date_of(calendar.span.start)
    start = spec.planning.start.date() if spec.planning.start else days.last + timedelta(days=1)
    gap = (start - first).days - len(daily)
    if gap < 0:
        raise ArmwiseError(
            f"planning.start is {start}, but the history runs until {days.last}. "
            "Start the test after it, or cut the history short."
        )
    notes, unseen = [], np.ones(LONGEST)
    if rows.id is not None and rows.repeats:
        gaps = visit_gaps(
            rows.table, rows.id, calendar.instants, first, np.isfinite(daily), days.zone
        )
        unseen = unseen_shares(gaps, LONGEST)
    clean = np.where(np.isnan(daily), find_anomalies(daily).expected, daily)
    is_first_visits = rows.id is not None and not rows.repeats and are_first_visits(clean)
    if is_first_visits:
        reach, error = _from_first_visits(clean), np.zeros(LONGEST + 1)
        notes.append(
            "The history has a row per unit and ever fewer a day, so it is read as a list of first "
            "visits, whose growth the test repeats. If traffic is falling instead, set "
            "planning.units_per_day."
        )
    else:
        # The trend has faded within a year, so beyond that only the weekday matters.
        skipped = gap - WEEK * max((gap - YEAR) // WEEK, 0)
        outlook = weekly_outlook(daily, skipped + LONGEST)
        reach = reach_of(outlook.value[skipped:], unseen)
        error = reach_of(outlook.drift[skipped:], unseen) / np.maximum(reach, 1)
        notes += _on_step(daily, first)
    if rows.repeats or is_first_visits:
        beyond = np.clip(np.arange(LONGEST + 1) / len(daily) - 1, 0, _MOST_BEYOND)
        error = np.hypot(error, _GROWTH_ERROR * beyond)
    if reach[YEAR] < 1:
        raise ArmwiseError(
            f"The history's traffic has dried up by {days.last}. Cut off its last days if they "
            "are incomplete, or set units_per_day under [planning]."
        )
    if days.strays:
        notes.append(
            f"Left out of the traffic: {counted(days.strays, 'row')} dated far from all others."
        )
    traffic = Traffic(reach * spec.assignment.share, error, start, tuple(notes))
    return traffic, reach_of(np.ones(LONGEST), unseen)


def whole_weeks(days: float) -> int:
    return WEEK * math.ceil(days / WEEK - 1e-9)


def _on_step(daily: Floats, first: date) -> list[str]:
    steps = find_steps(daily)
    return [
        f"Traffic stepped to {steps.ratio:.2f} times its level around "
        f"{first + timedelta(days=steps.day)}, and the plan keeps the new level. If that will "
        "pass, set planning.units_per_day."
    ] * bool(steps.day)


def _from_first_visits(daily: Floats) -> Floats:
    # A running week has no weekly pattern; it is centred three days after its first.
    smooth = np.convolve(daily, np.ones(WEEK) / WEEK, "valid")
    later = continued(smooth, np.ones(len(smooth)), LONGEST)[len(daily) - WEEK // 2 :]
    return reach_of(np.concatenate([daily, later])[:LONGEST], np.ones(LONGEST))
