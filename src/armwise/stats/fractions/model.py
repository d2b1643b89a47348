"""The terms of a factorial model. A run is a row of level numbers, with 0 the baseline."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np

from armwise.stats.moments import Floats, Indices, Mask

Setting = tuple[tuple[int, int], ...]  # (factor, level) pairs that all hold


@dataclass(frozen=True)
class Model:
    levels: tuple[int, ...]  # how many each factor has
    interactions: tuple[tuple[int, ...], ...] = ()
    forbidden: tuple[Setting, ...] = ()

    @cached_property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        """Each factor, then each interaction and those that it contains."""
        contained = {
            part
            for interaction in self.interactions
            for size in range(2, len(interaction) + 1)
            for part in combinations(sorted(interaction), size)
        }
        ordered = sorted(contained, key=lambda term: (len(term), term))
        return (*((factor,) for factor in range(len(self.levels))), *ordered)

    @cached_property
    def columns(self) -> tuple[Setting, ...]:
        """What each column of `matrix` indicates; the intercept, first, is the empty setting."""
        settings = [
            tuple(zip(term, levels, strict=True))
            for term in self.terms
            for levels in product(*(range(1, self.levels[factor]) for factor in term))
        ]
        return ((), *settings)

    @property
    def policy_count(self) -> int:
        """Forbidden ones included."""
        return math.prod(self.levels)

    def matrix(self, runs: Indices) -> Floats:
        return np.column_stack([holds(setting, runs) for setting in self.columns]).astype(float)

    def allows(self, runs: Indices) -> Mask:
        allowed = np.full(len(runs), True)
        for setting in self.forbidden:
            allowed &= ~holds(setting, runs)
        return allowed

    def policies(self) -> Indices:
        """Every allowed run, the last factor changing fastest. Check `policy_count` first."""
        runs = np.indices(self.levels).reshape(len(self.levels), -1).T
        return np.asarray(runs[self.allows(runs)])


def holds(setting: Setting, runs: Indices) -> Mask:
    met = np.full(len(runs), True)
    for factor, level in setting:
        met &= runs[:, factor] == level
    return met
