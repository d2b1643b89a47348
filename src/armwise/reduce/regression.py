"""A regression on the units themselves, inside the engine, for what cells cannot hold.

Cells of arms lose the clusters, and many factors have more combinations than there are rows. Three
scans give the means, the normal equations and the clusters' scores, in time linear in the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add

import numpy as np
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.reduce.rows import MOST_LEVELS
from armwise.reduce.units import Outcome, Units
from armwise.sql.expressions import (
    Expr,
    all_of,
    call,
    column,
    count_distinct,
    count_rows,
    is_blank,
    is_known,
    number,
    or_zero,
    text,
    when,
)
from armwise.sql.table import Projection, Table
from armwise.stats.comparison import ConstantError
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, rounding_squares
from armwise.stats.sandwich import FEWEST_CLUSTERS, NormalEquations, SandwichFit, Scores
from armwise.text import counted

MOST_COLUMNS = 150  # every pair of them is a sum over the rows
_SUMS_AT_ONCE = 1_000  # PostgreSQL returns 1,664 columns at most


def indicator(condition: Expr) -> Expr:
    return when(condition, number(1), number(0))


def regress(
    units: Units,
    metric: str,
    terms: Sequence[Expr],
    covariates: Sequence[str],
    strata: Sequence[str],
) -> SandwichFit:
    """Regress a metric on an intercept, terms and covariates, or raise NotEstimableError."""
    outcome = units.outcomes[metric]
    table = units.table.where(all_of([is_known(units.arm), outcome.presence_key]))
    described = _covariate_columns(table, units, covariates)
    if (width := 1 + len(terms) + len(described)) > MOST_COLUMNS:
        raise ArmwiseError(
            f"The arms or levels, interactions and covariates of metrics.{metric} make {width:,} "
            f"terms. With data.cluster, or more combinations than arms, the limit is "
            f"{MOST_COLUMNS}. Use fewer of them, or group their labels."
        )
    totals = _Totals.of(table, units, outcome, [value for _, value in described])
    centred = [
        or_zero(value - number(mean)) if mean is not None else number(0)
        for (_, value), mean in zip(described, totals.means, strict=True)
    ]
    own = Projection("regressor")
    columns = [own.add(value) for value in (number(1), *terms, *centred)]
    top = own.add(outcome.numerator - number(totals.ratio) * outcome.bottom)
    bottom = own.add(outcome.bottom) if outcome.denominator else None
    weight, cluster = (value and own.add(value) for value in (units.weight, units.cluster))
    rows, size = _Rows(own.of(table), columns, top, bottom, weight, cluster), 1 + len(terms)

    with_top = _products(rows.table, columns, [*columns, top], [weight])
    products, owners = with_top[:, :-1], [name for name, _ in described]
    by_bottom = products[:, :size]
    if bottom is not None:
        by_bottom = _products(rows.table, columns, columns[:size], [weight, bottom])
    equations = NormalEquations(
        products, by_bottom, with_top[:, -1], owners, strata, totals.counted
    )
    scores = rows.scores(equations.solution, size, totals.counted)
    if scores.squares <= rounding_squares(products[0, 0], 1e4 * totals.largest):
        raise NotEstimableError("There is no estimate: the model predicts the metric exactly.")
    return SandwichFit.of(equations, scores, totals.ratio)


def _covariate_columns(table: Table, units: Units, names: Sequence[str]) -> list[tuple[str, Expr]]:
    """Numbers, whether they are blank, and an indicator of each label but the first."""
    columns = []
    for name in names:
        for part in units.covariates.numeric.get(name, ()):
            columns += [(name, part.value)]
            columns += [(name, indicator(is_blank(part.value)))] * bool(part.blanks)
        if (label := units.covariates.categories.get(name)) is not None:
            levels = sorted(table.tally(label, MOST_LEVELS + 1), key=lambda x: (x is None, x))
            tests = (is_blank(label) if x is None else label.eq(text(x)) for x in levels[1:])
            columns += [(name, indicator(test)) for test in tests]
    return columns


@dataclass(frozen=True)
class _Totals:
    """What the first scan finds."""

    ratio: float  # the metric over all units
    largest: float  # numerator, in size
    counted: float  # units with a denominator
    means: list[float | None]  # of the covariates' columns; None for one that is constant

    @classmethod
    def of(cls, table: Table, units: Units, outcome: Outcome, columns: list[Expr]) -> "_Totals":
        top, bottom, has = outcome.numerator, outcome.bottom, outcome.bottom.neq(number(0))
        value = when(has, top / bottom)
        measures = [_sum(units.weight, own) for own in (top, bottom, indicator(has))]
        measures += [call("MAX", call("ABS", top)), call("MIN", value), call("MAX", value)]
        measures += [count_distinct(when(has, units.cluster)) if units.cluster else count_rows()]
        for own in columns:
            mean = _sum(units.weight, own) / _sum(units.weight, when(is_known(own), number(1)))
            measures.append(when(call("MIN", own) < call("MAX", own), mean))
        numerator, denominator, count, largest, low, high, clusters, *means = table.summarize(
            measures
        )
        if not denominator:
            raise NotEstimableError("There is no estimate: no unit has a value.")
        if low == high:
            raise ConstantError("There is no estimate: the metric is constant.")
        if units.cluster and clusters < FEWEST_CLUSTERS:
            raise NotEstimableError(
                f"There is no estimate: the rows come from {counted(clusters, 'cluster')}, and "
                f"their noise shows only in {FEWEST_CLUSTERS} or more."
            )
        return cls(numerator / denominator, largest, count, means)


@dataclass(frozen=True)
class _Rows:
    """A table of what the regression reads."""

    table: Table
    columns: list[Expr]
    top: Expr
    bottom: Expr | None
    weight: Expr | None
    cluster: Expr | None

    def scores(self, solution: Floats, size: int, counted: float) -> Scores:
        def combined(part: slice) -> Expr:
            pairs = zip(solution[part], self.columns[part], strict=True)
            return reduce(add, (number(slope) * value for slope, value in pairs), number(0))

        value, predicted = exp.paren(combined(slice(size))), combined(slice(size, None))
        fitted, groups = Projection("fitted", keep_all=True), Projection("score")
        residual = fitted.add(self.top - _product(self.bottom, value) - predicted)
        has = number(1) if self.bottom is None else indicator(self.bottom.neq(number(0)))
        parts = [_product(own, residual) for own in self.columns]
        parts += [fitted.add(predicted), _product(residual, residual), has]
        copies = None
        if self.cluster is not None:
            parts = [_sum(self.weight, part) for part in parts]
        elif self.weight is not None:
            copies = groups.add(self.weight)
        *scores, squares, units = map(groups.add, parts)
        table = groups.of(fitted.of(self.table), by=[self.cluster] if self.cluster else [])
        table = table.kept() if self.cluster else table
        corrected = Projection("corrected", keep_all=True)
        share = corrected.add(_product(copies, number(counted)) / (number(counted) - units))
        powers = [_sum(copies, *[units] * power) for power in range(1, 5)]
        total, *sizes = table.summarize([_sum(copies, squares), *powers])
        return Scores(
            _products(corrected.of(table), scores, scores, [share]), total, np.array(sizes)
        )


def _products(
    table: Table, left: Sequence[Expr], right: Sequence[Expr], weights: Sequence[Expr | None]
) -> Floats:
    """(left, right): the weighted sum of each product of two columns."""
    names = [tuple(sorted((one.name, other.name))) for one, other in product(left, right)]
    pairs, sums = list(dict.fromkeys(names)), []
    for start in range(0, len(pairs), _SUMS_AT_ONCE):
        batch = pairs[start : start + _SUMS_AT_ONCE]
        sums += table.summarize([_sum(*weights, *map(column, pair)) for pair in batch])
    found = dict(zip(pairs, sums, strict=True))
    return np.array([found[pair] for pair in names], float).reshape(len(left), len(right))


def _product(*factors: Expr | None) -> Expr:
    """None stands for one."""
    known = [factor for factor in factors if factor is not None]
    return reduce(lambda left, right: left * right, known)


def _sum(*factors: Expr | None) -> Expr:
    return exp.Sum(this=_product(*factors).copy())
