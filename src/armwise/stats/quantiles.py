"""A difference of quantiles, from the uncertainty in the share of rows below each.

An interval for that share maps through the arm's quantile function to one for the quantile
(Woodruff). The arms' reaches then add in squares (Donner and Zou). Neither step needs a density.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

from armwise.stats.inference import CovariateNoise
from armwise.stats.moments import Floats, Indices
from armwise.stats.resampling.percentile import Interval, score_that_reaches_zero


@dataclass(frozen=True)
class Neighbourhood:
    """An arm's sorted rows around its quantile."""

    rows: int  # in the whole arm
    skipped: int  # rows before the first of these
    values: Floats  # distinct
    counts: Indices

    @cached_property
    def ends(self) -> Indices:
        """The rows up to and including each value."""
        return self.skipped + np.cumsum(self.counts)

    def at(self, position: float) -> float:
        """The value at a position among the sorted rows, from 0; infinite beyond these rows."""
        ends = self.ends
        if not self.skipped <= position <= ends[-1] - 1:
            return -math.inf if position < self.skipped else math.inf
        ranks = [math.floor(position), math.ceil(position)]
        low, high = self.values[np.searchsorted(ends, ranks, side="right")]
        return float(low + (high - low) * (position - ranks[0]))

    def rows_at(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())


@dataclass(frozen=True)
class ArmQuantile:
    near: Neighbourhood
    q: float
    shift: float  # how much the covariates raise the share of rows below the quantile
    share_error: float

    @cached_property
    def value(self) -> float:
        return self._at(0)

    def reaches(self, score: float) -> Interval:
        """How far the quantile may lie below and above its estimate."""
        value, reach = self.value, score * self.share_error
        return value - self._at(-reach), self._at(reach) - value

    @property
    def slope(self) -> float:
        """How far the quantile moves with the share, over two errors each way."""
        return sum(self.reaches(2)) / (4 * self.share_error)

    def _at(self, change: float) -> float:
        rows = self.near.rows
        return self.near.at(self.q * (rows - 1) + (change - self.shift) * (rows + 1))


@dataclass(frozen=True)
class QuantileDifference:
    treated: ArmQuantile
    control: ArmQuantile
    df: float
    share_noise: CovariateNoise

    @cached_property
    def covariate_noise(self) -> CovariateNoise:
        """`share_noise` in the metric's units."""
        noise, treated, control = self.share_noise, self.treated.slope, self.control.slope
        if not noise.control + noise.treated or not math.isfinite(treated + control):
            return CovariateNoise()
        gap = treated - control
        difference = (
            treated**2 * noise.difference
            + 2 * treated * gap * noise.covariance
            + gap**2 * noise.control
        )
        covariance = control * (treated * noise.covariance + gap * noise.control)
        return CovariateNoise(max(difference, 0), covariance, control**2 * noise.control)

    @property
    def estimate(self) -> float:
        return self.treated.value - self.control.value

    @property
    def std_error(self) -> float:
        """What the 95% interval's width implies."""
        low, high = self.interval(0.05)
        return (high - low) / (2 * self._score(0.05))

    @property
    def p_value(self) -> float:
        return float(2 * stdtr(self.df, -score_that_reaches_zero(self._interval_at)))

    def interval(self, alpha: float) -> Interval:
        return self._interval_at(self._score(alpha))

    def lift_interval(self, alpha: float) -> tuple[float | None, float | None]:
        """Fieller's interval with each side's own reach, so both exclude zero together."""
        treated, control = self.treated.value, self.control.value
        if not control:
            return None, None
        score, noise = self._score(alpha), self.covariate_noise
        sign = math.copysign(1, control)
        (below, above), reaches = (
            [math.sqrt(reach**2 + score**2 * max(variance, 0)) for reach in own]
            for own, variance in zip(
                self._reaches(score), (noise.treated, noise.control), strict=True
            )
        )
        scale = reaches if control > 0 else reaches[::-1]
        shared = sign * score**2 * (noise.covariance + noise.control)
        low = _largest_ratio(-treated, below, abs(control), scale, -shared)
        high = _largest_ratio(treated, above, abs(control), scale, shared)
        return None if low is None else -low - sign, None if high is None else high - sign

    def _score(self, alpha: float) -> float:
        return float(-stdtrit(self.df, alpha / 2))

    def _interval_at(self, score: float) -> Interval:
        (below, above), (control_below, control_above) = self._reaches(score)
        shared = score * math.sqrt(self.covariate_noise.difference)
        return (
            self.estimate - math.hypot(below, control_above, shared),
            self.estimate + math.hypot(above, control_below, shared),
        )

    def _reaches(self, score: float) -> tuple[Interval, Interval]:
        """Both arms' reaches, stretched so that each end of the interval gains half a step.

        Without that, ties could leave no width, and steps as large as the noise reject 7.5%.
        """

        def stretched(reach: float, other: float) -> float:
            half = self._half_step
            return math.sqrt(reach**2 + 2 * half * math.hypot(reach, other) + half**2)

        below, above = self.treated.reaches(score)
        control_below, control_above = self.control.reaches(score)
        treated = stretched(below, control_above), stretched(above, control_below)
        return treated, (control_below, control_above)

    @cached_property
    def _half_step(self) -> float:
        """Half the way from a quantile to the nearest other value."""
        quantiles = [self.treated.value, self.control.value]
        values = np.concatenate([self.treated.near.values, self.control.near.values, quantiles])
        gaps = np.abs(np.subtract.outer(values, quantiles))
        # 0.1 + 0.2 is no other value than 0.3.
        real = gaps[gaps > 1e-12 * np.abs(quantiles).max()]
        return float(real.min() if len(real) else gaps.max()) / 2


def _largest_ratio(
    top: float, reach: float, bottom: float, reaches: list[float], shared: float
) -> float | None:
    """The upper bound of top / bottom, for a positive `bottom` with `reaches` below and above.

    `shared` is the covariance of the two, on the scale of a squared reach.
    """
    is_negative = top + reach <= 0
    other, middle = reaches[is_negative], top * bottom - shared
    square = (reach * bottom) ** 2 + other**2 * (top**2 - reach**2)
    root = math.sqrt(max(square - shared * (top * bottom + middle), 0))
    if is_negative:
        return (top**2 - reach**2) / (middle - root) if top else 0.0
    curve = bottom**2 - other**2
    return (middle + root) / curve if curve > 0 else None
