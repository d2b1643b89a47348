"""How the distinct units, and a metric's level and variance, change with a test's length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK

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
    """Level and variance by test length, for rows that arrive with the traffic.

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
    """Level and variance by test length, for events that go on after exposure.

    Beyond the history, each is extrapolated as a power of the days.
    """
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


_SCALES = np.geomspace(0.1, 300, 36)  # days
_SHAPES = np.geomspace(0.15, 6, 24)


def unseen_shares(gaps: Floats, days: int, all_lags: bool = False) -> Floats:
    """For t = 0 to `days` - 1, the share of a day's units that were not seen in the t days before.

    gaps[day, g] counts the units of a day that were last seen g days before; g = 0 is never.
    `all_lags` is for a running test, which may be too young to spare its first or its last.
    """
    length = len(gaps)
    active = gaps.sum(axis=1)
    returned = np.cumsum(gaps, axis=1) - gaps[:, :1]
    # Only the days that have t days of history behind them can tell.
    can_tell = np.arange(length)[:, None] >= np.arange(length)
    asked = active @ can_tell
    shares = 1 - (returned * can_tell).sum(axis=0) / np.maximum(asked, 1)
    if all_lags:
        return continued(shares, asked, days, first_weight=1)
    # The longest lags rest on less than a week, and so on a few weekdays.
    trusted = length - WEEK + 1
    return continued(shares[:trusted], asked[:trusted], days)


def continued(curve: Floats, weights: Floats, days: int, first_weight: float = 0) -> Floats:
    """Extrapolate a falling curve to `days` values, as c + a (1 + t / b) ** -r.

    That is exact for a steady flow of newcomers beside regulars whose rates of visiting follow a
    gamma distribution. The fits are averaged by their likelihood, since many fit almost alike.
    """
    known = len(curve)
    if days <= known:
        return curve[:days]
    scale, shape = (grid.reshape(-1, 1) for grid in np.meshgrid(_SCALES, _SHAPES))
    decay = (1 + np.arange(days) / scale) ** -shape
    # The tail is what carries on, so it counts for more.
    weights = (
        weights * np.maximum(np.arange(known), first_weight) / np.maximum(curve, 0.01 * curve.max())
    )
    weights = weights / weights.sum()
    x = decay[:, :known]
    centred = x - (x @ weights)[:, None]
    slope = np.maximum(centred @ (weights * curve) / (centred**2 @ weights), 0)
    floor = curve @ weights - slope * (x @ weights)
    slope = np.where(floor < 0, x @ (weights * curve) / (x**2 @ weights), slope)
    fits = np.maximum(floor, 0)[:, None] + slope[:, None] * decay
    misfit = (fits[:, :known] - curve) ** 2 @ weights + (1e-9 * curve.max()) ** 2
    # Neighbouring lags share most of their units, so they count as few observations.
    belief = (misfit.min() / misfit) ** 3
    return np.concatenate([curve, belief @ fits[:, known:] / belief.sum()])


def reach_of(active: Floats, unseen: Floats) -> Floats:
    """The different units in the first 0, 1, 2... days, from each day's active units."""
    return np.concatenate([[0.0], np.cumsum(active * unseen)])


def are_first_visits(daily: Floats) -> bool:
    """Whether a table with a row per unit lists returning units, each on the day it first came.

    Such counts fall fast at first and then ever more slowly, which real traffic seldom does.
    """
    weeks = daily[: len(daily) // WEEK * WEEK].reshape(-1, WEEK).sum(axis=1)
    drop = weeks[0] - weeks[1]
    is_clear = drop > max(0.2 * weeks[0], 4 * np.sqrt(weeks[0] + weeks[1]))
    slows = np.all(weeks[2:] < weeks[1] + 0.1 * drop) and np.all(-np.diff(weeks[1:]) < drop)
    return bool(is_clear and slows)
