"""The sections of an experiment file."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, TypeAdapter, WrapValidator, model_validator

from armwise.metrics import Metric
from armwise.spec.fields import (
    USUAL_SIZE,
    Amount,
    Count,
    Flag,
    FrozenMap,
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
from armwise.spec.remote import Stored
from armwise.spec.times import LONGEST_DAYS, Duration, End, Moment, Span, Zone, in_zone
from armwise.text import folded, listed, quoted, suggestion


class Prior(Section):
    """A normal distribution of the lift toward the better side; 0.02 is 2%."""

    mean: Amount = 0.0
    """The expected lift; 0.02 is 2%."""
    sd: Positive
    """The standard deviation of lifts."""


class AnalysisSettings(Section):
    alpha: Annotated[Number, Field(gt=0, lt=0.5), USUAL_SIZE] = 0.05
    """The two-sided error rate."""
    power: Share = 0.8
    """The chance of a clear result that plans aim for."""
    as_of: Moment | None = None
    """Analyse as of this time. Default: the latest in any table."""
    sequential: Flag | None = None
    """Whether results hold under any number of looks. Default: until the end."""
    planned_units: Annotated[Count, Field(le=MOST_PLANNED_UNITS)] | None = None
    """The size at which the test is to end."""
    path_points: Annotated[int, Field(strict=True, ge=0, le=MOST_PATH_POINTS)] | None = None
    """The most days on each effect's path over time; 0 for none."""
    prior: Prior | None = None
    """A normal prior for the lift toward the better side. Default: flat."""


class BootstrapSettings(Section):
    resamples: Annotated[Count, Field(ge=200, le=MOST_RESAMPLES)] = 2_000
    """How many resamples to draw."""


class Personalization(Section):
    features: Names = ()
    """Columns from before the test by which policies are chosen."""
    metric: Name | None = None
    """The metric to improve. Default: the first primary one."""
    models: Names = ()
    """Any of linear, lasso, logit-lasso and knn."""
    unlaunched: Flag = False
    """Whether to recommend policies that were not launched."""
    always: Flag = False
    """Whether to recommend by the learned rule even if its gain is not clear."""


def _distinct(regions: tuple[str, ...]) -> tuple[str, ...]:
    regions = tuple(region.strip() for region in regions)
    if not regions or len(set(map(folded, regions))) < len(regions):
        raise ValueError("must list each region once.")
    return regions


Regions = Annotated[tuple[Label, ...], at_most(MOST_REGIONS, "regions"), AfterValidator(_distinct)]


class Outage(Section):
    """A span of time in which the rows are unknown, or the arms were not served."""

    start: Moment
    """Its first moment."""
    end: End
    """When it was over. A date without a time includes that day."""
    regions: Regions | None = None
    """The regions of a switchback that it affected. Default: all."""

    @model_validator(mode="after")
    def _ends_after_it_starts(self) -> Self:
        if (self.start.tzinfo is None) != (self.end.tzinfo is None):
            raise ValueError("has a span with an offset at one end only. Write both alike.")
        if self.end <= self.start:
            raise ValueError(
                f"has a span from {self.start.isoformat()} that does not end after it starts. "
                "Correct it."
            )
        return self


def _day_or_span(value: object, _: object) -> datetime | Outage:
    """Validate one form only, as a union would report the failures of both."""
    if isinstance(value, Mapping | Outage):
        return Outage.model_validate(value)
    return TypeAdapter[datetime](Moment).validate_python(value)


_USUAL_SHARE = 0.5  # of an effect, that arrives late


class Planning(Section):
    units_per_day: Positive | None = None
    """New units a day, in place of the forecast from the history."""
    start: Moment | None = None
    """The test's first day. Default: the day after the history."""
    outages: tuple[Annotated[Moment | Outage, WrapValidator(_day_or_span)], ...] = ()
    """Days, or spans with a start, an end and perhaps regions, whose rows are left out."""
    carryover: Duration | None = None
    """The longest that an arm acts after its window, such as 30m. The analysis allows for it."""
    carryover_share: Annotated[Number, Field(gt=0, le=1)] = _USUAL_SHARE
    """The share of the effect that arrives that late."""

    @model_validator(mode="after")
    def _says_how_late(self) -> Self:
        if self.carryover is None and self.carryover_share != _USUAL_SHARE:
            raise ValueError(
                'has a carryover_share, but no carryover. Add one such as carryover = "30m", or '
                "remove the share."
            )
        return self

    def outage_spans(self, zone: ZoneInfo) -> list[Span]:
        """Every outage in seconds since 1970. A bare date or time stands for its whole day."""
        spans = []
        for outage in self.outages:
            if isinstance(outage, Outage):
                start, end = in_zone(outage.start, zone), in_zone(outage.end, zone)
                spans.append(Span(start.timestamp(), end.timestamp(), outage.regions))
            else:
                day = in_zone(outage, zone).replace(hour=0, minute=0, second=0, microsecond=0)
                spans.append(Span(day.timestamp(), (day + timedelta(days=1)).timestamp()))
        return spans


Balance = Literal["none", "window", "region-day"]


