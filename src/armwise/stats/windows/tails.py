"""The A/B default's allowance for large effects on heavy tails, over a switchback's units."""

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.tails import of_two_arms


def tail_errors(value: float, std_error: float, contrast: Floats, residuals: Floats) -> Floats:
    """One run's least errors below and above.

    Redrawing tests an effect that shifts every row alike. One that multiplies the outcome also
    multiplies its tail, which the smaller arm may lack.
    """
    arms = np.array([contrast > 0, contrast < 0])
    units, parts = arms.sum(axis=1), arms @ (contrast * residuals) ** 2
    if not (std_error > 0 and units.all() and parts.any()):
        return np.zeros(2)
    square, variance = np.mean(residuals**2), std_error**2
    pooled = variance * square * (contrast @ contrast) / parts.sum()
    skewness = float(np.mean(residuals**3) / square**1.5)
    return np.array(of_two_arms(value, skewness, units, parts, variance=variance, pooled=pooled))
