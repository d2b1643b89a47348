"""Cells straight from arrays, so that a simulation can skip the engine.

ab/test_calibration.py shows that this gives what the engine gives.
"""

from dataclasses import dataclass, field
from itertools import combinations_with_replacement

import numpy as np

from armwise.stats import samples
from armwise.stats.moments import Moments


@dataclass(frozen=True)
class Sample:
    """One value per unit. Arm 0 is the control, and NaN is a blank covariate."""

    arm: np.ndarray
    numerator: np.ndarray
    denominator: np.ndarray | None = None
    numeric: list[np.ndarray] = field(default_factory=list)
    levels: list[np.ndarray] = field(default_factory=list)


def moments_of(values, group):
    centre = values.mean(axis=0)
    centred = np.ascontiguousarray((values - centre).T)
    varying = np.flatnonzero(centred.any(axis=1))
    count = np.bincount(group).astype(float)
    products, sums = {(): 1.0}, {}
    for order in (1, 2, 3):
        for chosen in combinations_with_replacement(varying, order):
            products[chosen] = products[chosen[:-1]] * centred[chosen[-1]]
            sums[chosen] = np.bincount(group, products[chosen])
    return Moments.from_sums(count, np.tile(centre, (len(count), 1)), sums, cubes=True)


def cells_of(sample):
    units = len(sample.arm)
    denominator = np.ones(units) if sample.denominator is None else sample.denominator
    arrays = samples.Sample(
        sample.numerator.astype(float),
        denominator.astype(float),
        np.ones(units, dtype=bool),
        {f"x{i}": values[:, None] for i, values in enumerate(sample.numeric)},
        {f"c{i}": level for i, level in enumerate(sample.levels)},
    )
    return samples.Reducer(arrays).cells(np.arange(units), sample.arm)
