"""All allowed policies, as independent choices, so that even 2 ** 100 of them can be searched."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armwise.designs.factorial.fractions.model import FactorialModel
from armwise.stats.moments import Floats, Indices
from armwise.stats.regression import independent

MOST_OPTIONS = 2**16


@dataclass(frozen=True)
class FactorGroup:
    """Factors that interactions or forbidden combinations tie together."""

    factors: tuple[int, ...]
    runs: Indices  # the allowed options, with every other factor at its baseline
    terms: Floats  # of each option, without the intercept


@dataclass(frozen=True)
class PolicySpace:
    """The combinations of levels that a factorial model allows."""

    model: FactorialModel

    @cached_property
    def tied(self) -> list[tuple[int, ...]]:
        groups = [{factor} for factor in range(len(self.model.levels))]
        rules = ([factor for factor, _ in rule] for rule in self.model.forbidden)
        for tie in map(set, (*self.model.interactions, *rules)):
            joined = set().union(*(group for group in groups if group & tie))
            groups = [group for group in groups if not group & tie] + [joined]
        return sorted(tuple(sorted(group)) for group in groups if group)

    @property
    def is_searchable(self) -> bool:
        levels = self.model.levels
        return all(math.prod(levels[f] for f in group) <= MOST_OPTIONS for group in self.tied)

    @cached_property
    def columns(self) -> Indices:
        """The model's columns, without those that only forbidden policies could tell apart."""
        kept = [0]
        for runs in self._options:
            matrix = self.model.matrix(runs)
            own = np.flatnonzero(matrix.any(axis=0))
            kept += own[independent((matrix[:, own].T @ matrix[:, own])[None])].tolist()
        return np.unique(kept)

    @cached_property
    def choices(self) -> list[FactorGroup]:
        but_intercept = np.arange(len(self.columns)) > 0
        return [
            FactorGroup(factors, runs, self.terms(runs) * but_intercept)
            for factors, runs in zip(self.tied, self._options, strict=True)
        ]

    @property
    def count(self) -> int:
        return math.prod(map(len, self._options))

    @property
    def baseline(self) -> Indices:
        """Every factor at its first level, or else the first policy that is allowed."""
        return np.asarray(sum(runs[0] for runs in self._options))

    def terms(self, runs: Indices) -> Floats:
        return self.model.matrix(runs)[:, self.columns]

    def best(self, coefficients: Floats, most: int) -> Indices:
        """The policies with the highest predictions, in that order."""
        runs, scores = np.zeros((1, len(self.model.levels)), dtype=np.intp), np.zeros(1)
        for choice in self.choices:
            own = choice.terms @ coefficients
            options = np.argsort(-own, kind="stable")[:most]
            sums = (scores[:, None] + own[options]).ravel()
            top = np.argsort(-sums, kind="stable")[:most]
            earlier, option = np.divmod(top, len(options))
            runs, scores = runs[earlier] + choice.runs[options[option]], sums[top]
        return runs

    @cached_property
    def _options(self) -> list[Indices]:
        options = []
        for factors in self.tied:
            levels = tuple(n if f in factors else 1 for f, n in enumerate(self.model.levels))
            own = np.indices([levels[f] for f in factors]).reshape(len(factors), -1).T
            runs = np.zeros((len(own), len(levels)), dtype=np.intp)
            runs[:, factors] = own
            rules = tuple(rule for rule in self.model.forbidden if rule[0][0] in factors)
            options.append(runs[FactorialModel(levels, forbidden=rules).allows(runs)])
        return options
