"""The units that are in two tests, by their pair of arms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from armwise.common.look import Look
from armwise.common.units import Population
from armwise.data.engine import Table
from armwise.data.labels import as_labels
from armwise.data.rows import MOST_ARMS
from armwise.data.sources import Column
from armwise.data.sql import Expr, as_text, column, is_known
from armwise.data.summaries import Summary, summarize
from armwise.data.unit_arrays import position_among
from armwise.data.units import Units
from armwise.errors import ArmwiseError
from armwise.results.parallel import Cell, Interaction
from armwise.stats.fractions.model import Model
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import fit
from armwise.stats.policies.lack_of_fit import ArmValues, misfit


@dataclass(frozen=True)
class Crossed:
    population: (
        Population  # its arms are the cells' numbers, the second test's arm changing fastest
    )
    arms: tuple[list[str], list[str]]
    counts: Floats  # (first's arms, second's arms)


def cross(own: Population, other: Population, is_first: bool) -> Crossed:
    """`own` supplies the metrics; `is_first` says which of the two tests it is."""
    mine, theirs = list(own.shares), list(other.shares)
    first, second = (mine, theirs) if is_first else (theirs, mine)
    if len(first) * len(second) > MOST_ARMS:
        raise ArmwiseError(f"Two of the tests have more than {MOST_ARMS:,} pairs of arms.")
    arm = position_among(other.units.arm, theirs)
    known = other.units.table.where(is_known(arm))
    ids, arms = known.fetch([_id(other.units), arm], most=sum(other.units.per_arm.values()))
    engine = own.units.table.engine
    assigned = Table(engine, engine.upload({"other_id": ids, "other_arm": arms}))
    table = own.units.table.joined(assigned, _id(own.units).eq(column("other_id"))).kept()
    positions = position_among(own.units.arm, mine), column("other_arm")
    row, place = positions if is_first else positions[::-1]
    cell = as_text(row * len(second) + place)
    per_cell = table.tally(cell, MOST_ARMS + 1)
    per_cell.pop(None, 0)
    labels = [str(number) for number in range(len(first) * len(second))]
    counts = np.array([per_cell.get(label, 0) for label in labels], dtype=float)
    units = replace(own.units, table=table, arm=cell, per_arm=per_cell)
    population = replace(own, units=units, shares=dict.fromkeys(labels, 1 / len(labels)))
    return Crossed(population, (first, second), counts.reshape(len(first), len(second)))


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
    cells, count = summary.cells, crossed.counts.size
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
    additive = Model(crossed.counts.shape)
    test = misfit(ArmValues.of(own), additive.matrix(additive.policies()[filled]))
    if not test.df:
        return replace(blank, cells=tuple(shown), note="Too few pairs of arms have units to test.")
    return replace(blank, cells=tuple(shown), df=test.df, p_value=look.p_value(test.p_value))


def _id(units: Units) -> Expr:
    """As text, since one table may store the ids as numbers and the other not."""
    assert units.id is not None
    (kind,) = units.table.derive(units.table.query([units.id])).columns().values()
    return as_labels(Column("unit", units.id, kind))
