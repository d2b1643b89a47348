"""What it costs the default's test that its p-value is a rank among a limited number of redraws."""

import math
from functools import lru_cache

import numpy as np
from scipy.special import betaincinv

from armwise.stats.windows.design_based import FOR_T_TEST, REDRAWS

_CHANCES = (np.arange(7) + 0.5) / 7


def levels_in_effect(level: float, smallest_arm: float) -> tuple[float, ...]:
    """Equally likely levels of the test, with so many effective units in its smallest arm.

    The score must beat one of the highest redraws, which is itself a matter of chance. That shows
    at the small levels of corrections and sequential looks.
    """
    if smallest_arm >= FOR_T_TEST:
        return (level,)
    rank = math.ceil(level * (REDRAWS + 1) / 2 - 1e-9) - 1
    # Beyond every redraw, a t-test has the last word.
    return _at_rank(rank) if rank else tuple(min(one, level) for one in _at_rank(1))


@lru_cache(maxsize=128)
def _at_rank(rank: int) -> tuple[float, ...]:
    return tuple(2 * betaincinv(rank, REDRAWS + 1 - rank, _CHANCES))
