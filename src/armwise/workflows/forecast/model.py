"""What `forecast` asks of a design: its dated rows, and how a running test's sample will grow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date
from typing import ClassVar, Protocol

from armwise.designs.base import ExperimentDesign
from armwise.reduce.daily import Days
from armwise.results.analysis import Effect
from armwise.results.verdict import decide
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import TableLocation
from armwise.stats.series.predictive import Information
from armwise.workflows.forecast.timeline import DailyTimeline, DatedRows
from armwise.workflows.interim import InterimAnalysis

MOST_DAYS_AHEAD = 366


class NoProjectionError(Exception):
    """The test cannot be projected. The message says why, and what would give a projection."""


@dataclass(frozen=True)
class PlannedEnd:
    """When a running test is meant to stop."""

    key: str  # the setting or option that says so
    until: date | None
    unit_ratio: float  # analysis.planned_units over today's units; 0 if it is not set


@dataclass(frozen=True)
class FinalSample:
    """A running test's size at its planned end. Ratios are to today's units or rows."""

    end: date | None
    unit_ratio: float
    row_ratio: float
    days: float | None = None  # the whole length, for a design that is sized in days
    closed_ratio: float | None = None  # of the units whose deciding `within` windows have closed
    awaits_windows: bool = False  # whether more windows will close, even without new rows
    # For the metrics whose information does not simply follow the units.
    information: Mapping[str, Information] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class Accrual(Protocol):
    """The rate at which a running test has gathered its sample."""

    def final_sample(self, end: PlannedEnd, timeline: DailyTimeline) -> FinalSample:
        """Extrapolate to the planned end, or raise `NoProjectionError`."""


@dataclass(frozen=True)
class ForecastModel(ABC):
    """A design's part in `forecast`. Only `open` and `accrual` have no default."""

    end_key: ClassVar[str] = "analysis.planned_units"  # the usual way to plan the test's end
    notes: ClassVar[tuple[str, ...]] = ()  # on every projection

    design: ExperimentDesign

    @property
    def spec(self) -> ExperimentSpec:
        return self.design.inputs.spec

    @abstractmethod
    def open(self, where: TableLocation) -> AbstractContextManager[DatedRows]:
        """Open the history or the running test as rows with their times."""

    @abstractmethod
    def accrual(self, source: DatedRows, days: Days) -> Accrual:
        """Measure how the running test's sample has grown, while its table is open."""

    def with_history(self, history: DatedRows, days: Days) -> "ForecastModel":
        """This model with whatever `accrual` can learn from the history, which is read first."""
        return self

    @property
    def has_arms(self) -> bool:
        """Whether the settings tell each row's arm, so that data.source is a running test."""
        return bool(self.spec.data.arm)

    @property
    def planned_by(self) -> str | None:
        """The setting that gives the test's end, if one does."""
        return "analysis.planned_units" if self.spec.analysis.planned_units else None

    def final_analysis(self, sample: FinalSample, units: int) -> InterimAnalysis:
        """The analysis at the planned end, which will have that many complete units."""
        return InterimAnalysis.at(self.spec, max(units, 1))

    def control_share(self, effect: Effect) -> float:
        """The share of an estimate's variance that comes from a control which all arms share."""
        return effect.arm_units / (effect.arm_units + effect.control_units)

    def is_clear(self, effects: Sequence[Effect]) -> bool:
        """Whether a test that ends with these findings has a clear answer."""
        return decide(effects, (), self.spec.analysis.alpha).decision != "no_clear_answer"
