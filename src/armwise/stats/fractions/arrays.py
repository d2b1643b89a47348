"""Balanced orthogonal arrays, Taguchi's among them, and placing factors on their columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from armwise.stats.fractions.coding import frozen_random
from armwise.stats.fractions.galois import prime_power, sums
from armwise.stats.fractions.schemes import (
    balanced_columns,
    compatible,
    difference_scheme,
    hadamard,
)
from armwise.stats.moments import Indices

# Each array's runs, and how many columns it has with each number of levels.
TAGUCHI: dict[str, tuple[int, dict[int, int]]] = {
    "L4": (4, {2: 3}),
    "L8": (8, {2: 7}),
    "L9": (9, {3: 4}),
    "L12": (12, {2: 11}),
    "L16": (16, {2: 15}),
    "L'16": (16, {4: 5}),
    "L18": (18, {2: 1, 3: 7}),
    "L25": (25, {5: 6}),
    "L27": (27, {3: 13}),
    "L32": (32, {2: 31}),
    "L'32": (32, {2: 1, 4: 9}),
    "L36": (36, {2: 11, 3: 12}),
    "L'36": (36, {2: 3, 3: 13}),
    "L50": (50, {2: 1, 5: 11}),
    "L54": (54, {2: 1, 3: 25}),
    "L64": (64, {2: 63}),
    "L'64": (64, {4: 21}),
    "L81": (81, {3: 40}),
}
_MOST_DEVELOPED = 256


@dataclass(frozen=True)
class Array:
    levels: tuple[int, ...]  # of each column
    runs: Callable[[], Indices]  # the first is all zeros


@cache
def arrays_of(size: int) -> tuple[Array, ...]:
    """One array of each shape that has this many runs."""
    found = [Array((size,), partial(np.reshape, np.arange(size), (size, 1)))]
    if size > 2 and (matrix := hadamard(size)) is not None:
        found.append(Array((2,) * (size - 1), matrix[:, 1:].copy))
    if size == 12:
        found.append(Array((3, 2, 2, 2, 2), _twelve_mixed))
    for order in range(2, size // 2 + 1 if size <= _MOST_DEVELOPED else 0):
        if size % order == 0 and prime_power(order):
            scheme = difference_scheme(size // order, order)
            found += [
                Array(inner.levels + (order,) * scheme.shape[1], partial(_developed, inner, order))
                for inner in arrays_of(size // order)
            ]
    shapes: dict[tuple[int, ...], Array] = {}
    for array in found:
        shapes.setdefault(tuple(sorted(array.levels)), array)
    return tuple(shapes.values())


def taguchi(name: str) -> Array:
    size, shape = TAGUCHI[name]
    array = next(
        array
        for array in arrays_of(size)
        if all(array.levels.count(levels) >= count for levels, count in shape.items())
    )
    columns = [
        column
        for levels, count in shape.items()
        for column in np.flatnonzero(np.equal(array.levels, levels))[:count]
    ]
    return Array(tuple(array.levels[c] for c in columns), lambda: array.runs()[:, columns])


def _developed(inner: Array, order: int) -> Indices:
    """Each row of a difference scheme plus each element of its field, beside a smaller array."""
    runs = inner.runs()
    scheme = difference_scheme(len(runs), order)
    shifted = sums(order)[scheme[:, None, :], np.arange(order)[:, None]]
    return np.column_stack([runs.repeat(order, axis=0), shifted.reshape(-1, scheme.shape[1])])


@cache
def _twelve_mixed() -> Indices:
    columns = balanced_columns(12, 2)
    columns = columns[(columns.reshape(-1, 3, 4).sum(axis=2) == 2).all(axis=1)]
    pairs = compatible(columns, 4, lambda column, others: others @ column == 3)
    return np.column_stack([np.arange(12) // 4, *pairs])


def placements(array: Array, levels: Sequence[int], tries: int) -> Iterator[Indices]:
    """The array's runs for these factors, on different choices of its columns; none if too few.

    A factor with fewer levels than its column repeats some, the baseline first.
    """
    hosts = hosts_for(array, levels)
    if hosts is None:
        return
    runs, random, columns = array.runs(), frozen_random(), np.array(array.levels)
    for attempt in range(tries):
        order = random.permutation(len(columns)) if attempt else np.arange(len(columns))
        free = {count: iter(order[columns[order] == count]) for count in set(hosts)}
        placed = runs[:, [next(free[count]) for count in hosts]]
        for factor, count in enumerate(hosts):
            if attempt and count > levels[factor]:
                placed[:, factor] = np.r_[0, 1 + random.permutation(count - 1)][placed[:, factor]]
        yield placed % np.array(levels)


def hosts_for(array: Array, levels: Sequence[int]) -> list[int] | None:
    """How many levels each factor's column has; None if the factors do not fit."""
    free, hosts = list(array.levels), [0] * len(levels)
    for factor in sorted(range(len(levels)), key=lambda factor: -levels[factor]):
        options = [(imbalance(levels[factor], n), n) for n in set(free) if n >= levels[factor]]
        if not options:
            return None
        hosts[factor] = min(options)[1]
        free.remove(hosts[factor])
    return hosts


def imbalance(levels: int, host: int) -> float:
    """What merging a column's levels into fewer takes from the log determinant."""
    counts = [host // levels + (level < host % levels) for level in range(levels)]
    return round(-sum(math.log(count * levels / host) for count in counts), 9)
