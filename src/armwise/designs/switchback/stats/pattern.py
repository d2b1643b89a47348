"""The weekly pattern of a metric, fitted for each stretch of time on all the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from armwise.designs.switchback.stats.slices import Blocks, Timeline
from armwise.stats.moments import Floats, Indices, Mask

_STRETCHES = 7
LOOKS_AROUND = 96  # steps on each side of a block, from which it is predicted
# The pattern's terms: by region, by type of day, and smoothed over so many hours of the day.
_TERMS = (
    (True, False, np.inf),
    (False, False, 1.0),
    (True, False, 1.0),
    (False, True, 1.0),
    (True, True, 1.0),
    (True, False, 0.0),
    (True, True, 0.0),
)
_SHRINKAGES = (1e-9, 0.1, 0.5, 2.5, 12.0)  # in multiples of a term's usual weight


@dataclass(frozen=True)
class Stretch:
    """Some consecutive windows, which one tuning serves."""

    units: Indices
    own: slice  # the steps in which they start
    reached: slice  # the steps of their blocks, on which nothing is tuned
    around: slice  # those, and the steps that predict them

    def own_part(self, around: Floats) -> Floats:
        """Of (regions, steps around) values, those in its own steps."""
        return around[:, self.own.start - self.around.start : self.own.stop - self.around.start]


def stretches_of(widest: Blocks, units: Mask) -> list[Stretch]:
    """Cut time so that about as many of these units start in each part."""
    starts = np.sort(widest.first[units])
    edges = np.unique(starts[len(starts) * np.arange(_STRETCHES) // _STRETCHES])
    found = []
    for start, stop in zip(edges, [*edges[1:], widest.steps], strict=True):
        own = np.flatnonzero(units & (start <= widest.first) & (widest.first < stop))
        end = max(stop, widest.clear[own].max())
        around = slice(max(start - LOOKS_AROUND, 0), min(end + LOOKS_AROUND, widest.steps))
        found.append(Stretch(own, slice(start, stop), slice(start, end), around))
    return found


class Pattern:
    """Means by region, type of day and time of day, as each stretch's others give them."""

    def __init__(
        self,
        timeline: Timeline,
        stretches: Sequence[Stretch],
        totals: Floats,
        weights: Floats,
        free_levels: bool,
        only_levels: bool,
    ) -> None:
        """Shrink each term by what predicts best. `free_levels` exempts the regions' levels."""
        self._stretches = stretches
        self._shape = timeline.regions, int(timeline.day_type.max()) + 1, timeline.slots
        self._place = timeline.day_type * timeline.slots + timeline.slot
        places = self._shape[1] * self._shape[2]
        spans = [slice(0, timeline.steps), *(stretch.reached for stretch in stretches)]
        step = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        which = np.repeat(np.arange(len(spans)), [span.stop - span.start for span in spans])
        region = np.arange(timeline.regions)[:, None]
        rows = (which * timeline.regions + region) * places + self._place[step]
        at = rows.ravel(), (region * timeline.steps + step).ravel()
        shape = len(spans) * timeline.regions * places, weights.size
        self._sums = sparse.csr_array((np.ones(rows.size), at), shape)
        others, held = self._split(weights[..., None])
        # What is left of a sum less all of its parts is rounding.
        self._weights = others * (others > 1e-9 * held)
        self._overall = reciprocal(self._weights.sum(axis=(1, 2, 3), keepdims=True))
        left, missed = self._split(totals[..., None])
        fitted = left.sum(axis=(1, 2, 3), keepdims=True) * self._overall
        left, missed = left - self._weights * fitted, missed - held * fitted
        self._terms: list[tuple[int, Floats]] = []
        for term in range(1 if only_levels else len(_TERMS)):
            weight, total = self._pooled(term, self._weights), self._pooled(term, left)
            is_free = free_levels and not term
            usual = float((weight**2).sum() / (weight.sum() or 1))
            axes = tuple(axis for axis in (1, 2, 3) if weight.shape[axis] == 1)
            tried, hit = (x.sum(axis=axes, keepdims=True) for x in (held, missed))
            best, gain = None, -np.inf if is_free else 0.0
            for shrinkage in (
                _SHRINKAGES[:1] if is_free else _SHRINKAGES[1:] if term else _SHRINKAGES
            ):
                factor = reciprocal(weight + shrinkage * usual) * (weight > 0)
                effect = total * factor
                if (own := float(np.sum(effect * (2 * hit - tried * effect)))) > gain:
                    best, gain = factor, own
            if best is not None:
                self._terms.append((term, best))
                left, missed = left - self._weights * (total * best), missed - held * (total * best)

    def __call__(self, totals: Floats) -> list[Floats]:
        """For each stretch, the (regions, steps around it, runs) means that are expected."""
        left = self._split(totals)[0]
        effect = left.sum(axis=(1, 2, 3), keepdims=True) * self._overall
        fitted = np.zeros(left.shape) + effect
        for term, factor in self._terms:
            left -= self._weights * effect
            effect = self._pooled(term, left) * factor
            fitted += effect
        tables = fitted.reshape(len(fitted), self._shape[0], -1, totals.shape[2])
        return [
            table.take(self._place[stretch.around], axis=1)
            for table, stretch in zip(tables, self._stretches, strict=True)
        ]

    def _split(self, cells: Floats) -> tuple[Floats, Floats]:
        """(stretches, regions, types of day, slots, runs) sums: outside each, and within it."""
        runs = cells.shape[2]
        sums = (self._sums @ cells.reshape(-1, runs)).reshape(-1, *self._shape, runs)
        return sums[0] - sums[1:], sums[1:]

    def _pooled(self, term: int, table: Floats) -> Floats:
        by_region, by_day, hours = _TERMS[term]
        kept = {1: by_region, 2: by_day, 3: hours < np.inf}
        if axes := tuple(axis for axis in kept if not kept[axis]):
            table = table.sum(axis=axes, keepdims=True)
        if not 0 < hours < np.inf:
            return table
        smoothed = np.tensordot(smoother(self._shape[2], hours), table, (1, 3))
        return np.moveaxis(smoothed, 0, 3)


@lru_cache(maxsize=16)
def smoother(slots: int, hours: float) -> Floats:
    """Weights of the times of day around each one."""
    apart = np.abs(np.subtract.outer(np.arange(slots), np.arange(slots)))
    return np.asarray(
        np.maximum(1 - np.minimum(apart, slots - apart) * 24 / slots / (2 * hours), 0) ** 2
    )


def reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
