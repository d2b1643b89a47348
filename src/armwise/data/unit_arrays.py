"""A row per unit in memory, for the methods that need more than moments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.data.rows import MOST_LEVELS
from armwise.data.sql import Expr, is_known, number, text
from armwise.data.units import Units
from armwise.stats.moments import Floats, Indices, Mask


@dataclass(frozen=True)
class Values:
    """One metric: an arm's value is its total numerator over its total denominator."""

    numerator: Floats
    denominator: Floats
    present: Mask


@dataclass(frozen=True)
class Labels:
    levels: tuple[str | None, ...]  # sorted, with blank last
    level: Indices


@dataclass(frozen=True)
class UnitArrays:
    """In an order that depends only on what the table holds, so that seeded results repeat."""

    arm: Indices
    outcomes: Mapping[str, Values]
    numeric: Mapping[str, Floats]  # (units, parts) each; a blank is NaN
    categories: Mapping[str, Labels]
    id: NDArray[Any] | None
    extra: tuple[NDArray[Any], ...]


def fetch_units(
    units: Units,
    arms: Sequence[str],
    metrics: Sequence[str],
    descriptors: Sequence[str],
    *,
    with_id: bool = False,
    extra: Sequence[Expr] = (),
    where: Expr | None = None,
) -> UnitArrays:
    """The units of `arms`, which are numbered in that order."""
    known, table = units.covariates, units.table
    levels = {
        name: sorted(table.tally(label, MOST_LEVELS + 1), key=lambda x: (x is None, x))
        for name, label in known.categories.items()
        if name in descriptors
    }
    numeric = {name: known.numeric[name] for name in descriptors if name in known.numeric}
    arm = position_among(units.arm, arms)
    values = [arm]
    values += [part.value for parts in numeric.values() for part in parts]
    values += [position_among(known.categories[name], own) for name, own in levels.items()]
    for outcome in (units.outcomes[name] for name in metrics):
        denominator = outcome.denominator.value if outcome.denominator else number(1)
        values += [outcome.numerator, denominator, outcome.presence_key]
    values += extra
    order = [exp.convert(i + 1) for i in range(len(values))] if units.id is None else [units.id]
    values += [units.id] if with_id and units.id is not None else []
    named = [value.as_(f"r{i}") for i, value in enumerate(values)]
    query = table.query(named, exp.and_(is_known(arm), where)).order_by(*order)
    found = iter(table.engine.fetch(query))

    def floats() -> Floats:
        return np.asarray(np.ma.filled(next(found).astype(float, copy=False), np.nan))

    arm_of = np.asarray(next(found), dtype=np.intp)
    numbers = {
        name: np.array([floats() for _ in parts]).reshape(len(parts), len(arm_of)).T
        for name, parts in numeric.items()
    }
    labels = {
        name: Labels(tuple(own), np.asarray(next(found), np.intp)) for name, own in levels.items()
    }
    outcomes = {name: Values(floats(), floats(), floats() > 0) for name in metrics}
    more = tuple(next(found) for _ in extra)
    return UnitArrays(arm_of, outcomes, numbers, labels, next(found, None), more)


def position_among(label: Expr, labels: Sequence[str | None]) -> Expr:
    """The label's index in `labels`, in which None comes last; blank if it is none of them."""
    otherwise = exp.convert(len(labels) - 1) if None in labels else exp.null()
    position = exp.case(label)
    for index, known in enumerate(labels):
        if known is not None:
            position = position.when(text(known), exp.convert(index), copy=False)
    return position.else_(otherwise) if position.args["ifs"] else otherwise
