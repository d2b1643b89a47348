"""A model's columns as contrasts, which are orthonormal in the full factorial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from armwise.stats.moments import Floats, Indices

Term = tuple[int, ...]


@dataclass(frozen=True)
class Coding:
    contrasts: Floats  # a row per level; a column per contrast of any factor, then one of ones
    factor: Indices  # whose contrast each of those is
    parts: Indices  # for each column of `matrix`, the contrasts whose product it is
    term: Indices  # for each column of `matrix`, its term's position

    @classmethod
    def of(cls, levels: Sequence[int], terms: Sequence[Term]) -> "Coding":
        """The empty term is the intercept."""
        first = np.cumsum([0, *(count - 1 for count in levels)]).tolist()
        contrasts = np.ones((max(levels), first[-1] + 1))
        for start, count in zip(first, levels, strict=False):
            for step in range(1, count):
                helmert = np.r_[-np.ones(step), step, np.zeros(max(levels) - step - 1)]
                contrasts[:, start + step - 1] = helmert * np.sqrt(count / (step * (step + 1)))
        factor = np.r_[np.repeat(np.arange(len(levels)), np.diff(first)), 0]
        order = max(map(len, terms))
        columns = [
            (position, *parts, *[first[-1]] * (order - len(term)))
            for position, term in enumerate(terms)
            for parts in product(*(range(first[f], first[f + 1]) for f in term))
        ]
        table = np.array(columns, dtype=np.intp)
        return cls(contrasts, factor, table[:, 1:], table[:, 0])

    @property
    def width(self) -> int:
        return len(self.term)

    def matrix(self, runs: Indices) -> Floats:
        values = self._values(runs)
        columns = values[:, self.parts[:, 0]]
        for part in self.parts.T[1:]:
            columns *= values[:, part]
        return columns

    def keeping(self, columns: Indices) -> "Coding":
        return replace(self, parts=self.parts[columns], term=self.term[columns])

    def centred(self, runs: Indices, shares: Floats) -> "Coding":
        """Contrasts that average zero in a design, whose levels may have unequal shares."""
        means = shares @ self._values(runs)
        return replace(self, contrasts=self.contrasts - np.r_[means[:-1], 0])

    def _values(self, runs: Indices) -> Floats:
        return self.contrasts[runs[:, self.factor], np.arange(len(self.factor))]


def independent_rows(rows: Floats) -> Indices:
    """The positions of the rows that those before them do not span."""
    basis = np.empty((min(rows.shape), rows.shape[1]))
    kept: list[int] = []
    for position, row in enumerate(rows):
        known = basis[: len(kept)]
        rest = row - (known @ row) @ known
        if rest @ rest > 1e-10 * max(row @ row, 1):
            rest -= (known @ rest) @ known
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(position)
            if len(kept) == len(basis):
                break
    return np.array(kept, dtype=np.intp)


def frozen_random() -> np.random.RandomState:
    """NumPy may change the draws of its newer generators, which would change users' designs."""
    return np.random.RandomState(0)
