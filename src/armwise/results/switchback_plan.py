"""What the plan of a switchback adds to any other. The field names are the JSON keys."""

from dataclasses import dataclass

from armwise.results.plan import Sizing
from armwise.spec.switchback import Balance


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """Of an estimate of the planned effect. `total_error` is the root of bias² + std_error²."""

    recovered: float  # the share of the effect that the estimate holds on average
    bias: float
    std_error: float
    total_error: float


@dataclass(frozen=True, kw_only=True)
class Scenario:
    carryover: str
    recovered: float


@dataclass(frozen=True, kw_only=True)
class CandidateDesign:
    """One way to run the test, at the plan's length. Totals are on the planned window's scale."""

    window: str
    window_seconds: float
    burn_in: str
    balance: Balance
    planned: bool  # the plan's sizes are for this one
    in_file: bool
    units: int
    std_error: float
    power: float | None
    days: int | None  # that it needs; None without an effect, or beyond a year
    own_window: Accuracy | None = None  # of `estimate`; None without a stated carryover
    with_carryover: Accuracy | None = None  # of the estimate with the next window's added
    scenarios: tuple[Scenario, ...] = ()  # without a stated carryover


@dataclass(frozen=True, kw_only=True)
class Stretch:
    """A part of the history, and the error of the planned test if it were all like that part."""

    start: str
    end: str  # the last day
    std_error: float


@dataclass(frozen=True, kw_only=True)
class SwitchbackSizing(Sizing):
    window: str
    burn_in: str
    balance: Balance
    regions: int  # that switch apart
    carryover: str | None
    carryover_share: float
    advice: str  # why this design, or what to state to get one recommended
    settings: tuple[str, ...]  # lines for [switchback]
    differences: tuple[str, ...]  # the keys among them that the file sets otherwise
    range_metric: str  # that the ranges and `stretches` are for
    detectable_range: tuple[float, float] | None = None
    power_range: tuple[float, float] | None = None
    stretches: tuple[Stretch, ...] = ()
    design_metric: str | None = None  # that the designs are compared on
    design_effect: float | None = None  # at which their bias is reckoned
    designs: tuple[CandidateDesign, ...] = ()