class Switchback(Section):
    window: Duration | None = None
    """How long an arm lasts, such as "2h"."""
    start: Moment | None = None
    """The first moment. Default: local midnight of the data's first day."""
    days: Annotated[int, Field(strict=True, gt=0, le=LONGEST_DAYS)] | None = None
    """How long the test runs."""
    regions: Regions | None = None
    """The regions in the test. Default: those in the data or the history."""
    joins: Table[Moment] = FrozenMap({})
    """The regions that enter the test late, each with the time at which it does."""
    alternating: Flag = False
    """Whether the schedule was not random, and so is analysed by a model."""
    balance: Balance | None = None
    """Coin flips, or each arm's share within each window or each region's day."""
    together: Flag = False
    """Whether all regions get the same arm."""
    burn_in: Duration = timedelta(0)
    """Time at the start of every window whose rows are left out."""
    burn_out: Duration = timedelta(0)
    """Time at the end of every window whose rows are left out."""
    schedule: Location | None = None
    """A table of region, start, end and arm to analyse by."""
    neighbours: Location | None = None
    """A table of region and neighbour: pairs that can affect each other, both ways."""
    arm_variances: Flag = False
    """Whether the multilevel model gives each arm its own variances."""
    region_effects: Flag = False
    """Whether the multilevel model lets the effect vary by region."""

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

    @model_validator(mode="after")
    def _joins_are_regions(self) -> Self:
        if len(set(map(folded, self.joins))) < len(self.joins):
            raise ValueError("has a region twice in joins. List each once.")
        for region in self.joins if self.regions else ():
            if folded(region) not in map(folded, self.regions or ()):
                raise ValueError(
                    f"has {quoted(region)} in joins, but not in regions."
                    f"{suggestion(region, self.regions or ())} List it in both."
                )
        return self


def check_regions(planning: Planning, column: str | None) -> None:
    if column is None and any(isinstance(one, Outage) and one.regions for one in planning.outages):
        raise ValueError(
            "planning.outages names regions, but data.region is not set. In a switchback, set it "
            "to their column; otherwise remove regions."
        )


Fraction = Annotated[Number, Field(ge=0, le=1)]
Split = Annotated[Table[Positive], at_most(MOST_ARMS, "arms")]


class Phase(Section):
    """Units first exposed from `start` on are split like this; before any phase, by [split]."""

    start: Moment
    """Units first exposed from this time on follow this phase's split."""
    split: Split
    """Each arm's share in this phase."""


class AssignmentSettings(Section):
    traffic: Fraction = 1.0
    """The share of units to enrol."""
    layer: Name | None = None
    """A name shared by experiments that must not share units."""
    slice: tuple[Fraction, ...] | None = None
    """This experiment's part of the layer, such as [0, 0.5]."""
    stratify: Flag | None = None
    """Whether to balance the arms within data.strata. Default: if there are any."""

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
    """The events: a file or glob relative to this file, or a remote table."""
    time: Name | None = None
    """The column of event times."""
    unit: Name | None = None
    """The column of ids. Default: the name in data.unit."""
    timezone: Zone | None = None
    """For this table's times without an offset. Default: data.timezone."""
    id: Name | None = None
    """The column of event ids. An id counts once, at its earliest time."""
    region: Name | None = None
    """A switchback's column of regions. Default: the name in data.region."""


def check_events(events: Mapping[str, Events], metrics: Mapping[str, Metric]) -> None:
    for name, table in events.items():
        if table.time is None:
            raise ValueError(
                f"events.{name}.time is missing. Without it, events from before exposure would "
                f'count too. Under [events.{name}], set time = "..." to the column of times.'
            )
    for name, metric in metrics.items():
        if metric.events and metric.events not in events:
            raise ValueError(
                f"metrics.{name}.events = {quoted(metric.events)} names no event table."
                f"{suggestion(metric.events, events)} Describe it under [events.{metric.events}]."
            )


class PaybackSettings(Section):
    cost: Name
    """The metric that holds what a policy costs per unit."""
    margin: Name
    """The metric that holds what a unit earns, before that cost."""
    days: Positive | None = None
    """The days over which the margin was measured. Default: its within."""
    limit: Positive | None = None
    """The longest acceptable payback, in days."""

    def days_of(self, margin: Metric) -> float:
        window = margin.within - (margin.after or timedelta(0)) if margin.within else timedelta(0)
        return self.days or window / timedelta(days=1)

    def check(self, metrics: Mapping[str, Metric]) -> None:
        for key, name in (("cost", self.cost), ("margin", self.margin)):
            if name not in metrics:
                raise ValueError(
                    f"payback.{key} = {quoted(name)} is not a metric.{suggestion(name, metrics)} "
                    "Name one of the [metrics]."
                )
            metric = metrics[name]
            if not (metric.is_row_mean or (metric.is_total and metric.columns)):
                raise ValueError(f"payback.{key} = {quoted(name)} must be a mean or a sum.")
        if self.cost == self.margin:
            raise ValueError("payback.cost and payback.margin name the same metric. Name two.")
        if not self.days_of(metrics[self.margin]):
            raise ValueError(
                "payback.days is missing. Set it to the days over which the margin was measured."
            )
