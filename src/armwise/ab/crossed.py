"""The units that are in two tests, by their pair of arms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from armwise.common.look import Look
from armwise.common.phases import phase_number
from armwise.common.units import Population
from armwise.data.engine import Engine, Table
from armwise.data.labels import as_labels
from armwise.data.sources import Column
from armwise.data.sql import Expr, as_double, as_text, column, count_rows, is_known
from armwise.data.summaries import Summary, summarize
from armwise.data.unit_arrays import position_among
from armwise.data.units import Units
from armwise.errors import ArmwiseError
from armwise.results.parallel import Cell, Interaction
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.stats.fractions.model import Model
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, numbered
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import fit
from armwise.stats.policies.lack_of_fit import ArmValues, misfit

_PHASES, _MOST = "(the pair of phases)", 1_000_000


@dataclass(frozen=True)
class Crossed:
    population: (
        Population  # its arms are the cells' numbers, the second test's arm changing fastest
    )
    arms: tuple[list[str], list[str]]
    counts: Floats  # (pairs of phases, first's arms, second's arms)


Test = tuple[ExperimentSpec, Population]


def cross(own: Test, other: Test, is_first: bool) -> Crossed:
    """`own` supplies the metrics; `is_first` says which of the two tests it is."""
    population, units = own[1], own[1].units
    mine, theirs = list(population.shares), list(other[1].shares)
    first, second = (mine, theirs) if is_first else (theirs, mine)
    if len(first) * len(second) > MOST_ARMS:
        raise ArmwiseError(f"Two of the tests have more than {MOST_ARMS:,} pairs of arms.")
    assigned = _assigned(other, units.table.engine)
    table = units.table.joined(assigned, _id(units).eq(column("other_id"))).kept()
    positions = position_among(units.arm, mine), column("other_arm")
    row, place = positions if is_first else positions[::-1]
    cell = row * len(second) + place
    phase = phase_number(*own) * (len(other[0].phases) + 1) + column("other_phase")
    phases, cells, sizes = table.where(is_known(cell)).fetch(
        [count_rows()], [as_double(phase), cell], _MOST
    )
    phases = numbered(phases)
    counts = np.zeros((phases.max(initial=0) + 1, len(first) * len(second)))
    counts[phases, cells] = sizes

    # Only what both tests adjust for is known to come before both exposures.
    covariates = {
        metric: [*(name for name in stated if name in other[0].covariates), _PHASES]
        for metric, stated in population.covariates.items()
    }
    categories = {**units.covariates.categories, _PHASES: as_text(phase)}
    per_cell = {str(number): int(size) for number, size in enumerate(counts.sum(axis=0))}
    units = replace(
        units,
        table=table,
        arm=as_text(cell),
        per_arm=per_cell,
        covariates=replace(units.covariates, categories=categories),
    )
    shares = dict.fromkeys(per_cell, 1 / len(per_cell))
    population = replace(population, units=units, shares=shares, covariates=covariates)
    return Crossed(population, (first, second), counts.reshape(-1, len(first), len(second)))


def _assigned(test: Test, engine: Engine) -> Table:
    """Each unit's id, arm and phase, as a table of that engine."""
    units, names = test[1].units, ("other_id", "other_arm", "other_phase")
    arm = position_among(units.arm, list(test[1].shares))
    table, values = units.table.where(is_known(arm)), [_id(units), arm, phase_number(*test)]
    if table.engine is engine:
        return table.derive(table.query([v.as_(n) for n, v in zip(names, values, strict=True)]))
    return Table.uploaded(engine, (dict(zip(names, b, strict=True)) for b in table.stream(values)))


def interactions_in(
    crossed: Crossed, names: tuple[str, str], metrics: Sequence[str], look: Look
) -> Iterator[Interaction]:
    population = crossed.population
    covariates = {name: population.covariates[name] for name in metrics}
    for name, summary in summarize(population.units, list(population.shares), covariates).items():
        blank = Interaction(
            first=names[0],
            second=names[1],
            metric=name,
            units=int(summary.cells.moments.count.sum()),
            df=None,
            p_value=None,
            cells=(),
        )
        try:
            yield _tested(blank, crossed, summary, look)
        except NotEstimableError as error:
            yield replace(blank, note=str(error))


def _tested(blank: Interaction, crossed: Crossed, summary: Summary, look: Look) -> Interaction:
    """An interaction is whatever the cells' values show beyond the sum of the two effects."""
    cells, count = summary.cells, crossed.counts[0].size
    filled = [cell for cell in range(count) if cells.units(cell) > 1]
    own = fit(cells, np.eye(count)[:, filled], summary.skew_from)
    values = dict(
        zip(filled, contrasts(own, np.eye(len(filled)), np.zeros(len(filled))), strict=True)
    )
    shown = []
    for cell, (first, second) in enumerate(product(*crossed.arms)):
        value = values.get(cell)
        low, high = value.interval(look.spec.analysis.alpha) if value else (None, None)
        shown.append(
            Cell(
                first_arm=first,
                second_arm=second,
                units=cells.units(cell),
                value=value.estimate if value else None,
                ci_low=low,
                ci_high=high,
            )
        )
    additive = Model(crossed.counts.shape[1:])
    test = misfit(ArmValues.of(own), additive.matrix(additive.policies()[filled]))
    if not test.df:
        return replace(blank, cells=tuple(shown), note="Too few pairs of arms have units to test.")
    return replace(blank, cells=tuple(shown), df=test.df, p_value=look.p_value(test.p_value))


def _id(units: Units) -> Expr:
    """As text, since one table may store the ids as numbers and the other not."""
    assert units.id is not None
    (kind,) = units.table.derive(units.table.query([units.id])).columns().values()
    return as_labels(Column("unit", units.id, kind))
