"""Pooling and comparing estimates by their intervals alone, whichever method gave them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from armwise.stats.balance import ChiSquared


@dataclass(frozen=True)
class SplitNormal:
    """An estimate with a normal error on each side, which keeps its interval's asymmetry."""

    estimate: float
    below: float
    above: float

    @classmethod
    def of(
        cls, estimate: float, low: float, high: float, alpha: float, df: float = math.inf
    ) -> Self:
        """With a `df`, the errors leave out what the t distribution added."""
        score, least = float(-stdtrit(df, alpha / 2)), 1e-3 * (high - low)
        return cls(
            estimate, max(estimate - low, least) / score, max(high - estimate, least) / score
        )

    def interval(self, alpha: float, df: float) -> tuple[float, float]:
        score = float(-stdtrit(df, alpha / 2))
        return self.estimate - score * self.below, self.estimate + score * self.above

    def error_toward(self, value: float) -> float:
        return self.below if value < self.estimate else self.above

    def p_value(self, df: float) -> float:
        return float(2 * stdtr(df, -abs(self.estimate) / self.error_toward(0)))


def weighted_sum(items: Sequence[SplitNormal], weights: Sequence[float]) -> SplitNormal:
    """The sum of independent estimates, with positive weights."""
    parts = np.array([list(vars(item).values()) for item in items]).T * weights
    return SplitNormal(float(parts[0].sum()), *(math.hypot(*side) for side in parts[1:]))


def all_equal(items: Sequence[SplitNormal]) -> ChiSquared:
    """Cochran's Q for independent estimates, each with its error toward the common value."""
    estimates = np.array([item.estimate for item in items])
    common = float(np.median(estimates))
    for _ in range(20):
        precision = np.array([item.error_toward(common) for item in items]) ** -2.0
        common = float(np.average(estimates, weights=precision))
    return ChiSquared(float(precision @ (estimates - common) ** 2), len(items) - 1)


def chance_and_loss(gain: SplitNormal, prior: tuple[float, float] | None) -> tuple[float, float]:
    """The chance that the gain is positive, and its expected shortfall below zero.

    `prior` is a normal's mean and standard deviation, or None for a flat one.
    """
    mean, error = gain.estimate, gain.error_toward(0)
    if prior:
        weight = prior[1] ** 2 / (prior[1] ** 2 + error**2)
        mean, error = prior[0] + weight * (mean - prior[0]), error * math.sqrt(weight)
    score = mean / error
    density = math.exp(-min(score**2, 1e4) / 2) / math.sqrt(2 * math.pi)
    return float(ndtr(score)), max(error * density - mean * float(ndtr(-score)), 0.0)
