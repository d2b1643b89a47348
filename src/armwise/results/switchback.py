"""What a switchback's charts need of its units. It is bounded in size, and not in the JSON."""

from dataclasses import dataclass, field, fields
from typing import Any

from armwise.results.records import Analysis
from armwise.results.schedule import Window

# A grid wraps after this many windows, and shows no more regions than this.
STRIP, REGIONS_SHOWN = 84, 120


def windows_shown(regions: int) -> int:
    """Of each region: the fewer the regions, the more strips fit."""
    return STRIP * min(max(40 // regions, 1), 6)


@dataclass(frozen=True)
class UnitOutcomes:
    """A histogram of the units' values."""

    metric: str
    bin_edges: tuple[float, ...]
    bin_units: tuple[tuple[int, ...], ...]  # for each arm


@dataclass(frozen=True, kw_only=True)
class UnitsSeen:
    timezone: str
    units: int  # whose arm is known
    schedule: tuple[Window, ...]  # the first of them
    metrics: tuple[UnitOutcomes, ...]


@dataclass(frozen=True, kw_only=True)
class SwitchbackAnalysis(Analysis):
    seen: UnitsSeen = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return Analysis(**{f.name: getattr(self, f.name) for f in fields(Analysis)}).to_dict()
