"""Regular two-level fractions of least aberration.

A column is a number whose bits are the base factors that it multiplies. A run's total is the sum
of its levels as +1 and -1. By the MacWilliams identities, making the totals' third, fourth and
later moments least, in that order, does the same to the counts of words of each length.
"""

import math
from functools import cache

import numpy as np

from armwise.stats.fractions.galois import digits, powers
from armwise.stats.moments import Indices, Mask

ASSURED_RUNS = 64  # up to here, the search matches the published catalogue
_BEAM_CELLS = 8_192  # designs kept at each step, times their runs

Columns = tuple[int, ...]


def regular_runs(size: int, columns: Columns) -> Indices:
    bits = digits(size)
    return np.asarray(bits @ bits[list(columns)].T % 2)


@cache
def least_aberration(size: int, factors: int) -> Columns:
    """The columns for fewer factors than runs, whose number is a power of two."""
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
    """Those whose moments fit in 64 bits."""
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
