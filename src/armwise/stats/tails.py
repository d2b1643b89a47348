"""How far a heavy tail may put the truth from an estimate, where the arms are not alike.

A large effect on a skewed outcome scales its tail too. Moments pooled over the arms miss that,
and an arm's own are lowest just when it lacks its tail.
"""

from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats

# Cochran's rule: a mean is near enough to normal with this many units per squared skewness.
_UNITS_PER_SKEW = 25
# Cornish and Fisher: skewness g moves a 95% t interval's end by (2 z^2 + 1) g / 6, or 0.75 g z.
_STRETCH_PER_SKEW = 0.75


@dataclass(frozen=True)
class Tails:
    """Of weighted sums of the arms' units. Arrays have a row per sum, and a column per arm."""

    # Before covariates. A strong one leaves residuals as heavy, but skewed either way by chance.
    outcome_skewness: float
    units: Floats
    weights: Floats  # of one unit, on any scale
    variances: Floats  # that each arm adds, on any scale

    def errors(self, variance: Floats, pooled: Floats, allowance: Floats) -> Floats:
        """(sums, 2): the least error below and above; zero where there are units enough."""
        weights = self.weights / np.sqrt(self.weights**2 @ self.units)[:, None]
        shares = self.variances / np.maximum(self.variances.sum(axis=1, keepdims=True), 1e-300)
        by_side = self.outcome_skewness * np.array([[-1], [1]])
        by_size = np.clip(by_side * (weights**3 @ self.units), 0, 1)
        by_spread = by_side * ((np.sign(weights) * shares**1.5) @ np.maximum(self.units, 1) ** -0.5)
        stretch = 1 + _STRETCH_PER_SKEW * np.clip(by_spread, by_size, 1)
        unseen = by_size * np.maximum(pooled - variance, 0)
        is_heavy = _UNITS_PER_SKEW * (by_side * (np.abs(weights) ** 3 @ self.units)) ** 2 > 1
        return np.asarray(is_heavy * stretch * np.sqrt(variance + allowance + unseen)).T


def of_two_arms(
    estimate: float,
    outcome_skewness: float,
    units: Floats,
    variances: Floats,
    *,
    variance: float,
    pooled: float,
    allowance: float = 0.0,
) -> tuple[float, float]:
    """The least errors below and above the first arm's mean less the second's."""
    tails = Tails(outcome_skewness, units, np.array([[1, -1]]) / units, variances[None])
    terms = np.array([[variance], [pooled], [allowance]])
    return away_from_zero(estimate, tails.errors(*terms)[0])


def away_from_zero(estimate: float, errors: Floats) -> tuple[float, float]:
    """Of a difference. Were it zero the arms would be alike, so that end and the p-value stand."""
    # Rounding must not pick the side of a tie.
    tie = 1e-9 * errors.max()
    return float(errors[0] * (estimate <= tie)), float(errors[1] * (estimate >= -tie))
