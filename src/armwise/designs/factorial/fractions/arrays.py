"""Balanced orthogonal arrays, Taguchi's among them, and placing factors on their columns."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from armwise.designs.factorial.fractions.model import frozen_random
from armwise.stats.moments import Indices, Mask


def prime_power(number: int) -> tuple[int, int] | None:
    """The prime and its exponent, if `number` is a power of one."""
    if number < 2:
        return None
    prime = next(divisor for divisor in range(2, number + 1) if number % divisor == 0)
    exponent = digits_for(number, prime)
    return (prime, exponent) if prime**exponent == number else None


def digits_for(count: int, base: int) -> int:
    """How many digits tell `count` things apart."""
    return next(digits for digits in range(count + 1) if base**digits >= count)


def digits(order: int) -> Indices:
    """The elements of the Galois field GF(order), as rows of polynomial coefficients."""
    prime, degree = _factored(order)
    return np.asarray(np.arange(order)[:, None] // prime ** np.arange(degree) % prime)


@cache
def sums(order: int) -> Indices:
    """The addition table of GF(order)."""
    prime, _ = _factored(order)
    table = np.zeros((order, order), dtype=np.intp)
    for place, digit in enumerate(digits(order).T):
        table += (digit[:, None] + digit) % prime * prime**place
    return table


def differences(order: int) -> Indices:
    """The subtraction table of GF(order)."""
    return sums(order)[:, np.argmin(sums(order), axis=1)]


def products(order: int) -> Indices:
    """The multiplication table of GF(order)."""
    cycle = powers(order)
    logarithm = np.argsort(cycle)
    return np.pad(cycle[(logarithm[:, None] + logarithm) % (order - 1)], ((1, 0), (1, 0)))


@cache
def powers(order: int) -> Indices:
    """Every element but zero, as the powers of x under the first primitive polynomial."""
    prime, degree = _factored(order)
    coefficients = digits(order)
    shifted = np.pad(coefficients[:, :-1], ((0, 0), (1, 0)))
    for remainder in coefficients[coefficients[:, 0] > 0]:
        times_x = (shifted + coefficients[:, -1:] * remainder) % prime @ prime ** np.arange(degree)
        cycle = [1]
        while (following := int(times_x[cycle[-1]])) != 1:
            cycle.append(following)
        if len(cycle) == order - 1:
            break
    return np.array(cycle)


def _factored(order: int) -> tuple[int, int]:
    if (factored := prime_power(order)) is None:
        raise ValueError(f"No field has {order} elements.")
    return factored


# The rows of the square schemes that are searched for, by their field, the largest first.
_SEARCHED = {3: (12, 6), 4: (12,), 5: (10,)}


@cache
def hadamard(size: int) -> Indices | None:
    """A normalised Hadamard matrix in 0 and 1, by Paley's constructions or doubling; or None."""
    if size <= 2:
        return np.array([[0, 0], [0, 1]])[:size, :size]
    if size % 4:
        return None
    twice = np.array([[1, 1], [1, -1]])
    # A doubled matrix confounds some effects completely; Paley's spread that thinly.
    if prime_power(size - 1):
        signs = _conference(size - 1) + np.eye(size, dtype=np.intp)
    elif size % 8 and prime_power(size // 2 - 1):
        diagonal = np.kron(np.eye(size // 2, dtype=np.intp), [[1, -1], [-1, -1]])
        signs = np.kron(_conference(size // 2 - 1), twice) + diagonal
    elif (half := hadamard(size // 2)) is not None:
        signs = np.kron(twice, 1 - 2 * half)
    else:
        return None
    signs = signs * signs[0]
    return np.asarray((1 - signs * signs[:, :1]) // 2)


def _conference(order: int) -> Indices:
    """Paley's conference matrix over GF(order)."""
    character = np.full(order, -1)
    character[powers(order)[::2]], character[0] = 1, 0
    matrix = np.pad(character[differences(order)], ((1, 0), (1, 0)), constant_values=1)
    matrix[1:, 0], matrix[0, 0] = (1 if order % 4 == 1 else -1), 0
    return matrix


@cache
def difference_scheme(rows: int, order: int) -> Indices:
    """The widest difference scheme over GF(order) that is known here; at worst one column."""
    if order == 2 and (matrix := hadamard(rows)) is not None:
        return matrix
    seed = next((size for size in _SEARCHED.get(order, ()) if rows % size == 0), 1)
    scheme = _searched_scheme(seed, order) if seed > 1 else np.zeros((1, 1), dtype=np.intp)
    rest = rows // seed
    fields = [f for f in range(order, rest + 1, order) if rest % f == 0 and prime_power(f)]
    if fields:
        # The low digits of a larger field's products, in a Kronecker sum with the seed.
        table = products(fields[-1]) % order
        blocks = sums(order)[scheme[:, None, :, None], table[None, :, None, :]]
        scheme = blocks.reshape(seed * len(table), -1)
    return np.tile(scheme, (rows // len(scheme), 1))


@cache
def _searched_scheme(rows: int, order: int) -> Indices:
    columns = balanced_columns(rows, order)
    minus = differences(order)

    def fits(column: Indices, others: Indices) -> Mask:
        gaps = minus[others, column]
        counts = [(gaps == gap).sum(axis=1) == rows // order for gap in range(order - 1)]
        return np.asarray(np.all(counts, axis=0))

    return np.column_stack([np.zeros(rows, dtype=np.intp), *compatible(columns, rows - 1, fits)])


def balanced_columns(rows: int, levels: int) -> Indices:
    """Every column that starts with zero and holds each level equally often, as rows."""
    columns = np.zeros((1, 1), dtype=np.intp)
    for _ in range(rows - 1):
        room = np.stack([(columns == level).sum(axis=1) for level in range(levels)], axis=1)
        column, level = np.nonzero(room < rows // levels)
        columns = np.column_stack([columns[column], level])
    return columns


def compatible(
    columns: Indices, count: int, fits: Callable[[Indices, Indices], Mask]
) -> list[Indices]:
    """The first `count` columns of which every two fit; none if there are not so many."""
    for position in range(len(columns) - count + 1):
        column, later = columns[position], columns[position + 1 :]
        rest = compatible(later[fits(column, later)], count - 1, fits) if count > 1 else []
        if len(rest) == count - 1:
            return [column, *rest]
    return []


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
class OrthogonalArray:
    """An orthogonal array of strength two, which is built on use."""

    levels: tuple[int, ...]  # of each column
    runs: Callable[[], Indices]  # the first is all zeros


@cache
def arrays_of(size: int) -> tuple[OrthogonalArray, ...]:
    """One array of each shape that has this many runs."""
    found = [OrthogonalArray((size,), partial(np.reshape, np.arange(size), (size, 1)))]
    if size > 2 and (matrix := hadamard(size)) is not None:
        found.append(OrthogonalArray((2,) * (size - 1), matrix[:, 1:].copy))
    if size == 12:
        found.append(OrthogonalArray((3, 2, 2, 2, 2), _twelve_mixed))
    for order in range(2, size // 2 + 1 if size <= _MOST_DEVELOPED else 0):
        if size % order == 0 and prime_power(order):
            scheme = difference_scheme(size // order, order)
            found += [
                OrthogonalArray(
                    inner.levels + (order,) * scheme.shape[1], partial(_kronecker_sum, inner, order)
                )
                for inner in arrays_of(size // order)
            ]
    shapes: dict[tuple[int, ...], OrthogonalArray] = {}
    for array in found:
        shapes.setdefault(tuple(sorted(array.levels)), array)
    return tuple(shapes.values())


def taguchi(name: str) -> OrthogonalArray:
    """Taguchi's array of this name."""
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
    return OrthogonalArray(
        tuple(array.levels[c] for c in columns), lambda: array.runs()[:, columns]
    )


def _kronecker_sum(inner: OrthogonalArray, order: int) -> Indices:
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


def placements(array: OrthogonalArray, levels: Sequence[int], tries: int) -> Iterator[Indices]:
    """The array's runs for these factors, on different choices of its columns; none if too few.

    A factor with fewer levels than its column repeats some, the baseline first.
    """
    hosts = column_levels_for(array, levels)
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


def column_levels_for(array: OrthogonalArray, levels: Sequence[int]) -> list[int] | None:
    """The levels of the column that each factor would take; None if they do not fit."""
    free, hosts = list(array.levels), [0] * len(levels)
    for factor in sorted(range(len(levels)), key=lambda factor: -levels[factor]):
        options = [(imbalance(levels[factor], n), n) for n in set(free) if n >= levels[factor]]
        if not options:
            return None
        hosts[factor] = min(options)[1]
        free.remove(hosts[factor])
    return hosts


def imbalance(levels: int, host: int) -> float:
    """The loss in log determinant from collapsing a column of `host` levels to `levels`."""
    counts = [host // levels + (level < host % levels) for level in range(levels)]
    return round(-sum(math.log(count * levels / host) for count in counts), 9)
