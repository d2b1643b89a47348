"""Cells straight from arrays, so that a simulation can skip the engine.

ab/test_calibration.py shows that this gives what the engine gives.
"""

from dataclasses import dataclass, field
from itertools import combinations_with_replacement, permutations

import numpy as np

from armwise.stats.cells import Category, Cells, ordinary_range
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
    width, centre = values.shape[1], values.mean(axis=0)
    centred = np.ascontiguousarray((values - centre).T)
    varying = np.flatnonzero(centred.any(axis=1))
    count = np.bincount(group).astype(float)
    sums = [np.zeros((len(count), *[width] * order)) for order in (1, 2, 3)]
    products = {(): 1.0}
    for order, tensor in enumerate(sums, 1):
        for chosen in combinations_with_replacement(varying, order):
            products[chosen] = products[chosen[:-1]] * centred[chosen[-1]]
            total = np.bincount(group, products[chosen])
            for position in set(permutations(chosen)):
                tensor[:, *position] = total
    return Moments.from_sums(count, centre, *sums)


def cells_of(sample):
    units = len(sample.arm)
    denominator = np.ones(units) if sample.denominator is None else sample.denominator
    values = np.column_stack([sample.numerator, denominator, *sample.numeric]).astype(float)
    blank = np.isnan(values)
    values[blank] = 0
    key = sample.arm
    for level in [*sample.levels, *blank.T[blank.any(axis=0)]]:
        key = key * (level.max() + 1) + level

    def grouped_by(key):
        group = (np.cumsum(np.bincount(key) > 0) - 1)[key]
        member = np.zeros(group.max() + 1, dtype=int)
        member[group] = np.arange(units)
        cells = Cells(
            moments_of(values, group),
            sample.arm[member],
            numeric=tuple(f"x{i}" for i in range(len(sample.numeric))),
            categories=tuple(Category(f"c{i}", v[member]) for i, v in enumerate(sample.levels)),
        )
        for covariate, blanks in enumerate(blank.T[2:]):
            if blanks.any():
                cells = cells.with_blanks_filled(covariate, blanks[member])
        return cells

    cells = grouped_by(key)
    low, high = ordinary_range(cells)
    heavy = (~blank & ((values < low[sample.arm]) | (values > high[sample.arm]))).any(axis=1)
    return (
        grouped_by(np.where(heavy, key.max() + 1 + np.arange(units), key)) if heavy.any() else cells
    )
