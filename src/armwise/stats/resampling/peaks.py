"""Counting the peaks of a bootstrap distribution."""

import numpy as np

from armwise.stats.moments import Floats

_BANDWIDTH = 0.2  # in standard deviations
# A valley counts if it is this share below the lower of its peaks, and deeper than noise.
_LEAST_DEPTH = 0.3
# Four standard errors of a difference between the roots of two heights.
_NOISE = 2.4


def count_peaks(draws: Floats) -> int:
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
