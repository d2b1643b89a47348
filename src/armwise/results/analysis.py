"""What an analysis returns. The field names are the JSON keys."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import ClassVar, Literal, Self

from armwise.metrics import Direction, Role
from armwise.render.document import Document
from armwise.results.base import DesignResult, Rows, Tables

Status = Literal["pass", "warn", "fail"]
Decision = Literal["ship", "do_not_ship", "no_clear_answer", "do_not_trust"]
Finding = Literal["better", "worse", "within_margin", "unclear", "constant", "no_estimate"]


@dataclass(frozen=True, kw_only=True)
class Arm:
    arm: str
    units: int
    planned_share: float


@dataclass(frozen=True)
class PathPoint:
    """An effect up to the end of a day, with a sequential interval and p-value."""

    date: date | float  # a summary may count its time in steps
    units: int
    estimate: float | None
    ci_low: float | None
    ci_high: float | None
    p_value: float | None


@dataclass(frozen=True, kw_only=True)
class Effect:
    """One arm against the control on one metric. A number that cannot be computed is None."""

    metric: str
    arm: str
    method: str
    role: Role
    better: Direction
    margin: float | None = None
    mde: float | None = None
    control_units: int
    arm_units: int
    control_value: float | None
    arm_value: float | None
    estimate: float | None = None
    std_error: float | None = None
    df: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    p_adjusted: float | None = None
    lift: float | None = None
    lift_low: float | None = None
    lift_high: float | None = None
    traffic_saved: float | None = None
    chance_to_beat_control: float | None = None
    expected_loss: float | None = None
    finding: Finding = "no_estimate"
    note: str | None = None
    path: tuple[PathPoint, ...] = ()

    @property
    def direction(self) -> int:
        """The sign of a change for the better."""
        return 1 if self.better == "higher" else -1

    def as_total(self) -> Self:
        """This effect with any that arrives later added, where the design estimates that."""
        return self


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    message: str
    p_value: float | None = None
    df: int | None = None


@dataclass(frozen=True)
class Segment:
    segment: str  # the column
    level: str | None
    units: int
    effects: tuple[Effect, ...]


@dataclass(frozen=True)
class SegmentTest:
    """Whether an effect is the same at every level of a segment."""

    segment: str
    metric: str
    arm: str
    df: int
    p_value: float
    p_adjusted: float


@dataclass(frozen=True)
class PhaseResult:
    start: datetime | None
    arms: tuple[Arm, ...]
    effects: tuple[Effect, ...]


@dataclass(frozen=True)
class ArmDecision:
    arm: str
    decision: Decision
    reason: str


@dataclass(frozen=True, kw_only=True)
class Result(DesignResult):
    method: str
    alpha: float
    sequential: bool
    prior: str
    verdict: str
    decision: Decision
    decisions: tuple[ArmDecision, ...]
    rows: int
    units: int
    control: str
    arms: tuple[Arm, ...]
    effects: tuple[Effect, ...]
    segments: tuple[Segment, ...] = ()
    segment_tests: tuple[SegmentTest, ...] = ()
    phases: tuple[PhaseResult, ...] = ()
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
    paths_by_exposure: bool = False  # a point holds the units exposed by then, as known today

    _tables: ClassVar[Tables] = {
        "effects": Rows("effects"),
        "checks": Rows("checks"),
        "arms": Rows("arms"),
        "decisions": Rows("decisions"),
        "paths": Rows("effects.path", "metric arm method"),
        "segments": Rows("segments.effects", "segment level:segment_level"),
        "segment_tests": Rows("segment_tests"),
        "phases": Rows("phases.effects", "start"),
    }

    def document(self) -> Document:
        from armwise.results.analysis_report import AnalysisReport

        return AnalysisReport(self).document()


def status_of(p_value: float) -> Status:
    """The status of a check that is a test."""
    return "fail" if p_value < 0.001 else "warn" if p_value < 0.01 else "pass"


@dataclass(frozen=True, kw_only=True)
class Distribution:
    """The estimate over the resamples, with a histogram of equal bins."""

    resamples: int
    bias: float
    peaks: int
    percentile_low: float
    percentile_high: float
    start: float
    bin_width: float
    counts: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class ResampledEffect(Effect):
    distribution: Distribution
