"""Whether one arm's rows repeat more often than its activity explains."""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from armwise.stats.balance import equal_means
from armwise.stats.moments import Floats, Indices

# Detailed rows seldom coincide, however few rows the other arm's units have.
_MOST_ACTIVITY = 10.0
# Repeats in more of every arm's rows than this are the table's nature, whatever ids it has.
_MOST_WITH_IDS = 0.4
# Fewer different rows than this share of the other arm's are a coarser outcome, not copies.
_LEAST_VARIETY = 0.4


class Detail(Enum):
    """How well a table's columns tell rows apart; and by what factor one arm may then have more
    repeats than its activity explains, before that is a doubt, and before it is a fault."""

    IDS = (1.0, 1.0)
    FINE = (1.25, 2.0)
    COARSE = (2.0, 10.0)
    NO_UNITS = (3.0, 4.0)
    ONE_COLUMN = (10.0, 10.0)
    NONE = (math.inf, math.inf)


@dataclass(frozen=True)
class Copies:
    """Each array has an entry for every `weight` units that are alike in the others."""

    arm: Indices
    weight: Floats
    rows: Floats
    distinct: Floats  # different rows
    repeated: Floats  # different rows that come more than once
    detail: Detail
    has_units: bool = True  # if not, each different row stands for one

    def total(self, values: Floats | float) -> Floats:
        return np.bincount(self.arm, self.weight * values).astype(float)


@dataclass(frozen=True)
class Surplus:
    arms: tuple[int, int]  # with the most repeats, and with the fewest
    shares: tuple[float, float]  # of their different rows that repeat
    p_equal: float  # that the two are alike
    p_doubt: float
    p_fault: float


def surplus(copies: Copies) -> Surplus | None:
    """The two arms furthest apart, with p-values that allow for that choice."""
    count, share = copies.total(1.0), copies.repeated / copies.distinct
    mean = copies.total(share) / np.maximum(count, 1)
    squares = copies.total((share - mean[copies.arm]) ** 2)
    arms = np.flatnonzero(count >= 2)
    if len(arms) < 2:
        return None
    # Weighted, so that a tiny arm's noise does not hide a large arm's fault.
    apart = (mean - np.average(mean, weights=count)) * np.sqrt(count)
    pair = arms[[apart[arms].argmax(), apart[arms].argmin()]]

    def p_value(allowed: float) -> float:
        scale = np.array([1 / allowed, 1.0])
        scaled = mean[pair] * scale
        test = equal_means(count[pair], scaled, squares[pair] * scale**2)
        if test is None or scaled[0] <= scaled[1]:
            return 1.0
        return min(test.p_value * math.comb(len(arms), 2), 1.0)

    high, low = map(int, pair)
    detail = copies.detail
    if detail is Detail.IDS and mean[low] > _MOST_WITH_IDS:
        detail = Detail.FINE if copies.has_units else Detail.NO_UNITS
    activity = _activity(copies, high, low)
    if detail in (Detail.IDS, Detail.FINE):
        activity = min(activity, _MOST_ACTIVITY)
    doubt, fault = (p_value(activity * margin) for margin in detail.value)
    return Surplus((high, low), (float(mean[high]), float(mean[low])), p_value(1), doubt, fault)


def _activity(copies: Copies, high: int, low: int) -> float:
    """How many times the chances to coincide with another a row has in the one arm."""
    rows, units = copies.total(copies.rows), copies.total(1.0)
    if not copies.has_units:
        is_coarser = units[high] / rows[high] < _LEAST_VARIETY * units[low] / rows[low]
        return math.inf if is_coarser else max(rows[high] / rows[low], 1.0)
    if copies.distinct.max() == 1:  # activity would have left some unit with different rows
        return 1.0
    others = rows[[high, low]] / units[[high, low]] - 1
    return max(others[0] / others[1], 1.0) if others[1] else math.inf
