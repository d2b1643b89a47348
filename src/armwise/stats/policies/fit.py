"""A metric's coefficients on its arms' terms, with HC2 errors and what corrects them."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.cells import Cells
from armwise.stats.corrections import DF_SLACK
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Mask
from armwise.stats.policies.regression import Regression
from armwise.stats.tails import Tails, UnseenUnits


@dataclass(frozen=True)
class Spread:
    """The uncertainty of some linear combinations of the coefficients, an entry for each."""

    variance: Floats
    pooled_variance: Floats  # if all arms had the same noise
    skewness: Floats
    df: Floats
    tail_errors: Floats  # below and above; see `Tails`
    is_difference: Mask  # and not a value, which would move with a shift of the outcome


@dataclass(frozen=True)
class Fit:
    coefficients: Floats
    covariance: Floats
    pooled_covariance: Floats
    residual_df: float
    dropped: tuple[tuple[str, str], ...]  # a covariate, and why it was left out
    is_adjusted: bool
    _weights: Floats  # (arms, terms): what a unit's residual adds to each coefficient
    _sums: Floats  # (powers, 2, arms): see `Regression.working_sums`
    _skewness: float
    _outcome_skewness: float
    _noise: Floats  # each arm's sum of its units' variances
    _deviations: Floats  # the coefficients of the arms' standard deviations before covariates
    _drift: Floats  # see `Regression.drift`
    _constant: Floats  # the coefficients of an outcome that is one throughout

    def spread(self, combinations: Floats) -> Spread:
        def variances(covariance: Floats) -> Floats:
            return np.asarray(np.maximum(((combinations @ covariance) * combinations).sum(1), 0))

        variance, pooled = variances(self.covariance), variances(self.pooled_covariance)
        weights = combinations @ self._weights.T
        of_slopes = (weights @ self._drift) ** 2
        weights /= np.abs(weights).max(axis=1, keepdims=True) + 1e-300
        weights[~weights.any(axis=1)] = 1
        plain, rows, whole = (
            (weights**4 @ squares) / (weights**2 @ sums) ** 2 for sums, squares in self._sums
        )
        units = self._sums[0, 0]
        skewness = self._skewness * (weights**3 @ units) / (weights**2 @ units) ** 1.5
        df = 1 / np.maximum(np.maximum(plain, rows), whole - DF_SLACK)
        tails = Tails(self._outcome_skewness, units, weights, weights**2 * self._noise)
        return Spread(
            variance,
            pooled,
            np.clip(skewness, -1, 1),
            np.maximum(df, 1),
            tails.errors(variance, pooled, of_slopes),
            np.abs(combinations @ self._constant) < 1e-6,
        )

    def unseen(self, combination: Floats, reference: Floats, is_difference: bool) -> UnseenUnits:
        own, base = (np.array([combination, reference]) @ self._deviations).tolist()
        units = float(self._sums[0, 0].sum())
        return UnseenUnits(self._outcome_skewness, units, own, base, is_difference)


def fit(
    cells: Cells, terms: Floats, skew_from: Cells | None = None, may_be_exact: bool = False
) -> Fit:
    """`terms` has a row per arm. An arm whose row is zero stays out; all others sum to a value.

    The terms must span the constant. `skew_from` is as in `adjusted`. A fit without
    residuals has no errors, and is refused unless it `may_be_exact`, as a fixed cost is.
    """
    regression = Regression.of(cells, terms)
    if not (may_be_exact or regression.squares.any()):
        raise NotEstimableError("There is no estimate: the model predicts the metric exactly.")
    return _result(regression, regression if skew_from is None else Regression.of(skew_from, terms))


def _result(regression: Regression, with_cubes: Regression) -> Fit:
    count, size = regression.cells.moments.count, regression.terms.shape[1]
    influence = regression.basis @ regression.inverse[:size].T
    own, shared = (
        influence.T @ regression.design.weighted_products(weights) @ influence
        for weights in (regression.noise, np.full(len(count), regression.pooled_noise))
    )
    used = regression.terms[regression.terms.any(axis=1)]
    constant = np.linalg.lstsq(used, np.ones(len(used)), rcond=None)[0].round(9)
    weights = regression.terms @ regression.inverse[:size, :size].T
    units = np.bincount(regression.cells.arm, count)
    noise = np.bincount(regression.cells.arm, count * regression.noise)
    totals, squares, products = regression.prediction_sums
    predicted = (squares + totals**2 / np.maximum(units, 1)).sum() / units.sum()
    # The covariates' mean is only a sample's. Its error moves all values together, and goes with
    # the residuals of an arm whose own slope is not the common one.
    moved = units @ weights
    of_mean = np.outer(moved, moved) * predicted / units.sum()
    with_mean = np.outer(products @ weights, moved) / units.sum()
    slopes = 1 + np.clip(products / (squares + 1e-9 * squares.sum() + 1e-300), -1, 1)
    unexplained = np.maximum(noise - (slopes - 1) * products, 0)
    return Fit(
        regression.solution[:size] + regression.cells.offset * constant,
        own + of_mean + with_mean + with_mean.T,
        shared + of_mean,
        regression.residual_df,
        regression.dropped,
        bool(len(regression.covariates)),
        weights,
        np.array([regression.working_sums(power) for power in range(3)]),
        with_cubes.skewness,
        with_cubes.outcome_skewness,
        np.asarray(noise, dtype=float),
        np.sqrt(units * unexplained + (units * slopes) ** 2 * predicted) @ weights,
        regression.drift,
        np.asarray(constant, dtype=float),
    )
