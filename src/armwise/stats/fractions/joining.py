"""Regular fractions for mixed levels and required interactions, by joining columns.

In an array of prime**depth runs, a column is a vector, and an interaction lies in the sums of its
factors' vectors. A factor with more levels than the prime joins several columns, and so owns the
subspace that they span. Terms that share no vector are orthogonal.
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from armwise.stats.fractions.coding import frozen_random
from armwise.stats.fractions.galois import digits, digits_for, sums
from armwise.stats.fractions.model import Model
from armwise.stats.moments import Floats, Indices, Mask

_LONGEST_WORD = 8  # that the choice of a column looks at, unless the resolution asks for more


def columns_needed(model: Model, prime: int) -> int:
    """A lower bound on the runs."""
    vectors = [prime ** digits_for(count, prime) - 1 for count in model.levels]
    return 1 + sum(
        reduce(lambda total, factor: total * vectors[factor], term, 1) for term in model.terms
    )


def joined_runs(
    model: Model, prime: int, size: int, resolution: int, tries: int, among: tuple[int, ...] = ()
) -> Iterator[Indices]:
    """The designs that greedy tries find. With `among`, only those columns are used."""
    if columns_needed(model, prime) > size:
        return
    random, coefficients = frozen_random(), digits(size)
    allowed = np.isin(np.arange(size), among) if among else np.full(size, True)
    for attempt in range(tries):
        # Avoiding short words suits a roomy array, and any order at all a crowded one.
        preference = random.random_sample(size) if attempt > 1 else np.arange(size) / size
        layout = _Layout(model, prime, size, resolution)
        if bases := layout.fill(allowed, preference, avoid_words=attempt % 2 == 0):
            yield np.column_stack(
                [
                    (coefficients @ coefficients[basis].T % prime @ prime ** np.arange(len(basis)))
                    % count
                    for basis, count in zip(bases, model.levels, strict=True)
                ]
            )


class _Layout:
    def __init__(self, model: Model, prime: int, size: int, resolution: int) -> None:
        self._model, self._prime, self._resolution, self._sums = (
            model,
            prime,
            resolution,
            sums(size),
        )
        self._owned: dict[tuple[int, ...], Indices] = {(): np.zeros(1, dtype=np.intp)}
        # In how many ways each vector is a sum over no factor, one, two and so on.
        self._ways = np.zeros((max(_LONGEST_WORD, resolution), size), dtype=np.int64)
        self._ways[0, 0] = 1

    def fill(self, allowed: Mask, preference: Floats, avoid_words: bool) -> list[list[int]]:
        """Each factor's columns, or nothing if some factor finds no room."""
        model = self._model
        terms_of = [[t for t in model.terms if f in t] for f in range(len(model.levels))]
        order = sorted(range(len(terms_of)), key=lambda f: (-model.levels[f], -len(terms_of[f])))
        bases: list[list[int]] = [[] for _ in order]
        for factor in order:
            rests = {term: tuple(f for f in term if f != factor) for term in terms_of[factor]}
            partners = {t: self._owned[rest] for t, rest in rests.items() if rest in self._owned}
            blocked = self._blocked(np.concatenate(list(partners.values()))) | ~allowed
            span = np.zeros(1, dtype=np.intp)
            for _ in range(digits_for(model.levels[factor], self._prime)):
                free = np.flatnonzero(~blocked[self._sums[span]].any(axis=0))
                if not free.size:
                    return []
                words = self._ways[::-1, self._sums[np.ix_(span, free)]].sum(axis=1)
                keys = [preference[free], *(words if avoid_words else ())]
                bases[factor].append(int(free[np.lexsort(keys)[0]]))
                span = self._extended(span, bases[factor][-1])
            for term, vectors in partners.items():
                self._owned[term] = self._sums[np.ix_(span[1:], vectors)].ravel()
            self._ways[1:] += self._ways[:-1, self._sums[span[1:]]].sum(axis=1)
        return bases

    def _blocked(self, partners: Indices) -> Mask:
        """The vectors that would make a word too short, or two terms share a vector."""
        blocked = np.asarray(self._ways[: self._resolution - 1].any(axis=0))
        blocked[self._sums[np.ix_(np.concatenate(list(self._owned.values())), partners)]] = True
        return blocked

    def _extended(self, span: Indices, vector: int) -> Indices:
        layers = [span]
        for _ in range(self._prime - 1):
            layers.append(self._sums[vector, layers[-1]])
        return np.concatenate(layers)
