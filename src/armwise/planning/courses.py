"""Each metric's level and variance in a test of any length."""

import math
from dataclasses import dataclass, replace

import numpy as np

from armwise.data.clock import DAY
from armwise.errors import ArmwiseError
from armwise.spec.metric import Metric
from armwise.stats.lengths import Lengths
from armwise.stats.power import Noise


@dataclass(frozen=True)
class Course:
    noise: Noise  # over the whole history
    lengths: Lengths | None = None

    def at(self, days: float | None) -> Noise:
        if days is None or self.lengths is None:
            return self.noise
        level, variance = (float(np.interp(days, np.arange(len(x)), x)) for x in self.lengths)
        level *= self.noise.level
        # A total that happened to be 0 or 1 in the history need not stay so.
        outgrown = self.noise.growth == "rate" and not 0 < level < 1
        growth = "count" if outgrown else self.noise.growth
        return replace(
            self.noise, level=level, variance=variance * self.noise.variance, growth=growth
        )


def stated_noise(name: str, metric: Metric, measured: Noise | None) -> Noise:
    """The history's noise, with what the metric itself states in its place."""
    level = measured.level if measured and metric.baseline is None else metric.baseline
    is_rate = measured.growth == "rate" if measured else metric.any or not metric.std_dev
    _require_known(name, metric, measured, level)
    if is_rate and level is not None and not 0 < level < 1:
        raise ArmwiseError(
            f"metrics.{name} is a rate, but its baseline is {level:g}. Use a share, such as 0.05."
        )
    if measured and measured.growth == "buyers" and (level or 0) <= 0:
        raise ArmwiseError(
            f"metrics.{name} is never negative in the history, but its baseline is {level:g}. "
            "Use a positive one, or remove it."
        )
    level = level or 0.0
    if metric.std_dev:
        noise = Noise(level, metric.std_dev**2)
    elif measured:
        noise = replace(
            measured, variance=measured.variance * measured.change(level - measured.level)
        )
    else:
        noise = Noise(level, level * (1 - level))
    if metric.q:
        noise = replace(noise, skewness=0.0)  # a quantile's interval allows for it in its own way
    if is_rate and level:
        return replace(noise, level=level, growth="rate")
    if measured and measured.growth == "buyers":
        return replace(noise, level=level, growth="buyers")
    if level > 0 and (metric.count or metric.relative_mde):
        return replace(noise, level=level, growth="count" if metric.count else "scale")
    return replace(noise, level=level)


def _require_known(name: str, metric: Metric, measured: Noise | None, level: float | None) -> None:
    remedy = 'Under [data], set history = "table.csv"'
    if metric.q and (measured is None or metric.std_dev):
        raise ArmwiseError(
            f"metrics.{name} is a quantile, whose error no std_dev can give. {remedy}, and state "
            "no std_dev."
        )
    # A total or a ratio under 1 is no share of units, and its variance may be anything.
    may_be_rate = metric.any or (metric.mean and not metric.events)
    if not (measured or metric.std_dev or (may_be_rate and 0 < (level or 0) < 1)):
        raise ArmwiseError(
            f"The noise in metrics.{name} is unknown. {remedy}, or give the metric a baseline and "
            "a std_dev. Only a share of units (any, or the mean of a column of 0 and 1) needs just "
            "a baseline between 0 and 1."
        )
    if level is None and metric.relative_mde:
        raise ArmwiseError(f"metrics.{name} has a relative_mde, but no baseline. Give it one.")


def course_of(name: str, metric: Metric, measured: Noise | None, lengths: Lengths | None) -> Course:
    """What the metric states holds for a test of any length."""
    noise = stated_noise(name, metric, measured)
    if measured is None or lengths is None or (metric.std_dev and metric.baseline is not None):
        return Course(noise)
    level, variance = lengths
    if metric.std_dev:
        variance = np.ones(len(variance))
    elif metric.baseline is not None:
        # The part of the variance that follows the level stays with it.
        variance = variance / [measured.change((x - 1) * measured.level) or 1.0 for x in level]
        level = np.ones(len(level))
    return Course(noise, (level, variance))


def wait_days(metric: Metric) -> int:
    """From the last exposure that counts until its window closes."""
    return math.ceil(metric.within.total_seconds() / DAY) if metric.within else 0
