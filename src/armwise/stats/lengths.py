"""A metric's level and variance in tests that are shorter or longer than its history."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats

# For tests of 0, 1, 2... days: the level and the variance, over those of the longest span.
Lengths = tuple[Floats, Floats]


@dataclass(frozen=True)
class Span:
    """The metric over the history's first days."""

    days: float
    units: float
    level: float
    variance: float  # before adjustment
    left: float  # the share of it that adjustment leaves


def by_traffic(spans: Sequence[Span], reach: Floats, is_total: bool) -> Lengths:
    """For rows that arrive with the traffic.

    `reach` is the unique units in each length of the history's own traffic. Over all units, a
    total grows as the days, and a sum of squares as days (rows that are independent) plus days
    squared (units that differ for good). Beyond the history, the two longest spans give that mix.
    """
    last = spans[-1]
    known = np.array([span.days for span in spans])
    days = np.maximum(np.arange(len(reach)), known[0])

    def between(values: Sequence[float]) -> Floats:
        return _between(days, known, values)

    def squares(span: Span) -> float:
        if is_total:
            return span.units * (span.variance + span.level**2)
        return span.variance / span.units * span.days**2

    before = spans[-2]
    share = before.days / last.days
    lasting = np.clip((share - squares(before) / squares(last)) / (share - share**2), 0, 1)
    longer = np.maximum(days / last.days, 1)
    total = squares(last) * ((1 - lasting) * longer + lasting * longer**2)
    units = last.units * np.maximum(reach / np.interp(last.days, np.arange(len(reach)), reach), 1)
    level = longer * last.units / units if is_total else np.ones(len(days))
    if is_total:
        # Only rounding in the fit can make the variance fall as a total grows.
        beyond = np.maximum(total / units - (level * last.level) ** 2, last.variance / level)
    else:
        beyond = total * units / (longer * last.days) ** 2
    inside = days <= last.days
    variance = np.where(inside, between([span.variance for span in spans]), beyond)
    if is_total and all(span.level * last.level > 0 for span in spans):
        level = np.where(inside, between([span.level / last.level for span in spans]), level)
    return level, variance * between([span.left for span in spans]) / (last.variance * last.left)


def by_trend(spans: Sequence[Span], longest: int, is_rate: bool) -> Lengths:
    """For events that go on after exposure: each carries on as a power of the days."""
    last, known = spans[-1], np.array([span.days for span in spans])
    days = np.maximum(np.arange(longest + 1), known[0])

    def carried(values: Sequence[float], low: float, high: float) -> Floats:
        power = np.log(values[-1] / values[-2]) / np.log(known[-1] / known[-2])
        longer = np.maximum(days / last.days, 1)
        return np.asarray(_between(days, known, values) * longer ** np.clip(power, low, high))

    left = _between(days, known, [span.left for span in spans]) / last.left
    if is_rate:
        # A share cannot pass one, so it is its hazard that grows.
        rate = -np.expm1(-carried([-np.log1p(-span.level) for span in spans], 0, 1))
        rate = np.minimum(rate, 1 - 1e-6)
        return rate / last.level, left * rate * (1 - rate) / (last.level * (1 - last.level))
    level = np.ones(len(days))
    if all(span.level * last.level > 0 for span in spans):
        level = carried([span.level / last.level for span in spans], 0, 1)
    return level, left * carried([span.variance / last.variance for span in spans], -1, 2)


def _between(days: Floats, known: Floats, values: Sequence[float]) -> Floats:
    return np.asarray(np.exp(np.interp(np.log(days), np.log(known), np.log(values))))
