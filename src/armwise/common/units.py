"""The units of an A/B or factorial experiment, or of its history, as an open table."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from armwise.common.adjustments import (
    predictor_balance,
    stored,
    with_caps,
    with_earlier,
    with_predicted,
)
from armwise.common.arms import planned_shares
from armwise.common.events import with_events
from armwise.common.inputs import Inputs, Location
from armwise.common.launched import Launched, arm_columns, launched_arms
from armwise.common.requirements import require_exposures, require_metrics, required
from armwise.data.as_of import up_to_as_of
from armwise.data.engine import Kind
from armwise.data.filters import open_chosen
from armwise.data.rows import Rows, read_rows, wanted_columns
from armwise.data.sources import Column, Source
from armwise.data.sql import text
from armwise.data.units import Units, read_units
from armwise.errors import ArmwiseError
from armwise.results.records import Check
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.support import require_supported

EVERYONE = "all"  # the one arm of a history


@dataclass(frozen=True)
class Population:
    rows: Rows
    units: Units
    shares: Mapping[str, float]  # of each arm by plan, the control first
    covariates: Mapping[str, list[str]]  # of each metric in `units.outcomes`
    launched: Launched | None = None  # in a factorial experiment
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()


@contextmanager
def open_experiment(inputs: Inputs) -> Iterator[Population]:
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
def open_history(inputs: Inputs, where: Location | None = None) -> Iterator[Population]:
    """Rows without arms; by default those of data.history."""
    with _opened(inputs.spec, where or inputs.history, {}) as (source, notes):
        rows = read_rows(source, inputs.spec, Column("arm", text(EVERYONE), Kind.TEXT))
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
    spec: ExperimentSpec, where: Location, arms: Mapping[str, str]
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
    return Population(rows, units, shares, covariates, None, checks, notes)
