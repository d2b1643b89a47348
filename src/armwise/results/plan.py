"""What a plan returns, for any design. The field names are the JSON keys."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

from armwise.metrics import Role
from armwise.render.document import Document
from armwise.results.analysis import Check
from armwise.results.base import NOT_IN_JSON, DesignResult, Rows, Tables

if TYPE_CHECKING:
    from pandas import DataFrame

Unknown = Literal["size", "effect", "power"]
PlanTable = Literal["sizes", "curve", "levers", "arms", "checks"]


@dataclass(frozen=True, kw_only=True)
class Size:
    """One metric, or one factor on it, in its hardest comparison.

    `units` and `days` are what this row needs alone, or else the plan's. `power` and
    `detectable_effect` hold at the size of the whole plan.
    """

    metric: str
    role: Role
    factor: str | None = None
    arm: str | None = None  # or the factor's level
    alpha: float | None = None  # after the correction for the number of comparisons
    baseline: float | None = None
    std_dev: float | None = None  # of one unit, after adjustment
    effect: float | None = None  # that is planned for; a guardrail's margin
    relative_effect: float | None = None
    units: int | None = None
    days: int | None = None
    wait_days: int = 0  # of `days`, for the last units' windows to close
    power: float | None = None
    detectable_effect: float | None = None
    detectable_lift: float | None = None
    decides: bool = False
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class CurvePoint:
    """A point on the curve of one row of `sizes`."""

    metric: str
    factor: str | None = None
    days: int | None
    units: int
    power: float | None
    detectable_effect: float | None
    detectable_lift: float | None


@dataclass(frozen=True, kw_only=True)
class Lever:
    """What a choice saves, or would save if it is not `in_use`. Days are not rounded to weeks."""

    metric: str
    lever: str
    detail: str
    in_use: bool
    units_saved: int
    share_saved: float
    days_saved: float | None


@dataclass(frozen=True, kw_only=True)
class CandidateCovariate:
    column: str
    variance_removed: float  # alone, of what the present covariates leave


@dataclass(frozen=True, kw_only=True)
class MetricDistribution:
    """A metric's value per unit in the history."""

    metric: str
    units: int
    mean: float
    std_dev: float
    zeros: float
    median: float
    p99: float
    largest: float
    tail_share: float  # of the variance, in the 1% of units that weigh most
    bin_edges: tuple[float, ...]
    bin_units: tuple[int, ...]
    candidates: tuple[CandidateCovariate, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Day:
    date: str
    units: int | None  # None in an outage
    expected: float
    anomalous: bool


@dataclass(frozen=True, kw_only=True)
class History:
    rows: int
    units: int
    days: int | None = None
    metrics: tuple[MetricDistribution, ...] = ()
    weekdays: tuple[float, ...] = ()  # traffic against the average day, Monday first
    daily: tuple[Day, ...] = ()


@dataclass(frozen=True, kw_only=True)
class FractionSaving:
    """A factorial design beside a test with an arm for every policy."""

    arms: int
    policies: int
    every_policy_units: int | None = None
    every_policy_days: int | None = None  # None beyond a year
    size_ratio: float | None = None
    levels_ratio: float  # the sum of the factors' levels over their product


@dataclass(frozen=True, kw_only=True)
class PlannedArm:
    arm: str
    share: float
    units: int


@dataclass(frozen=True, kw_only=True)
class Plan(DesignResult):
    """How large and how long a test must be, and what would shorten it. Print it to read it.

    `units` and `days` are the answer, and `recommendation` says it in words. `sizes` has each
    metric's own need, `curve` the power at other sizes, and `levers` what each choice saves.

    >>> import armwise
    >>> armwise.load("examples/promo.toml").plan(units=9_000).solved_for
    'power'
    """

    method: str
    alpha: float
    target_power: float
    solved_for: Unknown
    recommendation: str
    headline: str = field(default="", compare=False, metadata=NOT_IN_JSON)  # its first words
    units: int
    units_range: tuple[int, int] | None = None
    expected_units: int | None = None  # that the whole weeks bring
    days: int | None = None
    days_range: tuple[int, int | None] | None = None  # open where it passes a year
    start: str | None = None
    end: str | None = None  # the last day
    arms: tuple[PlannedArm, ...]
    sizes: tuple[Size, ...]
    curve: tuple[CurvePoint, ...] = ()
    levers: tuple[Lever, ...] = ()
    fraction: FractionSaving | None = None
    history: History | None = None
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()

    _tables: ClassVar[Tables] = {
        "sizes": Rows("sizes"),
        "curve": Rows("curve"),
        "levers": Rows("levers"),
        "arms": Rows("arms"),
        "checks": Rows("checks"),
    }

    if TYPE_CHECKING:

        def to_pandas(self, table: "PlanTable | str | None" = None) -> "DataFrame": ...

    def document(self) -> Document:
        from armwise.results.plan_report import plan_document

        return plan_document(self)
