"""An arm's effect, carried over to all units beside a trigger, or to those who took an offer."""

import math
from dataclasses import dataclass, replace

import numpy as np

from armwise.stats.inference import RatioOfEstimates
from armwise.stats.moments import Floats


@dataclass(frozen=True)
class Linearized:
    """An estimate, with its derivatives by the estimates that it is made of: the delta method."""

    value: float
    gradient: Floats

    @classmethod
    def each_of(cls, values: Floats) -> list["Linearized"]:
        return list(map(cls, values.tolist(), np.eye(len(values))))

    def __add__(self, other: "Linearized") -> "Linearized":
        return Linearized(self.value + other.value, self.gradient + other.gradient)

    def __sub__(self, other: "Linearized") -> "Linearized":
        return Linearized(self.value - other.value, self.gradient - other.gradient)

    def __mul__(self, other: "Linearized") -> "Linearized":
        gradient = self.gradient * other.value + other.gradient * self.value
        return Linearized(self.value * other.value, gradient)

    def __truediv__(self, other: "Linearized") -> "Linearized":
        ratio = self.value / other.value
        return Linearized(ratio, (self.gradient - ratio * other.gradient) / other.value)

    def __abs__(self) -> "Linearized":
        return Linearized(abs(self.value), math.copysign(1, self.value) * self.gradient)


@dataclass(frozen=True)
class JointEffects:
    """One contrast's estimates on several outcomes."""

    values: Floats
    covariance: Floats


@dataclass(frozen=True)
class ScaledInference:
    """An effect and its lift, each as a ratio for Fieller's interval."""

    share: float
    control_value: float | None
    change: RatioOfEstimates
    lift: RatioOfEstimates | None

    @property
    def estimate(self) -> float:
        return self.change.top / self.change.bottom

    @property
    def std_error(self) -> float:
        ratio, b = self.change, self.estimate
        variance = ratio.top_variance - 2 * b * ratio.covariance + b**2 * ratio.bottom_variance
        return math.sqrt(max(variance, 0)) / abs(ratio.bottom)


def bounds(ratio: RatioOfEstimates, scores: tuple[float, float]) -> tuple[float, float] | None:
    """Fieller's interval, where that of the top reaches `scores` errors below and above it.

    None where the bottom could be zero.
    """
    below, above = scores if ratio.bottom > 0 else scores[::-1]
    low, high = ratio.bound(-1, below), ratio.bound(1, above)
    return None if low is None or high is None else (low, high)


@dataclass(frozen=True)
class Baseline:
    """The control's value among all units."""

    value: float
    variance: float

    def mixed(self, other: "Baseline", share: float, units: int) -> "Baseline":
        """The value of a whole of which this group is a share, and the other the rest."""
        of_share = (self.value - other.value) ** 2 * share * (1 - share) / units
        variance = share**2 * self.variance + (1 - share) ** 2 * other.variance + of_share
        return Baseline(share * self.value + (1 - share) * other.value, variance)


def diluted(
    effects: JointEffects,
    triggered: tuple[int, int],
    control_part: float,
    triggered_control: float,
    baseline: Baseline | None,
    denominator: Baseline | None = None,
) -> ScaledInference:
    """The effect on all units, of which the others are not affected.

    `effects` are those among the triggered on each unit's numerator and, for a ratio, on its
    denominator. `triggered` is their number and that of all units, and `control_part` the part of
    an effect's variance that comes from the control, whose triggered units are in the baseline too.
    """
    (met, units), known = triggered, baseline or Baseline(0.0, 0.0)
    share, rows, size = met / units, denominator or Baseline(1.0, 0.0), len(effects.values)
    values = np.zeros(5)
    values[:size], values[2:] = effects.values, (share, known.value, rows.value)
    top, bottom, part, base, per_unit = Linearized.each_of(values)

    covariance = np.diag([0, 0, share * (1 - share) / units, known.variance, rows.variance])
    covariance[:size, :size] = effects.covariance
    shared = -control_part * share * covariance[:2, :2]
    covariance[:2, 3] = shared @ [1, -known.value] / rows.value
    covariance[:2, 4] = shared[:, 1]
    if denominator is None:
        covariance[2, 3] = share * (triggered_control - known.value) / units
    # These covariances are approximate, so they are held to what the variances allow.
    most = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    covariance = np.clip(np.triu(covariance) + np.triu(covariance, 1).T, -most, most)

    change, treated_rows = part * (top - base * bottom), per_unit + part * bottom
    lift = _ratio(change, treated_rows * abs(base), covariance) if known.value else None
    value = baseline.value if baseline else None
    return ScaledInference(share, value, _ratio(change, treated_rows, covariance), lift)


def on_takers(effects: JointEffects, share: float | None = None) -> ScaledInference | None:
    """The instrumental-variable estimate; None if the arm does not change who takes the treatment.

    `effects` are those on each unit's numerator, on the takers' numerator, on the takers'
    denominator and, for a ratio, on each unit's denominator. The takers' values with and without
    the treatment follow from those (Abadie, 2003), even if it changes their denominators.
    """
    size, values, covariance = len(effects.values), np.zeros(4), np.zeros((4, 4))
    values[:size], covariance[:size, :size] = effects.values, effects.covariance
    top, taken_top, taken_rows, rows = Linearized.each_of(values)
    untreated_rows = taken_rows - rows
    if not (taken_rows.value and untreated_rows.value):
        return None
    base = (taken_top - top) / untreated_rows
    change = top - base * rows
    lift = _ratio(change, taken_rows * abs(base), covariance) if base.value else None
    found = ScaledInference(
        taken_rows.value, base.value, _ratio(change, taken_rows, covariance), lift
    )
    return found if share is None else replace(found, share=share)


def _ratio(top: Linearized, bottom: Linearized, covariance: Floats) -> RatioOfEstimates:
    both = np.array([top.gradient, bottom.gradient])
    (of_top, shared), (_, of_bottom) = (both @ covariance @ both.T).tolist()
    return RatioOfEstimates(top.value, bottom.value, max(of_top, 0), shared, max(of_bottom, 0))
