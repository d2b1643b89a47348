"""What a forecast returns. The field names are the JSON keys; dates are written as 2026-03-31."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal

from armwise.metrics import Role
from armwise.render.document import Document
from armwise.results.base import DesignResult, Rows, Tables

if TYPE_CHECKING:
    from pandas import DataFrame

NOT_A_RESULT = "This is a projection, not a result."
DayStatus = Literal["ordinary", "anomalous", "unknown"]
ForecastTable = Literal["forecast", "past", "candidates", "projected_effects"]


@dataclass(frozen=True)
class PastDay:
    date: str
    value: float | None
    status: DayStatus


@dataclass(frozen=True)
class ComingDay:
    date: str
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class CandidateModel:
    model: str
    error: float | None  # mean absolute, in the back-test
    relative_error: float | None  # over that of seasonal naive
    coverage: float | None
    note: str | None


@dataclass(frozen=True, kw_only=True)
class SeriesForecast:
    name: str
    kind: Literal["traffic", "metric"]
    meaning: str  # of a day's value
    model: str | None = None
    forecast: tuple[ComingDay, ...] = ()
    candidates: tuple[CandidateModel, ...] = ()
    rounds: int = 0
    tested_days: int = 0
    tested_ahead: int = 0
    past: tuple[PastDay, ...] = ()
    note: str | None = None


@dataclass(frozen=True)
class ProjectedArm:
    arm: str
    units_now: int
    projected_units: int


@dataclass(frozen=True, kw_only=True)
class ProjectedEffect:
    """No key is shared with an analysis' effect, so that no script can mistake one for it."""

    metric: str
    arm: str
    role: Role
    information: float | None = None  # the share of the final precision that is in
    projected_control_value: float | None = None
    projected_arm_value: float | None = None
    projected_estimate: float | None = None
    projected_ci_low: float | None = None
    projected_ci_high: float | None = None
    estimate_range_low: float | None = None
    estimate_range_high: float | None = None
    chance_better: float | None = None
    chance_worse: float | None = None
    note: str | None = None


@dataclass(frozen=True, kw_only=True)
class Projection:
    is_result: bool = False
    caution: str = (
        f"{NOT_A_RESULT} Do not ship or stop on it: run armwise analyze at the planned end."
    )
    control: str
    end: str | None  # the test's last day
    planned_by: str
    units_now: int
    projected_units: int
    projected_closed_units: int | None = None  # whose `within` windows will have closed
    chance_of_clear_answer: float
    arms: tuple[ProjectedArm, ...]
    projected_effects: tuple[ProjectedEffect, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Forecast(DesignResult):
    """Traffic and metrics over the coming days, and where a running test is heading.

    Each of `series` has its `forecast` and the back-test of its `candidates`. `projection` is None
    unless a test is running.

    >>> import armwise
    >>> forecast = armwise.load("examples/shop_visits.toml").forecast(days=3)
    >>> len(forecast.series[0].forecast)
    3
    """

    days: int
    alpha: float
    timezone: str
    series: tuple[SeriesForecast, ...]
    projection: Projection | None
    notes: tuple[str, ...]

    _tables: ClassVar[Tables] = {
        "forecast": Rows("series.forecast", "name kind model"),
        "past": Rows("series.past", "name kind"),
        "candidates": Rows("series.candidates", "name kind"),
        "projected_effects": Rows("projection.projected_effects"),
    }

    if TYPE_CHECKING:

        def to_pandas(self, table: "ForecastTable | str | None" = None) -> "DataFrame": ...

    def document(self) -> Document:
        from armwise.results.forecast_report import forecast_document

        return forecast_document(self)

    def _frame(self, name: str) -> "DataFrame":
        frame = super()._frame(name)
        columns = ["name", "kind", "model", "date", "value", "low", "high"]
        return frame.reindex(columns=columns) if name == "forecast" else frame
