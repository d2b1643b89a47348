"""Some of an experiment's units, as an experiment of their own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from armwise.common.look import Look
from armwise.common.units import Population
from armwise.data.sql import Expr, all_of, count_where, is_known
from armwise.results.records import Arm, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS

# Gives the same effects in the same order for any subset, before `Look.seen`.
Estimator = Callable[[Population, Look], Sequence[Effect]]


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


def look_at(spec: ExperimentSpec, population: Population) -> Look:
    """A test whose units are all enrolled has not ended while their windows are open."""
    deciding = [name for name, metric in spec.metrics.items() if metric.role != "secondary"]
    return Look.at(spec, max(measured_size(population, deciding), 1))


def arms_of(population: Population) -> tuple[Arm, ...]:
    return tuple(
        Arm(arm=label, units=population.units.per_arm.get(label, 0), planned_share=share)
        for label, share in population.shares.items()
    )
