"""Contrasts of a regression's coefficients, with intervals for their lifts and for payback."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armwise.stats.inference import ArmValue, Difference, RatioOfEstimates
from armwise.stats.moments import Floats
from armwise.stats.tails import away_from_zero
from armwise.stats.term_regression import Fit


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
        ratio = RatioOfEstimates(
            self.estimate, abs(value), self.variance, covariance, self.reference_variance
        )
        return ratio.bound(side, score)


def contrasts(fit: Fit, changes: Floats, reference: Floats) -> list[Contrast | None]:
    """Inference on each row of `changes`, a combination of terms; None if it has no variance."""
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


def skewed_scores(
    cost: Difference | None, margin: Difference | None, alpha: float
) -> tuple[float, float, float]:
    """The standard errors that payback reaches to be sooner and later, and the cost to be dearer.

    None is a constant. The later score also decides whether the margin is clear, so it leaves out
    the cost's heavy tail, which has no bearing on that.
    """

    def reaches(change: Difference | None) -> list[float]:
        if change is None:
            return [0.0, 0.0]
        return [abs(end - change.estimate) / change.std_error for end in change.interval(alpha)]

    (cheaper, dearer), (poorer, richer) = reaches(cost), reaches(margin)
    without_tail = reaches(cost and cost.without_tails())[1]
    return max(cheaper, richer), max(without_tail, poorer), dearer


def periods(
    ratio: RatioOfEstimates, scores: Sequence[float], luck: float = 0.0
) -> tuple[float | None, float | None, float | None]:
    """The payback period, cost over margin, and its Fieller bounds; None stands for never.

    Skew makes the bounds lie at different `scores`, which are as from `skewed_scores`.
    """
    sooner, later, dearer = scores
    with_tail = ratio.top_variance * (dearer / later) ** 2 if dearer > later else ratio.top_variance
    low = _periods(ratio, sooner, luck)[1]
    estimate, _, high = _periods(replace(ratio, top_variance=with_tail), later, luck)
    return (None, None, None) if low is None else (estimate, low, high)


def _periods(
    ratio: RatioOfEstimates, score: float, luck: float
) -> tuple[float | None, float | None, float | None]:
    """The same with one score for both bounds.

    A period b is possible if cost - b * margin could be zero. A clear saving has nothing to earn
    back, unless the margin clearly falls. For the estimate, the margin loses `luck` errors.
    """
    cost, margin = ratio.top, ratio.bottom - luck * math.sqrt(ratio.bottom_variance)
    estimate = max(cost / margin, 0.0) if margin > 0 else None
    roots, cost_is_clear = ratio.roots(score), cost**2 > score**2 * ratio.top_variance
    if not ratio.is_bounded(score):
        if cost < 0 and cost_is_clear:
            return 0.0, 0.0, 0.0
        return estimate, roots[1] if roots and cost_is_clear else 0.0, None
    if ratio.bottom < 0 or roots is None:
        return estimate, estimate, estimate
    low, high = max(roots[0], 0.0), max(roots[1], 0.0)
    return high if estimate is None else min(estimate, high), low, high
