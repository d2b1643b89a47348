"""What personalisation returns. The field names are the JSON keys."""

from dataclasses import dataclass
from typing import Literal

from armwise.results.analysis import Check, Finding, Record
from armwise.results.payback import Payback
from armwise.spec.metric import Direction, Role

Advice = Literal["personalize", "single_policy", "no_clear_answer", "do_not_ship", "do_not_trust"]


@dataclass(frozen=True, kw_only=True)
class RuleValue:
    metric: str
    rule: str
    method: str
    headline: bool
    leans_on_model: bool
    value: float | None = None
    std_error: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class RuleGain:
    """One rule minus another, on the same units."""

    metric: str
    role: Role
    better: Direction
    margin: float | None
    rule: str
    against: str
    leans_on_model: bool
    estimate: float | None = None
    std_error: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    finding: Finding = "no_estimate"
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelLoss:
    """A kind of model at its best setting."""

    model: str
    loss: float
    chosen: bool
    penalty: float | None = None
    neighbors: int | None = None


@dataclass(frozen=True, kw_only=True)
class PolicyShare:
    """A policy, and the share of units that the learned rule gives it."""

    policy: str
    levels: dict[str, str]
    launched: bool
    share: float


@dataclass(frozen=True, kw_only=True)
class RuleSegment:
    conditions: tuple[str, ...]
    policy: str
    share: float
    agreement: float


@dataclass(frozen=True, kw_only=True)
class Policy(Record):
    name: str
    design: str
    alpha: float
    metric: str
    units: int
    features: tuple[str, ...]
    verdict: str
    decision: Advice
    recommended: str  # the rule that recommendations follow
    baseline: str
    best_single: str
    model: str
    values: tuple[RuleValue, ...]
    gains: tuple[RuleGain, ...]
    payback: Payback | None  # of the recommended rule
    models: tuple[ModelLoss, ...]
    policies: tuple[PolicyShare, ...]
    segments: tuple[RuleSegment, ...]
    checks: tuple[Check, ...]
    notes: tuple[str, ...]
