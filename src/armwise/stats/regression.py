"""A regression's design matrix, held as the moments of cells and never as rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR, Category, Cells
from armwise.stats.moments import Floats, Indices, Mask, Moments, numbered

# A column is collinear when the earlier ones leave less than this share of its sum of squares.
_COLLINEAR = 1e-9


@dataclass(frozen=True)
class DesignMatrix:
    """The vectors z = (variables - centre, 1, level indicators) of some units.

    A unit has one level of each category, so a cell touches only `columns` of z.
    """

    moments: Moments
    centre: Floats  # (d,)
    columns: Indices  # (cells, m)
    owners: tuple[str | None, ...]  # the covariate that each column of z belongs to

    @classmethod
    def of(cls, cells: Cells, categories: tuple[Category, ...], arm: int | None = None) -> Self:
        """The design of one arm, or of all, centred on its own mean."""
        chosen = np.arange(len(cells.arm)) if arm is None else np.flatnonzero(cells.arm == arm)
        owners: list[str | None] = [None, None, *cells.numeric, None]
        columns = [np.full(len(chosen), position) for position in range(len(owners))]
        for category in categories:
            columns.append(len(owners) + category.level[chosen])
            owners += [category.name] * (category.level.max() + 1)
        moments = cells.moments.take(chosen)
        centre = np.average(moments.mean, axis=0, weights=moments.count)
        return cls(moments, centre, np.column_stack(columns), tuple(owners))

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def intercept(self) -> int:
        return len(self.centre)

    @property
    def units(self) -> float:
        return float(self.moments.count.sum())

    @cached_property
    def products(self) -> Floats:
        """The sum of z z' over the units."""
        return self.weighted_products(np.ones(len(self.columns)))

    def weighted_products(self, weights: Floats) -> Floats:
        """The sum of weight * z z' over the units, with one weight per cell."""
        terms = weights[:, None, None] * self._cell_products
        sums = np.bincount(self._pairs.ravel(), terms.ravel(), self.width**2)
        return np.asarray(sums, dtype=float).reshape(self.width, self.width)

    def quadratic(self, matrix: Floats) -> Floats:
        """Each cell's sum of z' matrix z."""
        return np.asarray((matrix.ravel()[self._pairs] * self._cell_products).sum(axis=(1, 2)))

    def squares(self, coefficients: Floats) -> Floats:
        """Each cell's sum of (z' coefficients) squared."""
        level, spread = self._level_and_spread(coefficients)
        return self.moments.count * level**2 + spread

    def cubes(self, coefficients: Floats) -> float | None:
        """The sum of (z' coefficients) cubed, where the moments hold third products."""
        if self.moments.third is None:
            return None
        level, spread = self._level_and_spread(coefficients)
        slopes = coefficients[: self.intercept]
        within = self.moments.third.sum(axis=0) @ slopes @ slopes @ slopes
        return float(within + np.sum(3 * level * spread + self.moments.count * level**3))

    def means(self, coefficients: Floats) -> Floats:
        """Each cell's mean of z' coefficients."""
        return np.asarray((self._cell_means * coefficients[self.columns]).sum(axis=1))

    def totals_times(self, variable: int, group: Indices) -> Floats:
        """(groups, width): the sum of z times a variable, as it was before centring."""
        products = self._cell_products
        terms = products[:, variable] + self.centre[variable] * products[:, self.intercept]
        totals = np.zeros((group.max() + 1, self.width))
        np.add.at(totals, (group[:, None], self.columns), terms)
        return totals

    def mean_under(self, centre: Floats) -> Floats:
        """The mean of z over these units, had the variables been centred on `centre`."""
        mean: Floats = self.products[self.intercept] / self.units
        mean[: self.intercept] += self.centre - centre
        return mean

    def projection(self, kept: Indices) -> Floats:
        """The inverse of the `kept` columns' products, padded with zeros to the full width."""
        block = self.products[np.ix_(kept, kept)]
        size = np.sqrt(np.diag(block))
        scale = np.outer(size, size)
        inverse = np.zeros_like(self.products)
        inverse[np.ix_(kept, kept)] = np.linalg.inv(block / scale) / scale
        return inverse

    def residual_of(self, variable: int, projection: Floats) -> Floats:
        """The coefficients that turn z into a variable's least-squares residual."""
        coefficients: Floats = -projection @ self.products[variable]
        coefficients[variable] += 1
        return coefficients

    def candidates(self) -> Indices:
        """The intercept and the covariates' columns, without the numeric ones that are constant."""
        squares = self.moments.pool().squares[0]
        numeric = FIRST_COVARIATE + np.flatnonzero(squares[FIRST_COVARIATE:])
        return np.concatenate([np.arange(self.intercept, self.width), numeric])

    def _level_and_spread(self, coefficients: Floats) -> tuple[Floats, Floats]:
        slopes = coefficients[: self.intercept]
        return self.means(coefficients), np.maximum(self.moments.cross @ slopes @ slopes, 0)

    @cached_property
    def _cell_means(self) -> Floats:
        means = np.ones(self.columns.shape)
        means[:, : self.intercept] = self.moments.mean - self.centre
        return means

    @cached_property
    def _cell_products(self) -> Floats:
        means, variables = self._cell_means, self.intercept
        products = self.moments.count[:, None, None] * means[:, :, None] * means[:, None, :]
        products[:, :variables, :variables] += self.moments.cross
        return products

    @cached_property
    def _pairs(self) -> Indices:
        return self.columns[:, :, None] * self.width + self.columns[:, None, :]


