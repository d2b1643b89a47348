"""The power of one comparison, and the size or the effect that reaches a given power."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from scipy.special import ndtr, stdtrit

from armwise.stats.sequential import Boundary

# How an effect changes the variance: not at all, as p(1 - p), as the mean, as its square, or as
# it does when more of the units have a value other than zero.
Growth = Literal["none", "rate", "count", "scale", "buyers"]
Pair = tuple[float, float]  # the treated side, then the control

# An arm of fewer units has no variance worth the name.
FEWEST_IN_ARM = 4
_MOST_UNITS = 1e15
# A tied quantile planned for 80% power reached that for effects of six steps, but 65% for four.
_FEWEST_STEPS = 8
# A sequential boundary bends slowly, so it is interpolated between sizes this far apart.
_STEP, _LARGEST_SCORE = 2.0, 30.0


@dataclass(frozen=True)
class Noise:
    """A metric's value over n units has the mean `level` and the variance `variance` / n."""

    level: float
    variance: float
    growth: Growth = "none"
    slopes: int = 0  # that the adjustment has to estimate
    skewness: float = 0.0
    step: float = 0.0  # in which ties make a quantile move

    @property
    def finest(self) -> float:
        """The smallest effect whose power follows from the variance."""
        return _FEWEST_STEPS * self.step

    def change(self, effect: float) -> float:
        """The variance with the effect, over that without."""
        after = self.level + effect
        if self.growth == "rate":
            return max(after * (1 - after), 0) / (self.level * (1 - self.level))
        if self.growth == "none":
            return 1.0
        ratio = max(after / self.level, 0)
        if self.growth == "buyers":
            # The mean square grows as the mean. Once the zeros run out, the variance stays.
            return max(ratio * (1 - effect * self.level / self.variance), min(ratio, 1))
        return ratio ** (1 if self.growth == "count" else 2)

    def tilt(self, effect: float) -> float:
        """How much a sample's variance rises with its mean, under an effect."""
        if self.growth == "rate":
            return self.variance * (1 - 2 * (self.level + effect)) / (self.level * (1 - self.level))
        spread = self.change(effect) if self.growth == "scale" else 1.0
        return self.skewness * math.sqrt(self.variance * spread)

    def room(self, direction: int) -> float:
        """The largest change that the metric can make in a direction."""
        if self.growth == "rate":
            return 1 - self.level if direction > 0 else self.level
        return self.level if self.growth in ("count", "buyers") and direction < 0 else math.inf


@dataclass(frozen=True)
class Contrast:
    """With N units in all and a variance of one, an estimate has (treated + control) / N.

    For two arms, each is one over the arm's share.
    """

    treated: float
    control: float


@dataclass(frozen=True)
class Test:
    """A two-sided test. Only a clear result in the effect's direction counts as power."""

    noise: Noise
    contrast: Contrast
    level: Callable[[float], float]  # at a number of units: the p-value that a result must beat

    def power(self, effect: float, units: float) -> float:
        if units < self.fewest_units or abs(effect) < self.noise.finest:
            return 0.0
        power = self._power(self.noise, effect, units)
        if self.noise.growth != "none" or not self.noise.skewness:
            return power
        # Skew can help a shift to show, but the plan does not count on an effect being a pure one.
        return min(power, self._power(replace(self.noise, skewness=0.0), effect, units))

    def _power(self, noise: Noise, effect: float, units: float) -> float:
        """From the mean and variance of the estimate less its critical multiple of its error."""
        sizes = units / self.contrast.treated, units / self.contrast.control
        variances = noise.variance * noise.change(effect), noise.variance
        tilts = noise.tilt(effect), noise.tilt(0)
        parts = [
            variance / size * (1 + noise.slopes * (1 / size - 1 / units))
            for variance, size in zip(variances, sizes, strict=True)
        ]
        error = math.sqrt(sum(parts))
        df = error**4 / sum(
            p**2 / (n - 1 - noise.slopes) for p, n in zip(parts, sizes, strict=True)
        )
        score = math.copysign(stdtrit(df, self.level(units) / 2), effect)
        critical = _before_correction(score, sizes, variances, tilts)
        # An arm's estimated error moves with its mean, and by chance beside that.
        treated, control = (
            critical * t / (2 * error * n) for t, n in zip(tilts, sizes, strict=True)
        )
        variance = parts[0] * (1 - treated) ** 2 + parts[1] * (1 + control) ** 2
        variance += (critical * error) ** 2 / (2 * df)
        margin = abs(effect) - abs(critical) * error * (1 - 1 / (4 * df))
        return float(ndtr(margin / math.sqrt(variance)))

    @property
    def fewest_units(self) -> float:
        cost = max(self.contrast.treated, self.contrast.control)
        return cost * (FEWEST_IN_ARM + self.noise.slopes)

    def units(self, effect: float, power: float) -> float | None:
        """All arms together; None if no number of units is enough."""
        return _least(lambda n: self.power(effect, n) >= power, self.fewest_units, _MOST_UNITS)

    def detectable(self, units: float, power: float, direction: int) -> float | None:
        """The smallest effect in a direction that has this power, if any has."""
        spread = math.sqrt(self.noise.variance)
        most = min(self.noise.room(direction), 1e3 * spread)
        size = _least(lambda x: self.power(direction * x, units) >= power, 1e-9 * spread, most)
        return size and direction * size


def _before_correction(score: float, sizes: Pair, variances: Pair, tilts: Pair) -> float:
    """The t statistic that Hall's transformation, as the default method uses it, makes `score`."""
    second = sum(n * v for n, v in zip(sizes, variances, strict=True)) / sum(sizes)
    third = sum(n * v * t for n, v, t in zip(sizes, variances, tilts, strict=True)) / sum(sizes)
    imbalance = (sizes[0] ** -2 - sizes[1] ** -2) / (1 / sizes[0] + 1 / sizes[1]) ** 1.5
    g = min(max(third / second**1.5 * imbalance, -1), 1)
    root = math.cbrt(1 + g * (score - g / 6))
    return 3 * (score - g / 6) / (root**2 + root + 1)


def sequential_level(boundary: Boundary, alpha: float) -> Callable[[float], float]:
    """The fixed-horizon p-value at which the boundary's own falls to `alpha`."""

    @cache
    def score(step: int) -> float:
        def is_clear(z: float) -> bool:
            return boundary.p_value(2 * ndtr(-z), _STEP**step) <= alpha

        return _least(is_clear, 2.0, _LARGEST_SCORE, 1e-5) or _LARGEST_SCORE

    def level(units: float) -> float:
        step, part = divmod(math.log(units, _STEP), 1)
        return float(2 * ndtr(-(1 - part) * score(int(step)) - part * score(int(step) + 1)))

    return level


def _least(
    is_enough: Callable[[float], bool], low: float, most: float, tolerance: float = 1e-9
) -> float | None:
    high = low
    while not is_enough(high):
        if high >= most:
            return None
        low, high = high, min(2 * high, most)
    while high - low > tolerance * high:
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high
