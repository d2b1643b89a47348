"""The units of a switchback, laid out in regions and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from armwise.designs.switchback.schedule_file import MOST_UNITS
from armwise.designs.switchback.stats.panel import UnitLayout
from armwise.errors import ArmwiseError
from armwise.io.clock import DAY, local
from armwise.spec.sections import Balance
from armwise.stats.moments import Floats, Indices, numbered
from armwise.text import counted

_SHORTEST_SLOT = 1_800
# People write a window that ends at 02:00 as ending at 01:59.
_SLACK = 60


def midnight_before(instant: float, zone: ZoneInfo) -> datetime:
    return datetime.combine(local(instant, zone).date(), time(), zone)


def day_starts(origin: datetime, days: int) -> Floats:
    """The start of each day and of the one after, by the local calendar."""
    later = ((origin + timedelta(days=day)).timestamp() for day in range(1, days + 1))
    return np.array([origin.timestamp(), *later])


def days_until(origin: datetime, instant: float) -> int:
    """How many days from `origin` it takes to include the instant."""
    starts = day_starts(origin, max(int((instant - origin.timestamp()) // DAY), 0) + 2)
    return int(np.searchsorted(starts, instant, side="right"))


@dataclass(frozen=True)
class Grid:
    """Every array has an entry per unit, in order of region and then of time."""

    regions: tuple[str, ...]
    region: Indices
    start: Floats
    end: Floats
    origin: datetime  # days count from here

    @classmethod
    def regular(
        cls, regions: Sequence[str], origin: datetime, window: timedelta, days: int
    ) -> Self:
        """Every window that starts within `days`. The last one runs to its full length."""
        length = window.total_seconds()
        if len(regions) * days * DAY / length > MOST_UNITS:
            raise ArmwiseError(
                f"Windows of {window} for {counted(days, 'day')} in "
                f"{counted(len(regions), 'region')} are more than {MOST_UNITS:,} units. "
                "Use a longer window, or fewer days."
            )
        if length % DAY:
            count = np.ceil((day_starts(origin, days)[-1] - origin.timestamp()) / length)
            edges = origin.timestamp() + length * np.arange(count + 1)
        else:
            edges = day_starts(origin, days + window.days - 1)[:: window.days]
        region = np.repeat(np.arange(len(regions)), len(edges) - 1)
        start, end = np.tile(edges[:-1], len(regions)), np.tile(edges[1:], len(regions))
        return cls(tuple(regions), region, start, end, origin)

    @cached_property
    def span(self) -> Indices:
        """Units with the same start and end share a number, in order of time."""
        starts, ends = numbered(self.start), numbered(self.end)
        return numbered(starts * len(ends) + ends)

    @property
    def is_aligned(self) -> bool:
        """Whether every region has the same windows."""
        return bool(len(self.region) == len(self.regions) * (self.span.max() + 1))

    @cached_property
    def layout(self) -> UnitLayout:
        days = day_starts(self.origin, days_until(self.origin, self.start.max()))
        day = np.searchsorted(days, self.start, side="right") - 1
        typical = float(np.median(self.end - self.start))
        slot = (
            day % 7
            if typical >= 0.9 * DAY
            else (self.start - days[day]) // max(typical, _SHORTEST_SLOT)
        )
        window = self.span
        if window.max() + 1 > np.bincount(self.region).max():
            # Regions keep their own hours, so units that overlap stand in for a shared window.
            window = numbered(((self.start + self.end) / 2 - days[0]) // typical)
        follows = (self.region[1:] == self.region[:-1]) & (self.start[1:] <= self.end[:-1] + _SLACK)
        previous = np.append(-1, np.where(follows, np.arange(len(follows)), -1))
        return UnitLayout(self.region, window, day, numbered(slot), previous)

    def blocks(self, balance: Balance) -> Indices:
        """The sets of units within which the arms are balanced."""
        if balance == "window":
            return self.span
        if balance == "region-day":
            return numbered(self.region * (self.layout.day.max() + 1) + self.layout.day)
        return np.arange(len(self.region))

    def merged(self, group: Indices) -> tuple["Grid", Indices]:
        """The grid in which each group of regions is one, and each old unit's new number."""
        key = group[self.region] * len(self.region) + self.span
        _, member, unit = np.unique(key, return_index=True, return_inverse=True)
        names = tuple(self.regions[first] for first in np.unique(group, return_index=True)[1])
        region = group[self.region[member]]
        return Grid(names, region, self.start[member], self.end[member], self.origin), unit
