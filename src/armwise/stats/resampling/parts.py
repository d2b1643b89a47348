"""Resampling an arm that is too large for memory, one part of its units at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from armwise.stats.moments import Floats, Indices
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.resampling.statistic import ArmRows

Part = TypeVar("Part")

_UNUSED_BRANCH = 1_000_000  # beyond those that a resampler takes for itself


def summed(
    totals_of: Callable[[Part, Resampler], Iterable[Floats]],
    parts: Iterable[Part],
    resampler: Resampler,
) -> Iterable[Floats]:
    """Poisson weights are independent, so an arm's weighted totals are the sum of its parts'."""
    each = (totals_of(part, _of_part(resampler, number)) for number, part in enumerate(parts))
    totals = next(each)
    for more in each:
        totals = list(map(np.add, totals, more))
    return totals


@dataclass(frozen=True)
class InParts:
    """A statistic as its mean over random parts, which is off by the order of 1 / their size."""

    function: Callable[..., float]
    units: int
    parts: Callable[[], Iterator[tuple[tuple[Floats, ...], Indices]]]  # as ArmRows takes them

    def value(self, copies: int = 1) -> float:
        return sum(share * part.value(copies) for share, part in self._shares())

    def draws(self, resampler: Resampler, rate: float = 1.0) -> Floats:
        each = (
            share * part.draws(_of_part(resampler, number), rate)
            for number, (share, part) in enumerate(self._shares())
        )
        return sum(each, np.zeros(resampler.resamples))

    def pulls(self) -> Floats:
        return np.concatenate([share * part.pulls() for share, part in self._shares()])

    def _shares(self) -> Iterator[tuple[float, ArmRows]]:
        parts = (ArmRows(self.function, *rows) for rows in self.parts())
        return ((part.units / self.units, part) for part in parts)


def _of_part(resampler: Resampler, number: int) -> Resampler:
    return resampler.branch(_UNUSED_BRANCH + number) if number else resampler
