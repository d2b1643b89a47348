"""Putting exposures and events on one clock, so that no event lands on the wrong side."""

from dataclasses import dataclass, replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from armwise.data.clock import DAY, HOUR, Instants, on_the_wall, wall_reading
from armwise.data.engine import Table
from armwise.data.event_rows import EventRows
from armwise.data.sql import Expr, call, number

# Whole microseconds are exact in a double, so equal instants stay equal however they were stored.
_TICKS = 1e6
_GRAINS = (HOUR, 1_800, 900, 300, 60, 1)
_ROWS_TO_SHOW_A_GRAIN = 100


@dataclass(frozen=True)
class Timeline:
    """Times in ticks. An event stamped with a date, or an hour, may lie anywhere within it.

    So a unit's windows meet at the start of the date or hour of its exposure: whatever could have
    followed the exposure is an outcome, and never a covariate.
    """

    event: Expr  # in the event table
    exposure: Expr  # in the table of units
    calendar: ZoneInfo | None  # whose dates the events are, if they have no time of day

    def at(self, instant: float) -> Expr:
        seconds = wall_reading(instant, self.calendar) if self.calendar else instant
        return number(round(seconds * _TICKS))


def ticks(length: timedelta) -> Expr:
    return number(round(length.total_seconds() * _TICKS))


def timeline(events: EventRows, exposed: Instants) -> Timeline:
    table, time = events.table, events.time
    for zone in dict.fromkeys((events.zone, ZoneInfo("UTC"))):
        wall = on_the_wall(time, zone)
        if time.dates_only or _are_multiples(table, wall, DAY):
            event, exposure = (_in_ticks(x, DAY) for x in (wall, on_the_wall(exposed, zone)))
            return Timeline(event, exposure, zone)
    exact = Timeline(_in_ticks(time.seconds), _in_ticks(exposed.seconds), None)
    for grain in _GRAINS:
        telling = grain == 1 or events.count >= _ROWS_TO_SHOW_A_GRAIN
        if telling and _are_multiples(table, time.seconds, grain):
            return replace(exact, exposure=_in_ticks(exposed.seconds, grain))
    return exact


def _are_multiples(table: Table, seconds: Expr, grain: int) -> bool:
    return not table.has((seconds % number(grain)).neq(number(0)))


def _in_ticks(seconds: Expr, grain: int | None = None) -> Expr:
    exact = call("ROUND", seconds * number(_TICKS))
    if grain is None:
        return exact
    return call("FLOOR", exact / number(grain * _TICKS)) * number(grain * _TICKS)
