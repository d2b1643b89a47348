"""One contrast's estimates in a batch of runs, with their p-values and intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtr, stdtrit

from armwise.stats.moments import Floats, Mask


@dataclass(frozen=True)
class Estimates:
    """Inference by a t-test. Every array has an entry per run; NaN marks a run without a fit."""

    value: Floats
    std_error: Floats
    df: Floats
    details: Mapping[str, Floats] = field(default_factory=dict, kw_only=True)

    def p_value(self, effect: float | Floats = 0.0) -> Floats:
        return np.asarray(2 * stdtr(self.df, -np.abs(self.value - effect) / self.std_error))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        reach = -stdtrit(self.df, alpha / 2) * self.std_error
        return self.value - reach, self.value + reach


@dataclass(frozen=True)
class RedrawnEstimates(Estimates):
    """Inference by ranking the studentised score among those of redrawn schedules.

    With gap = value - effect, a score is linear in the gap and its variance quadratic. The
    leading axes hold those coefficients. The observed score is the gap itself.

    Redrawing tests an effect that is the same for every row. One that grows with a unit's rows
    shows only `relative_load` times as large, so an effect must be ruled out both ways.
    """

    variance: Floats  # (3, runs)
    redrawn_score: Floats  # (2, runs, draws)
    redrawn_variance: Floats  # (3, runs, draws)
    rarest: float  # about the chance of any one schedule
    relative_load: Floats | float  # of the smaller arm's rows
    tail_errors: Floats  # (2, runs): the least below and above; zero on the side that faces zero

    def p_value(self, effect: float | Floats = 0.0) -> Floats:
        below, above = self.tail_errors
        error = np.where(effect < self.value, below, above)
        score = np.abs(effect - self.value) / np.where(error > 0, error, np.nan)
        by_tail = np.where(error > 0, 2 * stdtr(self.df, -score), 0)
        return np.asarray(np.maximum(self._redrawn_p_value(effect), by_tail))

    def _redrawn_p_value(self, effect: float | Floats) -> Floats:
        shown = effect * self.relative_load
        effect = np.clip(self.value, np.minimum(effect, shown), np.maximum(effect, shown))
        tail = np.minimum(*self._tails(self.value - effect))
        ranked = np.minimum(2 * tail, 1)
        # Ranks cannot tell apart what lies beyond every redraw; corrections and checks need to.
        beyond = tail < 1.5 / (1 + self.redrawn_score.shape[2])
        further = np.minimum(np.maximum(super().p_value(effect), 2 * self.rarest), ranked)
        return np.where(np.isnan(self.std_error), np.nan, np.where(beyond, further, ranked))

    def interval(self, alpha: float) -> tuple[Floats, Floats]:
        """The effects that are not rejected. An end is infinite if too few schedules exist."""
        return self.value - self._reach(-1, alpha), self.value + self._reach(1, alpha)

    def _reach(self, side: int, alpha: float) -> Floats:
        def rejects(reach: Floats) -> Mask:
            return self.p_value(self.value + side * reach) < alpha

        # Search outward first, so that the end found is the nearest one.
        low, high = np.zeros_like(self.value), self.std_error.copy()
        for _ in range(16):
            done = rejects(high)
            low, high = np.where(done, low, high), np.where(done, high, 1.5 * high)
        for _ in range(30):
            middle = (low + high) / 2
            outside = rejects(middle)
            low, high = np.where(outside, low, middle), np.where(outside, middle, high)
        return np.where(done, high, np.inf)

    def _tails(self, gap: Floats) -> tuple[Floats, Floats]:
        """The shares of schedules whose score is at least, and at most, the observed one."""

        def studentised(score: Floats, variance: Floats, at: Floats) -> Floats:
            spread = variance[0] + at * (2 * variance[1] + at * variance[2])
            return np.asarray(score / np.sqrt(np.maximum(spread, 1e-300)))

        at = gap[:, None]
        score = self.redrawn_score[0] + at * self.redrawn_score[1]
        lead = studentised(score, self.redrawn_variance, at)
        lead -= studentised(gap, self.variance, gap)[:, None]
        # A redraw of the very schedule that was run must count as a tie, despite rounding.
        above, below = (lead > -1e-9).sum(axis=1), (lead < 1e-9).sum(axis=1)
        return (1 + above) / (1 + lead.shape[1]), (1 + below) / (1 + lead.shape[1])


def each_arm(
    values: Floats, variances: Floats, df: Floats | float, **details: Floats
) -> list[Estimates]:
    """Split (runs, arms - 1) arrays by arm. A variance that is not positive is no fit."""
    errors = np.sqrt(np.where(variances > 0, variances, np.nan))
    dfs = np.broadcast_to(np.where(np.asarray(df) > 0, df, np.nan), values.shape)
    return [
        Estimates(values[:, arm], errors[:, arm], dfs[:, arm], details=details)
        for arm in range(values.shape[1])
    ]