def independent_columns(designs: list[DesignMatrix]) -> Indices:
    """The columns that, in every design, add something to the columns before them."""
    shared = set.intersection(*(set(design.candidates()) for design in designs))
    order = np.array([column for column in designs[0].candidates() if column in shared])
    products = np.stack([design.products[np.ix_(order, order)] for design in designs])
    return np.asarray(order[independent(products)], dtype=np.intp)


def independent(products: Floats) -> Mask:
    """Which columns add something to those before them, in each of a stack of product matrices."""
    factor = np.zeros_like(products)
    kept = np.zeros(products.shape[1], dtype=bool)
    for step in range(len(kept)):
        explained = factor[:, step:, :step] @ factor[:, step, :step, None]
        left = products[:, step:, step] - explained[:, :, 0]
        kept[step] = np.all(left[:, 0] > _COLLINEAR * products[:, step, step])
        if kept[step]:
            factor[:, step:, step] = left / np.sqrt(left[:, :1])
    return kept


def prediction_slopes(cells: Cells) -> Floats:
    """The numeric covariates' slopes in one regression of the metric over all arms."""
    design = DesignMatrix.of(cells, cells.categories)
    projection = design.projection(independent_columns([design]))
    ratio = design.centre[NUMERATOR] / (design.centre[DENOMINATOR] or 1)
    slopes = projection @ (design.products[NUMERATOR] - ratio * design.products[DENOMINATOR])
    return np.asarray(slopes[FIRST_COVARIATE : design.intercept])


REDUNDANT = "it is constant in an arm, or repeats other covariates"
TOO_THIN = "too few units of an arm bear on it"
EXTREME = "a few extreme values dominate it, so correct or cap those"

# Expected units of a level in the smaller arm, below which it counts as rare.
_RARE = 10
_MOST_MERGED = 0.2
# An arm whose mean square is this many times a pair's says nothing about that pair's units.
_FAR_ARM = 100


def without_far_arms(cells: Cells, pair: list[int], in_outcome: bool = False) -> Cells:
    """Without the other arms that lie far from a pair in a covariate, or also `in_outcome`."""
    arms = cells.by_arm
    own = arms.take(np.array(pair)).pool()
    variance = own.squares / own.count
    square = arms.squares / np.maximum(arms.count, 1)[:, None] + (arms.mean - own.mean) ** 2
    beyond = (square > _FAR_ARM * variance) & (variance > 0)
    far = beyond[:, 0 if in_outcome else FIRST_COVARIATE :].any(axis=1) & (arms.count > 0)
    far[pair] = False
    return cells.take(~far[cells.arm]) if far.any() else cells


def without_rare_levels(cells: Cells, category: Category, pair: list[int]) -> Category:
    """Merge levels until each has two units in both arms, the fewest that give a variance."""
    counts = cells.level_counts(category.level)
    totals, in_pair = counts.sum(axis=0), counts[pair]
    thin = (in_pair.min(axis=0) < 2) & (totals > 0)
    if not thin.any():
        return category
    # Merging only the levels that happen to be thin would select them by their assignment.
    rare = thin | (totals * in_pair.sum(axis=1).min() / totals.sum() < _RARE)
    if in_pair[:, rare].sum(axis=1).min() < 2:
        rare[np.argmax(totals * ~rare)] = True
    target = np.where(rare, np.argmax(rare), np.arange(len(rare)))
    return replace(category, level=numbered(target[category.level]))


def has_small_strata(cells: Cells, strata: Collection[str], pair: list[int]) -> bool:
    """Whether many of a pair's units are in strata that `without_rare_levels` would merge."""
    if not all(map(cells.units, pair)):
        return False
    counts = (cells.level_counts(x.level)[pair] for x in cells.categories if x.name in strata)
    return any(own[:, own.min(axis=0) < 2].sum() > _MOST_MERGED * own.sum() for own in counts)


def extreme_covariates(cells: Cells, pair: list[int]) -> list[str]:
    """Those whose overall mean some outliers have dragged far from where an arm has data.

    The arm's slope would be extrapolated to that mean. A real imbalance also puts the mean far
    off, but leaves the arm with the same spread as everyone, and is adjusted for as usual.
    """
    arms, everyone = cells.by_arm.take(np.array(pair)), cells.overall
    count = arms.count[:, None]
    variance = arms.squares / count
    far = count * (arms.mean - everyone.mean) ** 2 > 16 * variance
    narrow = (variance > 0) & (4 * variance < everyone.squares / everyone.count)
    extreme = (far & narrow).sum(axis=0)[FIRST_COVARIATE:]
    return [name for name, is_extreme in zip(cells.numeric, extreme, strict=True) if is_extreme]


def columns_of(design: DesignMatrix, columns: Indices, names: set[str]) -> Indices:
    """Those of `columns` that are the intercept or belong to a named covariate."""
    return columns[[design.owners[column] in (None, *names) for column in columns]]


def unused_covariates(cells: Cells, design: DesignMatrix, kept: Indices) -> list[str]:
    used = {design.owners[column] for column in kept}
    return [name for name in cells.covariates if name not in used]
