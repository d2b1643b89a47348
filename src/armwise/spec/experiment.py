"""The sections of an experiment file, and the rules that span them."""

from typing import Annotated, Any, Literal, Never, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from armwise.errors import ArmwiseError
from armwise.spec.factorial import Factorial, Levels, check_factorial
from armwise.spec.fields import FrozenMap, Label, Location, Name, Names, Section, Table
from armwise.spec.filters import Where
from armwise.spec.limits import MOST_EVENT_TABLES, MOST_METRICS, MOST_PHASES, MOST_SEGMENTS, at_most
from armwise.spec.metric import Metric
from armwise.spec.problems import explained
from armwise.spec.remote import Stored
from armwise.spec.sections import (
    AnalysisSettings,
    AssignmentSettings,
    BootstrapSettings,
    Events,
    PaybackSettings,
    Personalization,
    Phase,
    Planning,
    Split,
    Switchback,
    check_assignment,
    check_events,
)
from armwise.spec.support import refused
from armwise.spec.times import Zone, zone_named
from armwise.text import listed, loose, quoted

DecimalMark = Literal[".", ","]
DateOrder = Literal["day-first", "month-first"]


class Data(Section):
    source: Stored | None = None
    history: Stored | None = None
    summary: Location | None = None
    where: Where | None = None
    unit: Name | None = None
    arm: Name | None = None
    control: Label | None = None
    region: Name | None = None
    time: Name | None = None
    timezone: Zone = "UTC"
    strata: Names = ()
    segments: Annotated[Names, at_most(MOST_SEGMENTS, "columns")] = ()
    categorical: Names = ()
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None

    @property
    def zone(self) -> ZoneInfo:
        return zone_named(self.timezone)

    @property
    def control_name(self) -> str:
        return self.control or "control"


class ExperimentSpec(Section):
    design: Literal["ab", "switchback", "factorial"]
    name: Name = "experiment"
    seed: Annotated[int, Field(strict=True, ge=0)] = 0
    data: Data = Field(default_factory=Data)
    split: Split | None = None
    phases: Annotated[tuple[Phase, ...], at_most(MOST_PHASES, "phases")] = ()
    assignment: AssignmentSettings = Field(default_factory=AssignmentSettings)
    events: Annotated[Table[Events], at_most(MOST_EVENT_TABLES, "tables")] = FrozenMap({})
    metrics: Annotated[Table[Metric], at_most(MOST_METRICS, "metrics")] = FrozenMap({})
    switchback: Switchback = Field(default_factory=Switchback)
    factors: Table[Levels] = FrozenMap({})
    factorial: Factorial = Field(default_factory=Factorial)
    payback: PaybackSettings | None = None
    personalization: Personalization = Field(default_factory=Personalization)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    bootstrap: BootstrapSettings = Field(default_factory=BootstrapSettings)
    planning: Planning = Field(default_factory=Planning)

    def __init__(self, /, *positional: Never, **settings: Any) -> None:
        if positional:
            raise ArmwiseError("Experiment takes keywords. To read a file, use armwise.load(path).")
        with explained(ExperimentSpec):
            super().__init__(**settings)

    def covariates_of(self, metric: Metric) -> tuple[str, ...]:
        """What a metric is adjusted for: the strata, then its own covariates."""
        return tuple(dict.fromkeys(self.data.strata + metric.covariates))

    @property
    def covariates(self) -> tuple[str, ...]:
        """What any metric is adjusted for."""
        names = (name for metric in self.metrics.values() for name in self.covariates_of(metric))
        return tuple(dict.fromkeys(names))

    @property
    def features(self) -> tuple[str, ...]:
        """What may change a unit's response to a policy."""
        return tuple(dict.fromkeys(self.factorial.features + self.personalization.features))

    @property
    def descriptors(self) -> tuple[str, ...]:
        """Every column that describes a unit before the test."""
        predictors = (name for metric in self.metrics.values() for name in metric.predictors)
        names = (*self.covariates, *predictors, *self.features, *self.data.segments)
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _fits_its_design(self) -> Self:
        if cause := refused(self, "load"):
            raise ValueError(cause)
        check_factorial(self.design, self.factors, self.factorial)
        check_events(self.design, self.events, self.metrics)
        check_assignment(self.split, self.phases, self.assignment)
        if self.payback:
            self.payback.check(self.design, self.metrics)
        return self

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.split is not None and len(self.split) < 2:
            arms = f"only {listed(self.split)}" if self.split else "no arm"
            raise ValueError(f"[split] lists {arms}. Give every arm its share, the control too.")
        design = {loose(name) for name in (self.data.arm, self.data.unit) if name}
        if self.data.unit and self.data.arm and len(design) == 1:
            raise ValueError(
                f"data.unit and data.arm are both {quoted(self.data.arm)}. "
                "Set data.unit to the column that identifies what was randomised."
            )
        for name, metric in self.metrics.items():
            own = () if metric.events else metric.columns
            taken = design | {loose(column) for column in (*own, *self.factors)}
            describing = (*self.covariates_of(metric), *metric.predictors, *self.features)
            for covariate in (*describing, *self.data.segments):
                if loose(covariate) in taken:
                    raise ValueError(
                        f"metrics.{name} cannot be adjusted for {quoted(covariate)}, which is its "
                        "outcome, its arm or its unit. Covariates, strata, segments and "
                        "features must describe a unit before the test."
                    )
        return self
