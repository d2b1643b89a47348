"""The sections of an experiment file."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from armwise.spec.fields import (
    USUAL_SIZE,
    Amount,
    Count,
    Flag,
    Label,
    Location,
    Name,
    Names,
    Number,
    Positive,
    Section,
    Share,
    Table,
)
from armwise.spec.limits import (
    MOST_ARMS,
    MOST_PATH_POINTS,
    MOST_PLANNED_UNITS,
    MOST_REGIONS,
    MOST_RESAMPLES,
    at_most,
)
from armwise.spec.metric import Metric
from armwise.spec.remote import Stored
from armwise.spec.times import LONGEST_DAYS, Duration, Moment, Zone
from armwise.text import folded, listed, quoted, suggestion


class Prior(Section):
    """A normal distribution of the lift toward the better side; 0.02 is 2%."""

    mean: Amount = 0.0
    sd: Positive


class AnalysisSettings(Section):
    alpha: Annotated[Number, Field(gt=0, lt=0.5), USUAL_SIZE] = 0.05
    power: Share = 0.8
    as_of: Moment | None = None
    sequential: Flag | None = None
    planned_units: Annotated[Count, Field(le=MOST_PLANNED_UNITS)] | None = None
    path_points: Annotated[int, Field(strict=True, ge=0, le=MOST_PATH_POINTS)] | None = None
    prior: Prior | None = None


class BootstrapSettings(Section):
    resamples: Annotated[Count, Field(ge=200, le=MOST_RESAMPLES)] = 2_000


class Personalization(Section):
    features: Names = ()
    metric: Name | None = None
    models: Names = ()
    unlaunched: Flag = False
    always: Flag = False


_USUAL_SHARE = 0.5  # of an effect, that arrives late


class Planning(Section):
    units_per_day: Positive | None = None
    start: Moment | None = None
    outages: tuple[Moment, ...] = ()
    carryover: Duration | None = None
    carryover_share: Annotated[Number, Field(gt=0, le=1)] = _USUAL_SHARE

    @model_validator(mode="after")
    def _says_how_late(self) -> Self:
        if self.carryover is None and self.carryover_share != _USUAL_SHARE:
            raise ValueError(
                'has a carryover_share, but no carryover. Add one such as carryover = "30m", or '
                "remove the share."
            )
        return self


Balance = Literal["none", "window", "region-day"]


def _distinct(regions: tuple[str, ...]) -> tuple[str, ...]:
    regions = tuple(region.strip() for region in regions)
    if not regions or len(set(map(folded, regions))) < len(regions):
        raise ValueError("must list each region once.")
    return regions


Regions = Annotated[tuple[Label, ...], at_most(MOST_REGIONS, "regions"), AfterValidator(_distinct)]


class Switchback(Section):
    window: Duration | None = None
    start: Moment | None = None
    days: Annotated[int, Field(strict=True, gt=0, le=LONGEST_DAYS)] | None = None
    regions: Regions | None = None
    balance: Balance | None = None
    together: Flag = False
    burn_in: Duration = timedelta(0)
    burn_out: Duration = timedelta(0)
    schedule: Location | None = None
    arm_variances: Flag = False
    region_effects: Flag = False

    @model_validator(mode="after")
    def _leaves_time_to_measure(self) -> Self:
        if self.window == timedelta(0):
            raise ValueError('has a window of no length. Use a length such as "2h".')
        if self.window is not None and self.burn_in + self.burn_out >= self.window:
            raise ValueError(
                f"has a window of {self.window}, of which burn_in and burn_out leave nothing. "
                "Lengthen the window, or shorten those."
            )
        return self


Fraction = Annotated[Number, Field(ge=0, le=1)]
Split = Annotated[Table[Positive], at_most(MOST_ARMS, "arms")]


class Phase(Section):
    """Units first exposed from `start` on are split like this; before any phase, by [split]."""

    start: Moment
    split: Split


class AssignmentSettings(Section):
    traffic: Fraction = 1.0
    layer: Name | None = None
    slice: tuple[Fraction, ...] | None = None
    stratify: Flag | None = None  # by default, whenever data.strata is set

    @property
    def share(self) -> float:
        """Of all units, that are enrolled."""
        return self.traffic * (self.slice[1] - self.slice[0] if self.slice else 1)


def check_assignment(
    split: Mapping[str, float] | None, phases: Sequence[Phase], settings: AssignmentSettings
) -> None:
    if (settings.layer is None) != (settings.slice is None):
        raise ValueError(
            "assignment.layer and assignment.slice go together. Name the layer, and this "
            'experiment\'s part of it, such as layer = "checkout" and slice = [0, 0.5].'
        )
    part = settings.slice
    if part is not None and not (len(part) == 2 and part[0] < part[1]):
        raise ValueError(
            f"assignment.slice = {list(part)} is not a part of the layer. Give its start and a "
            "larger end, such as [0, 0.5]."
        )
    if phases:
        _check_phases(split or phases[0].split, "[split]" if split else "the first", phases)


def _check_phases(arms: Mapping[str, float], source: str, phases: Sequence[Phase]) -> None:
    for phase in phases:
        if len(phase.split) < 2 or set(phase.split) != set(arms):
            raise ValueError(
                f"The phase that starts at {phase.start.isoformat()} lists "
                f"{listed(phase.split) if phase.split else 'no arm'}. Give every phase a share "
                f"for each arm of {source}, the control too."
            )
    if len({phase.start.tzinfo is None for phase in phases}) > 1:
        raise ValueError("Some [[phases]] start at a time with an offset. Write them all alike.")
    for earlier, later in pairwise(phases):
        if later.start <= earlier.start:
            raise ValueError(
                f"The phase that starts at {later.start.isoformat()} follows the one at "
                f"{earlier.start.isoformat()}. List [[phases]] in order, each with its own start."
            )


class Events(Section):
    source: Stored | None = None
    time: Name | None = None
    unit: Name | None = None  # by default, data.unit
    timezone: Zone | None = None


def check_events(design: str, events: Mapping[str, Events], metrics: Mapping[str, Metric]) -> None:
    if design == "switchback" and events:
        raise ValueError("[events] do not apply to a switchback, whose rows are its events.")
    for name, table in events.items():
        if table.time is None:
            raise ValueError(
                f"events.{name}.time is missing. Without it, events from before exposure would "
                f'count too. Under [events.{name}], set time = "..." to the column of times.'
            )
    for name, metric in metrics.items():
        if design == "switchback":
            _check_in_switchback(name, metric)
        if metric.events and metric.events not in events:
            raise ValueError(
                f"metrics.{name}.events = {quoted(metric.events)} names no event table."
                f"{suggestion(metric.events, events)} Describe it under [events.{metric.events}]."
            )


def _check_in_switchback(name: str, metric: Metric) -> None:
    if metric.events:
        raise ValueError(
            f"metrics.{name}.events does not apply to a switchback, whose rows are its events."
        )
    if metric.any or metric.needs_rows:
        kind = "any" if metric.any else "quantile" if metric.quantile else "statistic"
        raise ValueError(
            f"metrics.{name} has the kind {kind}, which a switchback cannot analyse. "
            "Use mean, sum, count or ratio."
        )
    if metric.count and (metric.cap or metric.predictors):
        raise ValueError(
            f"metrics.{name} counts rows, so in a switchback they have no value to "
            f"{'cap. Remove cap' if metric.cap else 'predict. Remove predictors'}."
        )


class PaybackSettings(Section):
    cost: Name
    margin: Name
    days: Positive | None = None  # over which the margin was measured; by default its `within`
    limit: Positive | None = None

    def days_of(self, margin: Metric) -> float:
        return self.days or (margin.within.total_seconds() / 86_400 if margin.within else 0.0)

    def check(self, design: str, metrics: Mapping[str, Metric]) -> None:
        if design != "factorial":
            raise ValueError('[payback] needs design = "factorial".')
        for key, name in (("cost", self.cost), ("margin", self.margin)):
            if name not in metrics:
                raise ValueError(
                    f"payback.{key} = {quoted(name)} is not a metric.{suggestion(name, metrics)} "
                    "Name one of the [metrics]."
                )
            if not (metrics[name].mean or metrics[name].sum):
                raise ValueError(f"payback.{key} = {quoted(name)} must be a mean or a sum.")
        if self.cost == self.margin:
            raise ValueError("payback.cost and payback.margin name the same metric. Name two.")
        if not self.days_of(metrics[self.margin]):
            raise ValueError(
                "payback.days is missing. Set it to the days over which the margin was measured."
            )
