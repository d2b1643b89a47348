"""The summary that rows are reduced to."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# A centred sum of squares this far below the raw one is rounding error, not variation.
ROUNDING = 1e-10


@dataclass(frozen=True)
class Moments:
    """Counts, means and centred products of d variables in each of g groups."""

    count: Floats  # (g,)
    mean: Floats  # (g, d)
    cross: Floats  # (g, d, d): sums of centred products of two variables
    third: Floats | None  # (g, d, d, d): the same of three; None where it was not asked for

    @classmethod
    def from_sums(
        cls, count: Floats, centre: Floats, first: Floats, second: Floats, third: Floats | None
    ) -> Self:
        """From sums of powers of (variable - centre), where `centre` lies near the data."""
        shift = first / count[:, None]
        cross = second - count[:, None, None] * _squared(shift)
        varies = np.einsum("gii->gi", cross) > ROUNDING * np.einsum("gii->gi", second)
        cross = cross * _squared(varies.astype(float))
        if third is not None:
            third = (third - _third_from_shift(count, shift, cross)) * _cubed(varies.astype(float))
        return cls(count, centre + shift, cross, third)

    def take(self, groups: Indices | Mask) -> "Moments":
        third = None if self.third is None else self.third[groups]
        return Moments(self.count[groups], self.mean[groups], self.cross[groups], third)

    def less(self, multiples: Floats) -> "Moments":
        """With each variable less its multiple of the next one."""
        change = np.eye(len(multiples)) - np.diag(multiples[:-1], 1)
        cross = change @ self.cross @ change.T
        varies = np.einsum("gii->gi", cross) > ROUNDING * np.einsum("gii->gi", self.cross)
        third = self.third
        if third is not None:
            third = change @ np.einsum("ai,gijk->gajk", change, third) @ change.T
            third *= _cubed(varies.astype(float))
        cross *= _squared(varies.astype(float))
        return Moments(self.count, self.mean @ change.T, cross, third)

    def pool(self, into: Indices | None = None, groups: int = 1) -> "Moments":
        """Merge group i into group into[i], or all into one. An unused number is an empty group."""
        target = np.zeros(len(self.count), dtype=np.intp) if into is None else into

        def total(values: Floats) -> Floats:
            sums = np.zeros((target.max(initial=groups - 1) + 1, *values.shape[1:]))
            np.add.at(sums, target, values)
            return sums

        count = total(self.count)
        mean = total(self.count[:, None] * self.mean) / np.maximum(count, 1)[:, None]
        shift = self.mean - mean[target]
        cross = total(self.cross + self.count[:, None, None] * _squared(shift))
        if self.third is None:
            return Moments(count, mean, cross, None)
        third = total(self.third + _third_from_shift(self.count, shift, self.cross))
        return Moments(count, mean, cross, third)

    @property
    def squares(self) -> Floats:
        """(g, d): centred sums of squares, zero where only rounding tells the values apart."""
        squares: Floats = np.einsum("gii->gi", self.cross)
        return np.where(squares > rounding_squares(self.count[:, None], self.mean), squares, 0.0)


def numbered(level: Indices | Floats) -> Indices:
    """The levels renumbered from 0 without gaps, in order."""
    return np.unique(level, return_inverse=True)[1]


def rounding_squares(count: Floats | float, size: Floats | float) -> Floats:
    """The sum of squares that rounding alone can give `count` values of about this size."""
    return np.asarray(count * (1e-14 * size) ** 2)


def _squared(vectors: Floats) -> Floats:
    return vectors[:, :, None] * vectors[:, None, :]


def _cubed(vectors: Floats) -> Floats:
    return _squared(vectors)[:, :, :, None] * vectors[:, None, None, :]


def _third_from_shift(count: Floats, shift: Floats, cross: Floats) -> Floats:
    """What third moments gain when taken about a point `shift` below the mean."""
    mixed = shift[:, :, None, None] * cross[:, None, :, :]
    symmetric = mixed + mixed.transpose(0, 2, 1, 3) + mixed.transpose(0, 2, 3, 1)
    return symmetric + count[:, None, None, None] * _cubed(shift)
