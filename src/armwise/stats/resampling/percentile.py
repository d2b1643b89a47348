"""Percentile intervals, and the p-value that agrees with an interval."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from armwise.stats.moments import Floats

Interval = tuple[float, float]

# Further out than this many draws, single ones would decide the result.
_TAIL_DRAWS = 5
# The normal tail beyond it is 1e-300.
_LARGEST_SCORE = 37.0


@dataclass(frozen=True)
class Percentiles:
    """The draws' quantiles, continued as a normal tail where the draws run out."""

    draws: Floats

    def interval(self, alpha: float) -> Interval:
        return self._interval_at(-float(ndtri(alpha / 2)))

    @property
    def p_value(self) -> float:
        return float(2 * ndtr(-score_that_reaches_zero(self._interval_at)))

    def _interval_at(self, score: float) -> Interval:
        return self._at(-score), self._at(score)

    def _at(self, score: float) -> float:
        ordered, scores = self._ordered
        inside = float(np.clip(score, scores[_TAIL_DRAWS], -scores[_TAIL_DRAWS]))
        value = float(np.interp(inside, scores, ordered))
        if inside == score:
            return value
        middle = float(ordered[len(ordered) // 2])
        return middle + (value - middle) * score / inside

    @cached_property
    def _ordered(self) -> tuple[Floats, Floats]:
        count = len(self.draws)
        return np.sort(self.draws), ndtri(np.arange(1, count + 1) / (count + 1))


def score_that_reaches_zero(interval_at: Callable[[float], Interval]) -> float:
    """How many standard errors wide an interval must be to hold zero."""
    from scipy.optimize import bisect  # slow to import, and a plain mean never needs it

    def holds_zero(score: float) -> int:
        # Only a sign, since under ties an end may rest on zero for a range of scores.
        low, high = interval_at(score)
        return 1 if low <= 0 <= high else -1

    if holds_zero(0.0) > 0:
        return 0.0
    if holds_zero(_LARGEST_SCORE) < 0:
        return _LARGEST_SCORE
    return float(bisect(holds_zero, 0.0, _LARGEST_SCORE))
