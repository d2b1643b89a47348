"""Rows that each drew their own arm, but move together within a cluster (data.cluster)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from armwise.designs.units.population import Population
from armwise.errors import ArmwiseError
from armwise.reduce.regression import regress
from armwise.spec.limits import MOST_ARMS
from armwise.sql.expressions import (
    Expr,
    as_text,
    call,
    column,
    count_rows,
    count_units,
    count_where,
    is_blank,
    is_known,
    number,
)
from armwise.sql.table import Projection, Table
from armwise.stats.moments import Floats
from armwise.stats.sandwich import SandwichFit
from armwise.text import counted, quoted

TOO_FEW = "There is no estimate: too few units bear on this effect to show its noise."
_ARM = "arm_of_terms"
# So many clusters should hold several arms, before too few of them means anything.
_FEWEST_EXPECTED, _LEAST_MIXED = 20, 0.2
_FEW_CLUSTERS = 30  # as clusters of one size


def fit_rows(population: Population, metric: str, terms: Sequence[Expr]) -> SandwichFit:
    """Regress a metric on an intercept, these terms of the units' table, and its covariates."""
    covariates, strata = population.covariates[metric], population.spec.data.strata
    return regress(population.units, metric, terms, covariates, strata)


def unadjusted(population: Population) -> Population:
    return replace(population, covariates={name: [] for name in population.covariates})


def fit_arms(population: Population, metric: str, terms: Floats) -> SandwichFit:
    """The same for terms that have a row per arm, the intercept first. A zero row stays out."""
    units, used = population.units, terms[:, 0] > 0
    sent = {f"term{at}": own.copy() for at, own in enumerate(terms[used, 1:].T)}
    names = np.array(list(population.shares), dtype=object)[used]
    arms = Table.uploaded(units.table.engine, [{_ARM: names, **sent}])
    table = units.table.joined(arms, units.arm.eq(as_text(column(_ARM))))
    joined = replace(population, units=replace(units, table=table))
    return fit_rows(joined, metric, list(map(column, sent)))


def notes_on(population: Population, drawn: Mapping[str, Expr]) -> list[str]:
    """A note on the clusters. Refuses blank ones, and columns of `drawn` that they do not mix."""
    units, name = population.units, quoted(population.spec.data.cluster)
    if units.cluster is None:
        return []
    own = Projection("cluster")
    label, size = own.add(units.cluster), own.add(count_units(units.weight) * number(1))
    mixed = [own.add(call("MIN", value).neq(call("MAX", value))) for value in drawn.values()]
    clusters = own.of(units.table.where(is_known(units.arm)), by=[units.cluster])
    measures = [count_where(is_blank(label)), count_rows(), count_where(size > number(1))]
    measures += [call("SUM", size), call("SUM", size * size), *map(count_where, mixed)]
    blank, count, several, total, squares, *mixing = clusters.summarize(measures)
    if blank:
        raise ArmwiseError(
            f"The cluster column {name} is blank in some rows. Fill in who they belong to; a row "
            "that belongs to nobody else needs an id of its own."
        )
    for (title, value), found in zip(drawn.items(), mixing, strict=True):
        if found < _LEAST_MIXED * several and _should_mix(population, value, several, found):
            raise ArmwiseError(
                f"{quoted(title)} hardly ever changes within {name}, so its rows did not each "
                f"draw their own. If that column was randomised, set unit = {name} under [data], "
                "in place of cluster."
            )
    note = f"Errors are cluster-robust, over {counted(count, 'value')} of {name}."
    if (effective := total**2 / squares) < min(_FEW_CLUSTERS, count / 2):
        note += f" A few hold most rows, so they weigh as {effective:.0f} of one size would."
    return [note]


def _should_mix(population: Population, value: Expr, clusters: int, found: int) -> bool:
    """Whether far more of the clusters with several units would mix, if units drew their own."""
    units = population.units
    _, sizes = units.table.fetch([count_units(units.weight)], [value], MOST_ARMS + 1)
    expected = clusters * (1 - np.sum((sizes / sizes.sum()) ** 2))
    return bool(found < _LEAST_MIXED * expected and (expected > _FEWEST_EXPECTED or not found))
