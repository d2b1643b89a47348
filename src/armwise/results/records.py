"""What an analysis returns. The field names are the JSON keys."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from armwise.spec.metric import Direction, Role

Status = Literal["pass", "warn", "fail"]
Decision = Literal["ship", "do_not_ship", "no_clear_answer", "do_not_trust"]
Finding = Literal["better", "worse", "within_margin", "unclear", "constant", "no_estimate"]


@dataclass(frozen=True, kw_only=True)
class Arm:
    arm: str
    units: int
    planned_share: float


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
    finding: Finding = "no_estimate"
    note: str | None = None


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    message: str
    p_value: float | None = None
    df: int | None = None


@dataclass(frozen=True)
class ArmDecision:
    arm: str
    decision: Decision
    reason: str


@dataclass(frozen=True, kw_only=True)
class Analysis:
    name: str
    design: str
    method: str
    alpha: float
    verdict: str
    decision: Decision
    decisions: tuple[ArmDecision, ...]
    rows: int
    units: int
    control: str
    arms: tuple[Arm, ...]
    effects: tuple[Effect, ...]
    checks: tuple[Check, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        fields = asdict(self).items()
        return {key: list(value) if isinstance(value, tuple) else value for key, value in fields}


def status_of(p_value: float) -> Status:
    """The status of a check that is a test."""
    return "fail" if p_value < 0.001 else "warn" if p_value < 0.01 else "pass"
