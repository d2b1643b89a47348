"""Regular fractions: minimum aberration, mixed levels and required interactions."""

import math
from collections.abc import Iterator
from functools import cache, reduce

import numpy as np

from armwise.designs.factorial.fractions.arrays import digits, digits_for, powers, sums
from armwise.designs.factorial.fractions.model import FactorialModel, frozen_random
from armwise.stats.moments import Floats, Indices, Mask

ASSURED_RUNS = 64  # up to here, the search matches the published catalogue
_BEAM_CELLS = 8_192  # designs kept at each step, times their runs

Columns = tuple[int, ...]


def regular_runs(size: int, columns: Columns) -> Indices:
    """The runs of the regular two-level fraction with these Yates columns."""
    bits = digits(size)
    return np.asarray(bits @ bits[list(columns)].T % 2)


@cache
def least_aberration(size: int, factors: int) -> Columns:
    """The Yates columns of a minimum aberration fraction. `size` is a power of two."""
    half, depth = size // 2, size.bit_length() - 1
    base = tuple(1 << bit for bit in range(depth))
    if factors <= depth:
        return base[:factors]
    folded = tuple(range(half, size))
    if factors > half:
        # The best design holds every column outside a subspace, and the best one within it.
        return folded + least_aberration(half, factors - half)
    starts = [base, *(start for start in _dense_designs(size) if len(start) >= factors)]
    if factors < half and size > ASSURED_RUNS:
        # Folding a design over adds a factor, and makes an odd resolution the next even one.
        starts.append((half, *(half + column for column in least_aberration(half, factors - 1))))
    if size > ASSURED_RUNS and depth % 2 == 0 and half > factors >= math.isqrt(size) - depth:
        starts.append(_goppa_design(size))
    found = [_search(size, start, factors) for start in starts]
    return min(found, key=lambda design: design[0])[1]


def _dense_designs(size: int) -> list[Columns]:
    """Designs of resolution IV or more with many factors; parts of them are often the best."""
    designs = [tuple(range(size // 2, size))]
    if size >= 16:
        # The half fraction of five factors, doubled until it has enough runs.
        designs.append(tuple(c + high for high in range(0, size, 16) for c in (1, 2, 4, 8, 15)))
    return designs


def _goppa_design(size: int) -> Columns:
    """Resolution V for as many factors as the square root of the runs, from Goppa's code."""
    cycle = powers(size)
    subfield = np.r_[0, cycle[:: math.isqrt(size) + 1]]
    logarithms = np.argsort(cycle)[(subfield ^ cycle[1]) - 1]
    return tuple(cycle[-logarithms].tolist())


def _search(size: int, start: Columns, factors: int) -> tuple[list[int], Columns]:
    """Add or drop one column at a time, keeping the best designs that differ in their moments."""
    signs = 1 - 2 * regular_runs(size, tuple(range(size)))
    beam = np.isin(np.arange(size), start)[None]
    totals = signs[list(start)].sum(axis=0)[None]
    step = 1 if factors > len(start) else -1
    for count in range(len(start) + step, factors + step, step):
        width = _BEAM_CELLS // size * (1 if count > 24 and size > ASSURED_RUNS else 4)
        open_moves = beam.copy() if step < 0 else ~beam
        open_moves[:, 0] = False
        design, column = _best_moves(totals, step, _exponents(size, count), open_moves, width)
        beam, totals = beam[design], totals[design] + step * signs[column]
        beam[np.arange(len(beam)), column] = step > 0
    moments = (totals[0] ** _exponents(size, factors)[:, None]).sum(axis=1)
    return moments.tolist(), tuple(np.flatnonzero(beam[0]).tolist())


def _exponents(size: int, factors: int) -> Indices:
    """The orders of the power moments that fit in 64 bits."""
    fitting = [t for t in range(3, max(factors, 3) + 1) if size * (factors + 2) ** t < 2**62]
    return np.array(fitting)


def _best_moves(
    totals: Indices, step: int, exponents: Indices, open_moves: Mask, width: int
) -> tuple[Indices, Indices]:
    up, down = ((totals + move) ** exponents[:, None, None] for move in (step, -step))
    twice = (up + down).sum(axis=2, keepdims=True) + _walsh_transform(up - down)
    design, column = np.nonzero(open_moves)
    moments = twice[:, design, column]
    order = np.lexsort(moments[::-1])
    is_new = np.r_[True, np.diff(moments[:, order]).any(axis=0)]
    best = order[is_new][:width]
    return design[best], column[best]


def _walsh_transform(values: Indices) -> Indices:
    for _ in range(values.shape[-1].bit_length() - 1):
        even, odd = values[..., ::2], values[..., 1::2]
        values = np.concatenate([even + odd, even - odd], axis=-1)
    return values


_LONGEST_WORD = 8  # that the choice of a column looks at, unless the resolution asks for more


def columns_needed(model: FactorialModel, prime: int) -> int:
    """A lower bound on the runs of a regular fraction that estimates the model."""
    vectors = [prime ** digits_for(count, prime) - 1 for count in model.levels]
    return 1 + sum(
        reduce(lambda total, factor: total * vectors[factor], term, 1) for term in model.terms
    )


def joined_runs(
    model: FactorialModel,
    prime: int,
    size: int,
    resolution: int,
    tries: int,
    among: tuple[int, ...] = (),
) -> Iterator[Indices]:
    """Regular fractions that estimate the model, found greedily, on the columns `among`.

    A factor with more levels than `prime` joins several columns.
    """
    if columns_needed(model, prime) > size:
        return
    random, coefficients = frozen_random(), digits(size)
    allowed = np.isin(np.arange(size), among) if among else np.full(size, True)
    for attempt in range(tries):
        # Avoiding short words suits a roomy array, and any order at all a crowded one.
        preference = random.random_sample(size) if attempt > 1 else np.arange(size) / size
        layout = _ColumnAssignment(model, prime, size, resolution)
        if bases := layout.fill(allowed, preference, avoid_words=attempt % 2 == 0):
            yield np.column_stack(
                [
                    (coefficients @ coefficients[basis].T % prime @ prime ** np.arange(len(basis)))
                    % count
                    for basis, count in zip(bases, model.levels, strict=True)
                ]
            )


class _ColumnAssignment:
    """One greedy assignment of factors to the columns of a regular fraction."""

    def __init__(self, model: FactorialModel, prime: int, size: int, resolution: int) -> None:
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
