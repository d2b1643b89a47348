"""Hadamard matrices and difference schemes, from which orthogonal arrays are developed.

In a difference scheme over a field, any two columns differ by each element equally often.
A Hadamard matrix, written in zeros and ones, is one over the field of two.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from armwise.stats.fractions.galois import differences, powers, prime_power, products, sums
from armwise.stats.moments import Indices, Mask

# The rows of the square schemes that are searched for, by their field, the largest first.
_SEARCHED = {3: (12, 6), 4: (12,), 5: (10,)}


@cache
def hadamard(size: int) -> Indices | None:
    """By doubling, or Paley's two constructions; None where those give none.

    Its first row and column are zeros.
    """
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
    character = np.full(order, -1)
    character[powers(order)[::2]], character[0] = 1, 0
    matrix = np.pad(character[differences(order)], ((1, 0), (1, 0)), constant_values=1)
    matrix[1:, 0], matrix[0, 0] = (1 if order % 4 == 1 else -1), 0
    return matrix


@cache
def difference_scheme(rows: int, order: int) -> Indices:
    """The widest that these constructions give; at worst, one column of zeros."""
    if order == 2 and (matrix := hadamard(rows)) is not None:
        return matrix
    seed = next((size for size in _SEARCHED.get(order, ()) if rows % size == 0), 1)
    scheme = _searched(seed, order) if seed > 1 else np.zeros((1, 1), dtype=np.intp)
    rest = rows // seed
    fields = [f for f in range(order, rest + 1, order) if rest % f == 0 and prime_power(f)]
    if fields:
        # The low digits of a larger field's products, in a Kronecker sum with the seed.
        table = products(fields[-1]) % order
        blocks = sums(order)[scheme[:, None, :, None], table[None, :, None, :]]
        scheme = blocks.reshape(seed * len(table), -1)
    return np.tile(scheme, (rows // len(scheme), 1))


@cache
def _searched(rows: int, order: int) -> Indices:
    columns = balanced_columns(rows, order)
    minus = differences(order)

    def fits(column: Indices, others: Indices) -> Mask:
        gaps = minus[others, column]
        counts = [(gaps == gap).sum(axis=1) == rows // order for gap in range(order - 1)]
        return np.asarray(np.all(counts, axis=0))

    return np.column_stack([np.zeros(rows, dtype=np.intp), *compatible(columns, rows - 1, fits)])


def balanced_columns(rows: int, levels: int) -> Indices:
    """All that start with zero and hold each level equally often, one in each row."""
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
