"""A regression on rows, with cluster-robust (sandwich) errors, from sums of products.

Without clusters each unit is its own, and the errors are HC1. With clusters of one size they are
CR1, on G - 1 degrees of freedom. Where sizes differ, a cluster's squared score is divided by one
less its share of the units, which is its leverage when every row draws its own levels, as CR2
does; and the degrees of freedom are Satterthwaite's, under a fitted working model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.stats.regression import REDUNDANT, TOO_THIN, independent
from armwise.stats.term_regression import CONFOUNDED, ContrastErrors, Fit

FEWEST_CLUSTERS = 5
_FEWEST_UNITS = 5  # behind a contrast
_UNITS_PER_COLUMN = 4


@dataclass(frozen=True)
class NormalEquations:
    """The sums that fit a metric. The columns are the terms, the intercept first, then covariates.

    The model is that of `term_regression`: the terms multiply a unit's denominator.
    """

    products: Floats  # of the columns with each other
    by_denominator: Floats  # (columns, terms): the same, times the denominator
    totals: Floats  # of each column times the numerator
    owners: Sequence[str]  # of each covariate's column
    strata: Sequence[str]
    counted: float  # the units with a denominator

    @property
    def size(self) -> int:
        return int(self.by_denominator.shape[1])

    @cached_property
    def columns(self) -> Indices:
        """Those in the fit: without terms that no unit has, and covariates that add nothing."""
        size, kept = self.size, independent(self.products[None])
        is_seen = np.diag(self.products)[:size] > 0
        if (is_seen & ~(kept[:size] & independent(self.by_denominator[None, :size]))).any():
            raise NotEstimableError("There is no estimate: too few arms or levels have a value.")
        blocks = size + np.flatnonzero([name in self.strata for name in self.owners])
        alone = np.append(0, blocks)
        if (independent(self.products[np.ix_(alone, alone)][None])[1:] & ~kept[blocks]).any():
            raise NotEstimableError(CONFOUNDED)
        if _UNITS_PER_COLUMN * kept.sum() > self.products[0, 0]:
            kept[size:] = False
        return np.flatnonzero(kept)

    @property
    def dropped(self) -> tuple[tuple[str, str], ...]:
        used = {self.owners[at - self.size] for at in self.columns if at >= self.size}
        why = TOO_THIN if _UNITS_PER_COLUMN * len(self.totals) > self.products[0, 0] else REDUNDANT
        return tuple((name, why) for name in dict.fromkeys(self.owners) if name not in used)

    @cached_property
    def inverse(self) -> Floats:
        bread = np.hstack([self.by_denominator, self.products[:, self.size :]])
        return _inverse_within(bread, self.columns)

    @property
    def solution(self) -> Floats:
        return self.inverse @ self.totals


def _inverse_within(matrix: Floats, kept: Indices) -> Floats:
    """The inverse of some rows and columns, padded with zeros."""
    block, inverse = matrix[np.ix_(kept, kept)], np.zeros_like(matrix)
    scale = np.outer(*[np.sqrt(np.diag(block))] * 2)
    inverse[np.ix_(kept, kept)] = np.linalg.pinv(block / scale, 1e-14) / scale
    return inverse


@dataclass(frozen=True)
class Scores:
    """Sums over the clusters, once the residuals are known."""

    # Of each cluster's totals, over one less its share of the units. The totals are of each
    # column times the residual, and last of what the covariates predict.
    products: Floats
    squares: float  # of the units' residuals
    sizes: Floats  # of the clusters' units with a denominator, to the powers 1 to 4


@dataclass(frozen=True)
class SandwichFit(Fit):
    _per_unit: Floats  # the coefficients' covariance, if every unit's variance were one
    _sizes: Floats

    @classmethod
    def of(cls, equations: NormalEquations, scores: Scores, offset: float) -> "SandwichFit":
        """`offset` times the denominator was taken off the numerator."""
        size, columns, units = equations.size, equations.columns, equations.products[0, 0]
        residual_df, terms = units - len(columns), columns[columns < size]
        if residual_df < 1:
            raise NotEstimableError("There is no estimate: the units are too few for the model.")
        intercept, total = np.eye(size)[0], equations.by_denominator[0, 0]
        inverse = equations.inverse[:size]
        # The covariates' mean is only a sample's, and its error moves all values together.
        influence = np.column_stack([inverse, intercept / total])
        per_unit = _inverse_within(equations.by_denominator[:size], terms)
        per_unit *= total / equations.counted
        per_unit += np.diag(~np.isin(np.arange(size), terms))
        return cls(
            equations.solution[:size] + offset * intercept,
            influence @ scores.products @ influence.T * (units - 1) / residual_df,
            inverse @ equations.products @ inverse.T * scores.squares / residual_df,
            residual_df,
            equations.dropped,
            len(columns) > len(terms),
            per_unit,
            scores.sizes,
        )

    def spread(self, combinations: Floats) -> ContrastErrors:
        variance, pooled, per_unit = (
            np.maximum(((combinations @ matrix) * combinations).sum(axis=1), 0)
            for matrix in (self.covariance, self.pooled_covariance, self._per_unit)
        )
        units = 1 / np.maximum(per_unit, 1e-300)
        # A cluster's variance grows with its size and, by the share that independent rows would
        # not explain, with the square of its size.
        shared = np.clip(1 - pooled / np.maximum(variance, 1e-300), 0, 1)
        first, second, third, fourth = self._sizes
        concentration = (
            (1 - shared) ** 2 * second / first**2
            + 2 * shared * (1 - shared) * third / (first * second)
            + shared**2 * fourth / second**2
        )
        is_known, zeros = units >= _FEWEST_UNITS, np.zeros(len(units))
        return ContrastErrors(
            variance * is_known,
            pooled * is_known,
            zeros,
            np.maximum(np.minimum(1 / concentration, units) - 1, 1),
            np.zeros((len(units), 2)),
            np.abs(combinations[:, 0]) < 1e-6,
        )
