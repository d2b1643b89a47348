"""Reading a switchback's history: its days, and its slices."""

from dataclasses import dataclass
from datetime import datetime, time, timedelta

import numpy as np

from armwise.common.inputs import Inputs
from armwise.data.daily import midnight
from armwise.errors import ArmwiseError
from armwise.planning.switchback.designs import Design, own_design, timings
from armwise.planning.switchback.slices import Period, Slices, read_slices
from armwise.planning.traffic import Calendar, calendar_of, require_usable
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.stats.series.anomalies import WEEK
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.switchback.log import Log, known_regions, open_log
from armwise.text import counted

# Older weeks say little about the coming ones, and every design is fitted to all that are used.
_MOST_WEEKS, _MOST_UNITS = 13, 100_000


@dataclass(frozen=True)
class Past:
    slices: Slices
    designs: list[Design]  # that the slices can be cut into, under any balance
    regions: list[str]
    calendar: Calendar
    notes: tuple[str, ...]


def read_past(inputs: Inputs) -> Past:
    spec, where = inputs.spec, inputs.history
    with open_log(spec, where) as log:
        regions = known_regions(spec, log)
        calendar = _calendar(spec, log, regions)
        designs = [
            design
            for design in timings(spec, log.instants.dates_only)
            if design.window == spec.switchback.window
            or design.per_day * len(regions) * FEWEST_DAYS <= _MOST_UNITS
        ]
        if not designs:
            raise ArmwiseError(
                "No usual window leaves time to measure after switchback.burn_out. Shorten it, or "
                "set switchback.window."
            )
        period = _period(spec, calendar, max(one.per_day for one in designs) * len(regions))
        if log.instants.dates_only and (own := own_design(spec)):
            read_slices(spec, log, regions, period, [own])  # refuses windows within a day
        slices = read_slices(spec, log, regions, period, designs)
    # The rows before the period are left out on purpose, which the next note says.
    notes = [note for note in slices.observed.notes if "before or after the test" not in note]
    if period.days < len(calendar.active):
        notes.append(
            f"The plan rests on the latest {period.days // WEEK} whole weeks of the history's "
            f"{len(calendar.active)} days."
        )
    return Past(slices, designs, regions, calendar, tuple(notes))


def _calendar(spec: ExperimentSpec, log: Log, regions: list[str]) -> Calendar:
    calendar = calendar_of(spec, log.rows_in(regions), log.instants)
    if calendar.whole_days < FEWEST_DAYS:
        missing = calendar.days.missing
        gaps = f" It has no rows on {calendar.days.named(missing)}." if missing.any() else ""
        raise ArmwiseError(
            f"The history has {counted(calendar.whole_days, 'whole day')}, too few to show a "
            f"weekly pattern.{gaps} Give it {FEWEST_DAYS} or more."
        )
    require_usable(spec, calendar)
    return calendar


def _period(spec: ExperimentSpec, calendar: Calendar, units_per_day: float) -> Period:
    """The latest whole weeks, with windows that start at the test's own time of day."""
    days, span, zone = calendar.days, calendar.span, spec.data.zone
    known = np.isfinite(calendar.active)
    stop = int(np.flatnonzero(known)[-1]) + 1
    # Outages count for nothing, so the period reaches back past them.
    needed = stop - np.flatnonzero(known)[-FEWEST_DAYS]
    weeks = max(min(_MOST_WEEKS, int(_MOST_UNITS / units_per_day) // WEEK), -(-needed // WEEK))
    length = WEEK * int(min(weeks, (stop - span.start) // WEEK))
    start = spec.switchback.start
    clock = in_zone(start, zone).time() if start else time()
    origin = datetime.combine(days.date_of(stop - length), clock, zone)
    gaps = [
        (midnight(day, zone), midnight(day + timedelta(days=1), zone))
        for day in map(days.date_of, np.flatnonzero(~known).tolist())
    ]
    return Period(origin, length, (*gaps, (midnight(days.date_of(stop), zone), np.inf)))
