"""The units of an A/B or factorial experiment, or of its history, as an open table."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import Any

from sqlglot import exp

from armwise.designs.units.adjustments import (
    predictor_balance,
    stored,
    with_caps,
    with_earlier,
    with_predicted,
)
from armwise.designs.units.events import with_events
from armwise.errors import ArmwiseError
from armwise.io.sources import Column, Source
from armwise.reduce.arms import match_label, planned_shares
from armwise.reduce.filters import open_chosen, up_to_as_of
from armwise.reduce.rows import MOST_SEGMENT_LEVELS, Rows, read_rows, wanted_columns
from armwise.reduce.summaries import Summary, summarize
from armwise.reduce.units import Units, read_units
from armwise.results.analysis import Arm, Check, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, TableLocation, require_exposures, require_metrics, required
from armwise.spec.limits import MOST_ARMS
from armwise.spec.support import require_supported
from armwise.spec.times import in_zone
from armwise.sql.expressions import (
    Expr,
    all_of,
    count_where,
    is_blank,
    is_known,
    number,
    text,
    when,
)
from armwise.sql.table import ColumnType
from armwise.text import listed, natural_order
from armwise.workflows.interim import InterimAnalysis

EVERYONE = "all"  # the one arm of a history


@dataclass(frozen=True)
class Population:
    spec: ExperimentSpec
    rows: Rows
    units: Units
    shares: Mapping[str, float]  # of each arm by plan, the control first
    covariates: Mapping[str, list[str]]  # of each metric in `units.outcomes`
    launched: Any = None  # in a factorial experiment
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()

    @cached_property
    def summaries(self) -> Mapping[str, Summary]:
        return summarize(self.units, list(self.shares), self.covariates)

    def by_phase(self) -> dict[datetime | None, "Population"]:
        return in_phases(self.spec, self)

    def by_segment(self, column: str) -> dict[str | None, "Population"]:
        label = self.units.covariates.categories[column]
        levels = self.units.table.tally(label, most=MOST_SEGMENT_LEVELS + 1)
        covariates = {k: [x for x in own if x != column] for k, own in self.covariates.items()}
        whole = replace(self, covariates=covariates)
        parts = {
            level: subset(whole, is_blank(label) if level is None else label.eq(text(level)))
            for level in sorted(levels, key=lambda x: (x is None, natural_order(x or "")))
        }
        return {level: part for level, part in parts.items() if size_of(part)}

    def cumulative(self, days: Sequence[date]) -> dict[date, "Population"]:
        assert self.units.exposed
        ends = (datetime.combine(day + timedelta(1), time(), self.spec.data.zone) for day in days)
        return {
            day: subset(self, self.units.exposed.seconds < number(end.timestamp()))
            for day, end in zip(days, ends, strict=True)
        }


@contextmanager
def open_source(
    inputs: Inputs, arm_columns: Mapping[str, str]
) -> Iterator[tuple[Source, tuple[str, ...]]]:
    required(inputs.source.source, "data.source")
    with _opened(inputs.spec, inputs.source, arm_columns) as opened:
        yield opened


def read_population(
    inputs: Inputs, source: Source, arm: Column, shares: Mapping[str, float], notes: Sequence[str]
) -> Population:
    population = _population(inputs, source, read_rows(source, inputs.spec, arm), shares, False)
    return replace(population, notes=(*notes, *population.notes))


@contextmanager
def open_experiment(inputs: Inputs) -> Iterator[Population]:
    from armwise.designs.factorial.match_arms import arm_columns, launched_arms

    spec, launched = inputs.spec, None
    required(inputs.source.source, "data.source")
    if spec.design == "factorial":
        columns = arm_columns(spec)
    else:
        columns = {required(spec.data.arm, "data.arm"): "data.arm"}
    with _opened(spec, inputs.source, columns) as (source, notes):
        if spec.design == "factorial":
            launched, source, arm = launched_arms(source, inputs)
            rows = read_rows(source, spec, arm)
            shares = {one.name: one.share for one in launched.arms}
        else:
            arm = source.columns[str(spec.data.arm)]
            rows = read_rows(source, spec, arm)
            shares = planned_shares(spec, rows.per_arm, arm.name)
        population = _population(inputs, source, rows, shares, is_history=False)
        yield replace(population, launched=launched, notes=(*notes, *population.notes))


@contextmanager
def open_history(inputs: Inputs, where: TableLocation | None = None) -> Iterator[Population]:
    """Rows without arms; by default those of data.history."""
    with _opened(inputs.spec, where or inputs.history, {}) as (source, notes):
        rows = read_rows(source, inputs.spec, Column("arm", text(EVERYONE), ColumnType.TEXT))
        population = _population(inputs, source, rows, {EVERYONE: 1.0}, is_history=True)
        yield replace(population, notes=(*notes, *population.notes))


def require_unit_totals(units: Units, names: Sequence[str]) -> None:
    for name in names:
        if units.outcomes[name].denominator:
            raise ArmwiseError(
                f"Payback needs each unit's total, but metrics.{name} is a mean over several rows "
                "or events of a unit. Make it a sum, of a column that holds each amount once."
            )


@contextmanager
def _opened(
    spec: ExperimentSpec, where: TableLocation, arms: Mapping[str, str]
) -> Iterator[tuple[Source, tuple[str, ...]]]:
    source, wanted = required(where.source, where.key), wanted_columns(spec, arms)
    require_metrics(spec)
    require_exposures(spec)
    require_supported(spec, "rows")
    with open_chosen(source, wanted, spec.data, where.folder, where.key) as (chosen, notes):
        opened, on_as_of = (
            (chosen, ()) if where.key == "data.history" else up_to_as_of(chosen, spec)
        )
        yield opened, (*notes, *on_as_of)


def _population(
    inputs: Inputs, source: Source, rows: Rows, shares: Mapping[str, float], is_history: bool
) -> Population:
    spec = inputs.spec
    events = with_events(inputs, source, rows, read_units(rows, spec), is_history)
    units, on_caps = with_caps(events.units, spec)
    units = stored(with_earlier(units, events.earlier, spec), spec)
    units, on_models = with_predicted(units, spec)
    outcomes = {name: units.outcomes[name] for name in spec.metrics if name in units.outcomes}
    covariates = {name: units.covariates.usable_for(spec.metrics[name], spec) for name in outcomes}
    checks = (*events.checks, *filter(None, [predictor_balance(units, list(shares), spec)]))
    notes = (*rows.notes, *units.covariates.notes, *events.notes, *on_caps, *on_models)
    units = replace(units, outcomes=outcomes)
    return Population(spec, rows, units, shares, covariates, None, checks, notes)


# Gives the same effects in the same order for any subset, before `Look.seen`.
Estimator = Callable[[Population, InterimAnalysis], Sequence[Effect]]


def subset(population: Population, condition: Expr) -> Population:
    units = population.units
    table = units.table.where(condition)
    per_arm = table.tally(units.arm, most=MOST_ARMS + 1)
    crossing = per_arm.pop(None, 0)
    row_values = {
        name: replace(rows, table=rows.table.where(condition)) if rows.id is None else rows
        for name, rows in units.row_values.items()
    }
    units = replace(units, table=table, per_arm=per_arm, crossing=crossing, row_values=row_values)
    return replace(population, units=units)


def size_of(population: Population) -> int:
    return sum(population.units.per_arm.values())


def measured_size(population: Population, metrics: Iterable[str]) -> int:
    """The fewest units whose window has closed, in any of these metrics."""
    units = population.units
    closed = [units.closed[name] for name in metrics if name in units.closed]
    counts = [count_where(all_of([is_known(units.arm), condition])) for condition in closed]
    return int(min([size_of(population), *units.table.summarize(counts)]))


def look_at(spec: ExperimentSpec, population: Population) -> InterimAnalysis:
    """A test whose units are all enrolled has not ended while their windows are open."""
    deciding = [name for name, metric in spec.metrics.items() if metric.role != "secondary"]
    return InterimAnalysis.at(spec, max(measured_size(population, deciding), 1))


def arms_of(population: Population) -> tuple[Arm, ...]:
    return tuple(
        Arm(arm=label, units=population.units.per_arm.get(label, 0), planned_share=share)
        for label, share in population.shares.items()
    )


def phase_starts(spec: ExperimentSpec) -> list[datetime | None]:
    """The first phase has no start."""
    return [None, *(in_zone(phase.start, spec.data.zone) for phase in spec.phases)]


def phase_number(spec: ExperimentSpec, population: Population) -> Expr:
    phase, exposed = exp.convert(0), population.units.exposed
    for index, start in enumerate(filter(None, phase_starts(spec)), 1):
        if exposed is None:
            raise ArmwiseError("[[phases]] need each unit's date. Set data.time to that column.")
        phase = when(exposed.seconds >= number(start.timestamp()), exp.convert(index), phase)
    return phase


def phase_shares(
    spec: ExperimentSpec, first: Mapping[str, float], phase: int
) -> Mapping[str, float]:
    if not phase:
        return first
    split = spec.phases[phase - 1].split
    if unplanned := [arm for arm in first if not match_label(arm, split)]:
        raise ArmwiseError(
            f"The data hold {listed(unplanned)}, but [[phases]] list only {listed(split)}. "
            "Give every arm its share in every phase."
        )
    return {arm: split[match_label(arm, split) or ""] / sum(split.values()) for arm in first}


def in_phases(spec: ExperimentSpec, population: Population) -> dict[datetime | None, Population]:
    """Each phase that has units, by its start."""
    if not spec.phases or not size_of(population):
        return {None: population}
    phase, parts = phase_number(spec, population), {}
    for index, start in enumerate(phase_starts(spec)):
        if size_of(part := subset(population, phase.eq(index))):
            parts[start] = replace(part, shares=phase_shares(spec, population.shares, index))
    return parts
