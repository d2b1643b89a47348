"""Units' descriptors as one matrix of numbers, for a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from armwise.data.unit_arrays import Labels, UnitArrays
from armwise.stats.moments import Floats

# Of a category's levels; the rest count as its commonest.
_MOST_INDICATORS, _FEWEST_UNITS = 20, 20


@dataclass(frozen=True)
class Features:
    """How to turn descriptors into standardised numbers, as learned from one table."""

    numeric: Mapping[str, Floats]  # each part's mean
    blanks: tuple[str, ...]
    levels: tuple[tuple[str, str | None], ...]
    centre: Floats | float = 0.0
    scale: Floats | float = 1.0

    @classmethod
    def of(cls, arrays: UnitArrays) -> "Features":
        numeric = {name: v for name, v in arrays.numeric.items() if not np.isnan(v).all()}
        levels = []
        for name, labels in arrays.categories.items():
            counts = np.bincount(labels.level, minlength=len(labels.levels))
            commonest = np.argsort(-counts, kind="stable")[1 : 1 + _MOST_INDICATORS]
            levels += [(name, labels.levels[at]) for at in commonest if counts[at] >= _FEWEST_UNITS]
        plain = cls(
            {name: np.nanmean(values, axis=0) for name, values in numeric.items()},
            tuple(name for name, values in numeric.items() if np.isnan(values).any()),
            tuple(levels),
        )
        matrix = plain.matrix(arrays)
        spread = matrix.std(axis=0)
        varies = spread > 1e-12 * np.abs(matrix).max(axis=0, initial=0)
        return replace(plain, centre=matrix.mean(axis=0), scale=np.where(varies, spread, np.inf))

    @property
    def owners(self) -> list[str]:
        """The descriptor behind each column."""
        numeric = [name for name, means in self.numeric.items() for _ in means]
        return [*numeric, *self.blanks, *(name for name, _ in self.levels)]

    def matrix(self, arrays: UnitArrays) -> Floats:
        """A descriptor that another table holds as another kind counts as constant there."""
        count, columns = len(arrays.arm), []
        for name, means in self.numeric.items():
            values = arrays.numeric.get(name, np.zeros((count, 0)))
            values = (
                values if values.shape[1] == len(means) else np.full((count, len(means)), np.nan)
            )
            columns += list(np.where(np.isnan(values), means, values).T)
        for name in self.blanks:
            columns.append(np.isnan(arrays.numeric.get(name, np.zeros((count, 1)))).any(axis=1))
        for name, level in self.levels:
            labels = arrays.categories.get(name, Labels((), np.zeros(count, dtype=np.intp)))
            columns.append(
                labels.level == (labels.levels.index(level) if level in labels.levels else -1)
            )
        matrix = np.array(columns, dtype=float).reshape(len(columns), count).T
        matrix -= self.centre
        matrix /= self.scale
        return matrix
