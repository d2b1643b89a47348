"""A switchback's schedule."""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from armwise.errors import ArmwiseError
from armwise.results.records import Document
from armwise.spec.times import in_zone, zone_named
from armwise.text import folded, listed, quoted, suggestion


@dataclass(frozen=True, slots=True)
class Window:
    """From `start` up to, but not including, `end`."""

    region: str
    start: datetime
    end: datetime
    arm: str


@dataclass(frozen=True, kw_only=True)
class Windows(Document):
    name: str
    timezone: str
    balance: str
    schedule: tuple[Window, ...]  # in order of time

    def arm_at(self, region: str | None, instant: datetime) -> str | None:
        """The arm of a region at an instant, or None outside the schedule.

        An instant without an offset is in the experiment's time zone. With one region, `region`
        may be None.
        """
        # pandas' missing time passes for a datetime, but does not equal itself.
        if not isinstance(instant, datetime) or instant != instant:
            raise ArmwiseError(f"arm_at takes a datetime, not {quoted(instant)}.")
        regions = self._by_region
        label = next(iter(regions)) if region is None and len(regions) == 1 else str(region)
        label = (
            label
            if label in regions
            else next((r for r in regions if folded(r) == folded(label)), label)
        )
        if label not in regions:
            raise ArmwiseError(
                f"The schedule has no region {quoted(label)}.{suggestion(label, regions)} "
                f"Its regions are {listed(regions)}."
            )
        starts, windows = regions[label]
        moment = in_zone(instant, zone_named(self.timezone)).timestamp()
        window = windows[bisect_right(starts, moment) - 1]
        return window.arm if starts[0] <= moment < window.end.timestamp() else None

    @cached_property
    def _by_region(self) -> dict[str, tuple[list[float], list[Window]]]:
        regions: dict[str, tuple[list[float], list[Window]]] = {}
        for window in self.schedule:
            starts, windows = regions.setdefault(window.region, ([], []))
            starts.append(window.start.timestamp())
            windows.append(window)
        return regions
