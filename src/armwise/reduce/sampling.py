"""Sampling units, or reading them in parts, alike on every engine and in any row order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.reduce.units import Outcome
from armwise.sql.expressions import Expr, as_text, call, number, or_zero, text, when
from armwise.sql.table import Table, concatenated
from armwise.stats.moments import Floats, Indices

MOST_UNITS = 1_000_000  # in memory at once
# With however many rows each, since fewer units would not show how units differ.
LEAST_SHARE = 1 / 20
_MOST_STRATA = 100_000
_FEWEST_IN_STRATUM = 50  # expected, so that none comes out empty
_DIGITS = 10  # of a hash, in hexadecimal


def digest(salt: str, identity: Sequence[Expr]) -> Expr:
    """A hash in hexadecimal, which is the same on every engine."""
    parts = [call("COALESCE", as_text(value), text("")) for value in identity]
    return call("MD5", call("CONCAT_WS", text(":"), text(salt), *parts))


def id_order(unit: Expr) -> list[Expr]:
    """Sort keys that order ids alike, be they stored as numbers or as text."""
    return [call("LENGTH", as_text(unit)), as_text(unit)]


def row_number(order: Sequence[Expr], among: Sequence[Expr] = ()) -> Expr:
    return exp.Window(
        this=exp.RowNumber(),
        partition_by=[value.copy() for value in among],
        order=exp.Order(expressions=[value.copy() for value in order]),
    )


@dataclass(frozen=True)
class Sampling:
    """A stratified sample of up to `size` units, allocated half in proportion and half evenly."""

    stratum: Expr  # a double
    sizes: Mapping[float, int]  # the units of each stratum
    size: float
    seed: int

    @classmethod
    def uniform(cls, units: int, seed: int) -> "Sampling | None":
        """A simple random sample that fits in memory; None if all the units do."""
        return cls(number(0), {0.0: units}, MOST_UNITS, seed) if units > MOST_UNITS else None

    @classmethod
    def stratified(cls, table: Table, stratum: Expr, size: float, seed: int) -> "Sampling":
        return cls(stratum, table.tally(stratum, _MOST_STRATA), size, seed)

    def keeps(self, identity: Expr, stratum: Expr) -> Expr:
        """Whether the unit with this id or number is drawn."""
        bound, units = exp.case(stratum), sum(self.sizes.values())
        for level, count in sorted(self.sizes.items()):
            drawn = self.size * (count / units + 1 / len(self.sizes)) / 2
            share = max(drawn, _FEWEST_IN_STRATUM) / count
            # Every hash sorts before "g".
            own = f"{int(share * 16**_DIGITS):0{_DIGITS}x}" if share < 1 else "g"
            bound = bound.when(number(level), text(own), copy=False)
        return digest(f"sample:{self.seed}", [identity]) < bound

    def copies(self, stratum: Floats) -> Indices:
        """How many units each drawn one stands for. In each stratum they add up to its size."""
        copies = np.empty(len(stratum), np.intp)
        for level, count in self.sizes.items():
            own = np.flatnonzero(stratum == level)
            copies[own] = np.diff(np.arange(len(own) + 1) * count // len(own))
        return copies


def in_parts(
    table: Table, unit: Expr, values: Sequence[Expr], size: float | None = None
) -> Iterator[tuple[Indices, list[NDArray[Any]]]]:
    """Stream the rows of `size` units at a time, as unit numbers from 0 and their values.

    `unit` numbers them from 1. By default a part has as many as fit in memory.
    """

    def pieces() -> Iterator[tuple[int, list[NDArray[Any]]]]:
        for batch in table.stream([unit, *values], [unit]):
            part = ((np.asarray(batch[0]) - 1) // (size or MOST_UNITS)).astype(np.intp)
            for own in np.unique(part):
                yield own, [array[part == own] for array in batch]

    for _, own in groupby(pieces(), key=itemgetter(0)):
        units, *found = map(concatenated, zip(*(piece for _, piece in own), strict=True))
        yield (units - units[0]).astype(np.intp), found


_ROUNDING = 1e-6  # in standard deviations
_TIED = 1e-100


def by_extremity(table: Table, outcome: Outcome, covariates: Sequence[Expr]) -> Expr:
    """Stratify units by their most extreme z-score, in outcome or covariate, and by its side.

    Squared distances within a stratum differ by a factor of e at most, so no tail is too heavy.
    """
    top, bottom = outcome.numerator, outcome.bottom
    counted, averages = table.where(outcome.presence_key), (call("AVG", x) for x in covariates)
    tops, bottoms, *means = counted.summarize([call("SUM", top), call("SUM", bottom), *averages])
    if not bottoms:
        return number(0)
    residual = top - number(tops / bottoms) * bottom
    centred = [or_zero(x - number(mean or 0)) for x, mean in zip(covariates, means, strict=True)]
    centred.insert(0, residual)
    variances = counted.summarize([call("AVG", x * x) for x in centred])
    scores = [x / number(v**0.5 or 1) for x, v in zip(centred, variances, strict=True)]
    furthest = call("GREATEST", number(0), *(call("ABS", score) for score in scores))
    distance = number(1) + call("FLOOR", number(2) * call("LN", number(1) + furthest))
    signed = when(scores[0] > number(_ROUNDING), distance, number(0) - distance)
    return when(outcome.presence_key, signed, number(0))


def by_nearness(stratum: Expr, distance: Expr) -> Expr:
    """Subdivide strata by the distance from a quantile, which the nearest rows decide."""
    scale = call("FLOOR", call("LN", call("GREATEST", or_zero(distance), number(_TIED))))
    return exp.paren(stratum) + number(1_000) * scale
