"""What a switchback's analysis and schedule return. The field names are the JSON keys."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

from armwise.errors import ArmwiseError
from armwise.render.document import Document
from armwise.results.analysis import Effect, Result
from armwise.results.base import NOT_IN_JSON, BaseResult, Rows, Tables
from armwise.spec.times import in_zone, zone_named
from armwise.text import folded, listed, quoted, suggestion

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, kw_only=True)
class Total:
    """A switchback arm's effect on its own window and the next together."""

    estimate: float
    std_error: float
    ci_low: float | None
    ci_high: float | None
    p_value: float
    lift: float | None
    lift_low: float | None
    lift_high: float | None


@dataclass(frozen=True)
class Allowance:
    """A switchback arm's effect, if it acts for no longer than this after its window."""

    carryover_minutes: float
    estimate: float
    std_error: float
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class ModelComparison:
    """A multilevel model, and its likelihood-ratio test against the one before it."""

    model: str
    statistic: float | None
    df: int | None
    p_value: float | None


@dataclass(frozen=True, kw_only=True)
class SwitchbackEffect(Effect):
    """An effect, with the carryover that it allows for and, from `mlm`, variances."""

    estimand: str
    carryover_minutes: float | None = None
    allowances: tuple[Allowance, ...] = ()
    with_carryover: Total | None = None
    unit_variance: float | None = None
    row_variance: float | None = None
    icc: float | None = None
    arm_unit_variance: float | None = None
    effect_spread: float | None = None
    models: tuple[ModelComparison, ...] = ()

    def as_total(self) -> Self:
        return replace(self, **vars(self.with_carryover)) if self.with_carryover else self


@dataclass(frozen=True, slots=True)
class Window:
    """From `start` up to, but not including, `end`."""

    region: str
    start: datetime
    end: datetime
    arm: str


@dataclass(frozen=True, kw_only=True)
class Schedule(BaseResult):
    """A switchback's arm for every region in every window.

    >>> import armwise
    >>> schedule = armwise.load("examples/flights.toml").assign()
    >>> first = schedule.schedule[0]
    >>> schedule.arm_at(first.region, first.start) == first.arm
    True
    """

    name: str
    timezone: str
    balance: str
    schedule: tuple[Window, ...]  # in order of time
    notes: tuple[str, ...] = field(default=(), metadata=NOT_IN_JSON)

    _tables: ClassVar[Tables] = {"schedule": Rows("schedule")}

    def document(self) -> Document:
        from armwise.designs.switchback.report import schedule_document

        return schedule_document(self)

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

    def _frame(self, name: str) -> "DataFrame":
        """In UTC if pandas, which reads the machine's zone files, would show other clock times."""
        import pandas

        frame = super()._frame(name)
        edges = {edge for window in self.schedule for edge in (window.start, window.end)}
        agrees = all(
            pandas.Timestamp(edge).tz_convert(self.timezone).utcoffset() == edge.utcoffset()
            for edge in edges
        )
        for end in ("start", "end"):
            instants = pandas.to_datetime(frame[end], utc=True)
            frame[end] = instants.dt.tz_convert(self.timezone if agrees else "UTC")
        return frame

    @cached_property
    def _by_region(self) -> dict[str, tuple[list[float], list[Window]]]:
        regions: dict[str, tuple[list[float], list[Window]]] = {}
        for window in self.schedule:
            starts, windows = regions.setdefault(window.region, ([], []))
            starts.append(window.start.timestamp())
            windows.append(window)
        return regions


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
    """What the charts need of the units. It is bounded in size, and not in the JSON."""

    timezone: str
    units: int  # whose arm is known
    schedule: tuple[Window, ...]  # the first of them
    metrics: tuple[UnitOutcomes, ...]


@dataclass(frozen=True, kw_only=True)
class SwitchbackResult(Result):
    """A Result whose page also shows the schedule and the units' outcomes.

    Those are in `seen`, and each of `effects` is a SwitchbackEffect.
    """

    seen: UnitsSeen = field(metadata=NOT_IN_JSON)

    def document(self) -> Document:
        from armwise.designs.switchback.report import SwitchbackReport

        return SwitchbackReport(self).document()
