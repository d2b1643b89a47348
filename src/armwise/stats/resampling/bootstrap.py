"""What two arms' resampled values show, never claiming more than a formula would.

Percentiles alone are too narrow for few units or rare events, and skew shifts them too little.
So each interval also holds that of a `guard`, which is corrected for all three.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armwise.stats.inference import Difference, HasValue
from armwise.stats.moments import Floats
from armwise.stats.quantiles import QuantileDifference
from armwise.stats.resampling.percentile import Interval, Percentiles
from armwise.stats.resampling.poisson import Resampler, quotients

# With fewer in an arm, the resamples are too much alike to tell anything.
FEWEST_UNITS = 20
_MOST_FAILED = 0.01
# In standard errors. The ends of 2,000 resamples move a third as much from seed to seed.
_NOTABLE_WIDENING = 0.2


@dataclass(frozen=True)
class Bootstrap:
    """Percentile inference on a difference, never narrower than the analytic `guard`."""

    guard: Difference | QuantileDifference
    treated_draws: Floats  # NaN where a resample has no value
    control_draws: Floats

    @property
    def treated(self) -> HasValue:
        return self.guard.treated

    @property
    def control(self) -> HasValue:
        return self.guard.control

    @property
    def estimate(self) -> float:
        return self.guard.estimate

    @cached_property
    def _draws(self) -> Floats:
        """Of the difference and of the control's value.

        An arm is resampled at the covariates' mean over all arms, whose own error is added here.
        """
        noise = self.guard.covariate_noise
        errors = np.sqrt([[noise.difference], [noise.control]])
        correlation = np.clip(noise.covariance / errors.prod(), -1, 1) if errors.all() else 0.0
        first, second = np.random.default_rng(0).standard_normal((2, len(self.control_draws)))
        shared = np.array([first, correlation * first + np.sqrt(1 - correlation**2) * second])
        own = np.array([self.treated_draws - self.control_draws, self.control_draws])
        return np.asarray(own + errors * shared)

    @cached_property
    def differences(self) -> Floats:
        differences: Floats = self._draws[0]
        return differences[np.isfinite(differences)]

    @property
    def is_usable(self) -> bool:
        return len(self.differences) >= (1 - _MOST_FAILED) * len(self.treated_draws)

    @property
    def std_error(self) -> float:
        # Under ties nearly every resample may give one value, which is no proof of precision.
        low, high = np.quantile(self.differences, [0.025, 0.975])
        return float(self.differences.std(ddof=1)) if low < high else self.guard.std_error

    @property
    def df(self) -> None:
        """Percentiles have no degrees of freedom."""

    @property
    def p_value(self) -> float:
        return max(self.percentiles.p_value, self.guard.p_value)

    @cached_property
    def percentiles(self) -> Percentiles:
        return Percentiles(self.differences)

    def interval(self, alpha: float) -> Interval:
        lows, highs = zip(self.percentiles.interval(alpha), self.guard.interval(alpha), strict=True)
        return min(lows), max(highs)

    def is_widened(self, alpha: float) -> bool:
        added = np.subtract(self.interval(alpha), self.percentiles.interval(alpha))
        return bool(np.abs(added).max() > _NOTABLE_WIDENING * self.std_error)

    def lift_interval(self, alpha: float) -> tuple[float | None, float | None]:
        lifts = quotients(self._draws[0], np.abs(self._draws[1]))
        lifts = lifts[np.isfinite(lifts)]
        least_low, least_high = self.guard.lift_interval(alpha)
        if len(lifts) < (1 - _MOST_FAILED) * len(self.treated_draws):
            return None, None
        low, high = Percentiles(lifts).interval(alpha)
        return (
            None if least_low is None else min(low, least_low),
            None if least_high is None else max(high, least_high),
        )


def ratio_draws(value: float, blocks: Floats, resampler: Resampler) -> Floats:
    """Bootstrap draws of a ratio; `blocks` has (numerator - value * denominator, denominator)."""
    return value + np.concatenate([quotients(*totals) for totals in resampler.totals(blocks)])


_BANDWIDTH = 0.2  # in standard deviations
# A valley counts if it is this share below the lower of its peaks, and deeper than noise.
_LEAST_DEPTH = 0.3
# Four standard errors of a difference between the roots of two heights.
_NOISE = 2.4


def count_peaks(draws: Floats) -> int:
    """The number of clear modes in the bootstrap distribution."""
    low, high = np.quantile(draws, [0.005, 0.995])
    spread = np.clip(draws, low, high).std()
    if spread <= 1e-12 * max(abs(low), abs(high)):
        return 1
    grid = np.linspace(low, high, 100)
    # About the number of draws near each point. Its root has the same noise at every height.
    nearby = [np.exp(-0.5 * ((draws - x) / (_BANDWIDTH * spread)) ** 2).sum() for x in grid]

    def stands_above(peak: float, valley: float) -> bool:
        return valley < (1 - _LEAST_DEPTH) * peak and bool(peak**0.5 - valley**0.5 > _NOISE)

    peaks, rising, extreme = 1, True, 0.0
    for height in nearby:
        if rising and stands_above(extreme, height):
            rising, extreme = False, height
        elif not rising and stands_above(height, extreme):
            peaks, rising, extreme = peaks + 1, True, height
        else:
            extreme = max(extreme, height) if rising else min(extreme, height)
    return peaks
