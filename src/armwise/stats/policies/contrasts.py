"""Differences between policies, with intervals for them and for their ratios."""

import math
from dataclasses import dataclass

import numpy as np

from armwise.stats.inference import ArmValue, Difference
from armwise.stats.moments import Floats
from armwise.stats.policies.fit import Fit
from armwise.stats.tails import away_from_zero


@dataclass(frozen=True)
class Ratio:
    """Two estimates and their covariance."""

    top: float
    bottom: float
    top_variance: float
    covariance: float
    bottom_variance: float

    def roots(self, score: float) -> tuple[float, float] | None:
        """Fieller's: the ratios b for which top - b * bottom is `score` errors from zero."""
        curve = self.bottom**2 - score**2 * self.bottom_variance
        middle = self.top * self.bottom - score**2 * self.covariance
        square = middle**2 - curve * (self.top**2 - score**2 * self.top_variance)
        if not curve or square < -1e-12 * middle**2:
            return None
        low, high = sorted((middle + side * math.sqrt(max(square, 0))) / curve for side in (-1, 1))
        return low, high

    def is_bounded(self, score: float) -> bool:
        return self.bottom**2 > score**2 * self.bottom_variance


@dataclass(frozen=True)
class Contrast(Difference):
    """A difference whose two sides share units. Its own variance is all under `treated`."""

    reference_variance: float = 0.0
    covariance: float = 0.0  # of the estimate and the reference's value

    def lift_interval(self, alpha: float) -> tuple[float | None, float | None]:
        below, above = self._reaches(alpha)
        low, high = self.lift_bound(-1, below), self.lift_bound(1, above)
        return self._with_unseen(low, min, alpha), self._with_unseen(high, max, alpha)

    def lift_bound(self, side: int, reach: float) -> float | None:
        """Fieller's bound on the side where the interval reaches this far."""
        value, score = self.control.value, reach / self.std_error
        covariance = self.covariance * math.copysign(1, value)
        ratio = Ratio(self.estimate, abs(value), self.variance, covariance, self.reference_variance)
        roots = ratio.roots(score)
        return roots[side > 0] if roots and ratio.is_bounded(score) else None


def contrasts(fit: Fit, changes: Floats, reference: Floats) -> list[Contrast | None]:
    """Each row of `changes` is a combination of terms; None for one that has no variance."""
    spread, base = fit.spread(changes), float(reference @ fit.coefficients)
    with_reference = fit.covariance @ reference
    # Where an arm shows no variation, the others' noise is the only guide to its own.
    silent = spread.variance <= 1e-12 * spread.pooled_variance
    variance = np.where(silent, spread.pooled_variance, spread.variance)
    return [
        Contrast(
            ArmValue(base + float(estimate), float(variance[i]), 0),
            ArmValue(base, 0.0, 0),
            float(estimate),
            float(spread.df[i]),
            float(spread.skewness[i]),
            math.sqrt(spread.pooled_variance[i]),
            tail_errors=away_from_zero(estimate, spread.tail_errors[i])
            if spread.is_difference[i]
            else tuple(spread.tail_errors[i].tolist()),
            unseen=fit.unseen(changes[i], reference, bool(spread.is_difference[i])),
            reference_variance=float(reference @ with_reference),
            covariance=float(changes[i] @ with_reference),
        )
        if variance[i]
        else None
        for i, estimate in enumerate(changes @ fit.coefficients)
    ]
