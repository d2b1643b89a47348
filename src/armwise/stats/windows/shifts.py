"""How far the variance of a coming test may lie from that of the history."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from armwise.stats.windows.precision import Precision

_COVERAGE = 0.9
# In the logarithm of the variance: what a change of season brings, however calm the history was.
_SEASON = 0.2
# Noisy weeks come in runs, so they tell less than as many independent ones would.
_PERSISTENCE = 2.0


def shift_error(stretches: list[Precision], whole: Precision, units: float) -> float:
    """The standard error of log(variance in a test of `units` / variance in the history).

    It is widened for the few stretches that it rests on, so that normal 90% bounds apply.
    """
    # What normal units would give by chance alone is the least that it can be.
    spread = 2 / whole.effective * whole.units
    if len(stretches) > 1:
        logs = np.log([one.variance for one in stretches])
        upper = (1 + _COVERAGE) / 2
        widening = stdtrit(max(len(logs) - 1, 2), upper) / ndtri(upper)
        spread = max(spread, logs.var(ddof=1) * widening**2 * whole.units / len(logs))
    return math.sqrt(_PERSISTENCE * spread * (1 / whole.units + 1 / units) + _SEASON**2)
