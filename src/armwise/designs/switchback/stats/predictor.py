"""Predicting each unit's block from outside it, with a Gaussian process over slices of time.

The process is a weekly pattern plus shocks of several time scales, each once per region and once
shared, plus row noise. Time is cut into a few stretches, and a stretch's pattern and variances come
from the other stretches. A block is then kriged from averages of the slices around it, which widen
with their distance, so the work is linear in time and in regions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse
from scipy.ndimage import correlate1d
from scipy.optimize import nnls

from armwise.designs.switchback.stats.panel import beyond_usual
from armwise.designs.switchback.stats.slices import Blocks, Timeline
from armwise.stats.moments import Floats, Indices, Mask

_STRETCHES = 7
# In steps: the Matérn 3/2 shocks' time scales, the lags that tell their variances, and how far
# from a block each average ends, in its own regions and in the others.
_TIME_SCALES = np.array([0.8, 2.5, 7, 20, 60, 300])
_LAGS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96])
_OWN, _OTHERS = np.array([0, 1, 2, 4, 8, 16, 40, 96]), np.array([0, 3, 16])
_REGIONS_FOR_TUNING = 20
_OUTLYING = (0.003, 0.015, 0.06)  # shares of the cells
_AROUND = np.array([1, 2, 3, 4, 0, 0, 0, 4, 3, 2, 1]) / 4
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

Prediction = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Stretch:
    """Some consecutive windows, which one tuning serves."""

    units: Indices
    own: slice  # the steps in which they start
    reached: slice  # the steps of their blocks, on which nothing is tuned
    around: slice  # those, and the steps that predict them


def stretches_of(widest: Blocks, units: Mask) -> list[Stretch]:
    """Cut time so that about as many of these units start in each part."""
    starts = np.sort(widest.first[units])
    edges = np.unique(starts[len(starts) * np.arange(_STRETCHES) // _STRETCHES])
    found = []
    for start, stop in zip(edges, [*edges[1:], widest.steps], strict=True):
        own = np.flatnonzero(units & (start <= widest.first) & (widest.first < stop))
        end = max(stop, widest.clear[own].max())
        around = slice(max(start - _OWN[-1], 0), min(end + _OWN[-1], widest.steps))
        found.append(Stretch(own, slice(start, stop), slice(start, end), around))
    return found


def _trust(totals: Floats, size: Floats) -> Floats:
    """Each cell's weight, below 1 if it is far out.

    A storm tells of the cells around it, and one forgotten trip does not. So how far out that
    begins is whatever best predicts cells from their neighbours in time.
    """
    options = [(size > 0) / beyond_usual(totals, size, share, 1.0) for share in _OUTLYING]
    busiest = np.argsort(-size.sum(axis=1), kind="stable")[:_REGIONS_FOR_TUNING]
    totals, size = totals[busiest], size[busiest]

    def explained(trust: Floats) -> float:
        weights, values = size * trust[busiest], totals * trust[busiest]
        level = values.sum(axis=1, keepdims=True) * _reciprocal(weights.sum(axis=1, keepdims=True))
        near, weight = (
            correlate1d(x, _AROUND, mode="constant") for x in (values - level * weights, weights)
        )
        guess = size * near / (weight + size.mean())
        guess -= (
            size * guess.sum(axis=1, keepdims=True) * _reciprocal(size.sum(axis=1, keepdims=True))
        )
        clipped = (totals - level * size) * options[0][busiest]
        return float(np.sum(guess * clipped) / (np.linalg.norm(guess) or 1))

    return max(options, key=explained)


class Pattern:
    """Means by region, type of day and time of day, as each stretch's others give them."""

    def __init__(
        self,
        timeline: Timeline,
        stretches: Sequence[Stretch],
        totals: Floats,
        weights: Floats,
        free_levels: bool,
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
        self._overall = _reciprocal(self._weights.sum(axis=(1, 2, 3), keepdims=True))
        left, missed = self._split(totals[..., None])
        fitted = left.sum(axis=(1, 2, 3), keepdims=True) * self._overall
        left, missed = left - self._weights * fitted, missed - held * fitted
        self._terms: list[tuple[int, Floats]] = []
        for term in range(len(_TERMS)):
            weight, total = self._pooled(term, self._weights), self._pooled(term, left)
            is_free = free_levels and not term
            usual = float((weight**2).sum() / (weight.sum() or 1))
            axes = tuple(axis for axis in (1, 2, 3) if weight.shape[axis] == 1)
            tried, hit = (x.sum(axis=axes, keepdims=True) for x in (held, missed))
            best, gain = None, -np.inf if is_free else 0.0
            for shrinkage in (
                _SHRINKAGES[:1] if is_free else _SHRINKAGES[1:] if term else _SHRINKAGES
            ):
                factor = _reciprocal(weight + shrinkage * usual) * (weight > 0)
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
        smoothed = np.tensordot(_smoother(self._shape[2], hours), table, (1, 3))
        return np.moveaxis(smoothed, 0, 3)


@lru_cache(maxsize=16)
def _smoother(slots: int, hours: float) -> Floats:
    """Weights of the times of day around each one."""
    apart = np.abs(np.subtract.outer(np.arange(slots), np.arange(slots)))
    return np.asarray(
        np.maximum(1 - np.minimum(apart, slots - apart) * 24 / slots / (2 * hours), 0) ** 2
    )


def _reciprocal(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


@dataclass(frozen=True)
class Variances:
    """Of what the pattern leaves, after it is divided by its time of day's `scale`."""

    own: Floats  # of a region's shocks, at each time scale
    shared: Floats
    row: float
    scale: Floats  # of each slot


def _matern(lags: Floats | Indices) -> Floats:
    """(time scales, ...) correlations."""
    apart = np.sqrt(3) * np.abs(lags) / _TIME_SCALES.reshape(-1, *[1] * lags.ndim)
    return np.asarray((1 + apart) * np.exp(-apart))


def fit_variances(
    timeline: Timeline, stretches: Sequence[Stretch], residuals: Floats, weights: Floats
) -> list[Variances]:
    """For each stretch, a non-negative fit to the other stretches' variogram."""
    starts = [stretch.own.start for stretch in stretches]

    def outside(values: Floats) -> Floats:
        sums = np.add.reduceat(values, starts, axis=-1)
        return np.asarray(sums.sum(axis=-1, keepdims=True) - sums)

    typical = (weights**2).sum() / weights.sum()
    precision = weights / (1 + weights / typical)
    in_slot = timeline.slot == np.arange(timeline.slots)[:, None]
    swings = (np.abs(residuals) * np.sqrt(precision) * weights).sum(axis=0)
    smoother = _smoother(timeline.slots, 1.5)
    swing, weight = (smoother @ outside(in_slot * x) for x in (swings, weights.sum(axis=0)))
    # A time of day with little data takes the overall swing.
    prior = 0.1 * weight.mean(axis=0) + 10 * typical
    scales = (swing * weight.sum(axis=0) * _reciprocal(swing.sum(axis=0)) + prior) / (
        weight + prior
    )
    values = residuals / scales.mean(axis=1)[timeline.slot]

    busiest = np.argsort(-weights.sum(axis=1), kind="stable")[:_REGIONS_FOR_TUNING]
    rest = weights.sum(axis=0) - weights[busiest]
    others = ((weights * values).sum(axis=0) - (weights * values)[busiest]) * _reciprocal(rest)
    noise, values, weights = _reciprocal(weights[busiest]), values[busiest], weights[busiest]
    rest = rest / (rest + typical)
    sums = np.zeros((5, len(_LAGS) + 1, timeline.steps))
    for at, lag in enumerate(_LAGS[timeline.steps > _LAGS]):
        now, later = np.s_[:, :-lag], np.s_[:, lag:]
        pair, change = weights[now] * weights[later], values[later] - values[now]
        both = pair * rest[now] * rest[later]
        parts = pair, pair * change**2 / 2, pair * (noise[now] + noise[later]) / 2
        cross = both, both * change * (others[later] - others[now]) / 2
        sums[:, at, :-lag] = [part.sum(axis=0) for part in (*parts, *cross)]
    # The whole variance is the variogram at an endless lag.
    pair, both = weights**2, weights**2 * rest**2
    whole = pair, pair * values**2, pair * noise, both, both * values * others
    sums[:, -1] = [part.sum(axis=0) for part in whole]
    return [
        Variances(*_fit_variogram(*own), scale)
        for own, scale in zip(np.moveaxis(outside(sums), 2, 0), scales.T, strict=True)
    ]


def _fit_variogram(
    pairs: Floats, squares: Floats, noise: Floats, both: Floats, products: Floats
) -> tuple[Floats, Floats, float]:
    """A region's own and the shared variances, and that of a row."""
    count = len(_TIME_SCALES)
    rise = 1 - _matern(np.append(_LAGS, 1e9)).T
    own, cross = (x > 0.02 * x.max() for x in (pairs, both))
    if not squares[own].sum() > 0:
        return np.zeros(count), np.zeros(count), 1.0
    unit, per_row = squares[own].sum() / pairs[own].sum(), noise[own] / pairs[own]
    rows = [
        np.column_stack(
            [rise[own], rise[own], per_row / per_row.mean(), squares[own] / pairs[own] / unit]
        ),
        np.column_stack(
            [
                0 * rise[cross],
                rise[cross],
                np.zeros(cross.sum()),
                products[cross] / both[cross] / unit,
            ]
        ),
    ]
    # The errors at one lag and the next are much alike, so it is the steps that are fitted.
    steps = np.vstack([np.diff(part, axis=0, prepend=0) for part in rows])
    # A slight ridge spreads a variance over the time scales that the data cannot tell apart.
    steps = np.vstack([steps, 0.05 * np.eye(2 * count, 2 * count + 2)])
    found = nnls(steps[:, :-1], steps[:, -1], maxiter=1_000)[0]
    shared = found[count:-1] * cross.any()
    return found[:count], shared, max(float(found[-1]), 0.01) / per_row.mean()


@lru_cache(maxsize=64)
def _averages(length: int) -> tuple[Indices, Indices, Floats, Floats]:
    """The averages that predict a block of this length: the own ones, and then the others'.

    Gives their first and last steps from the block's start, and at each time scale their
    correlations with each other and with the block's steps.
    """
    first = [-_OWN[1:], length + _OWN[:-1], -_OTHERS[1:], length + _OTHERS[:-1], [0]]
    stop = [-_OWN[:-1], length + _OWN[1:], -_OTHERS[:-1], length + _OTHERS[1:], [length]]
    starts, stops = np.concatenate(first), np.concatenate(stop)
    steps = np.arange(-_OWN[-1], length + _OWN[-1])
    means = ((starts[:, None] <= steps) & (steps < stops[:, None])) / (stops - starts)[:, None]
    with_steps = means @ _matern(steps - steps[0])[:, np.abs(np.subtract.outer(steps, steps))]
    return starts, stops, with_steps @ means.T, with_steps[:, :, _OWN[-1] : _OWN[-1] + length]


class Predictor:
    """Tuned on outcomes, and never on arms. What it gives is linear in the cells' totals."""

    def __init__(
        self,
        timeline: Timeline,
        stretches: Sequence[Stretch],
        totals: Floats,
        size: Floats,
        free_levels: bool = False,
    ) -> None:
        """Tune on (regions, steps) totals. A cell of size zero predicts nothing."""
        self._timeline, self._stretches, self._size = timeline, stretches, size
        # An extreme cell says little about those around it.
        self._trust = _trust(totals, size)
        self._weights = weights = size * self._trust
        self._pattern = Pattern(timeline, stretches, totals * self._trust, weights, free_levels)
        self.patterns = [own[..., 0] for own in self._pattern((totals * self._trust)[..., None])]
        residuals = totals * _reciprocal(size)
        for stretch, pattern in zip(stretches, self.patterns, strict=True):
            start = stretch.around.start
            residuals[:, stretch.own] -= pattern[
                :, stretch.own.start - start : stretch.own.stop - start
            ]
        self._variances = fit_variances(timeline, stretches, residuals * np.sqrt(self._trust), size)

    def of_blocks(
        self,
        blocks: Blocks,
        since: Indices,
        mixes: Sequence[Floats],
        own: bool = True,
        others: bool = True,
    ) -> Prediction:
        """A map from (regions, steps, runs) totals to the blocks' predicted means.

        Those are (3, units, runs): the pattern over the rows that were expected and over those
        that came, and the shocks.

        A mean is from the step
        `since` on; the pattern's is over each stretch's `mixes` of the cells around it.
        Shocks are read in the block's `own` regions before and after it, and in the `others`.
        """
        parts = [
            _Kriging(self._timeline, blocks, since, self._weights, self._size, *one, (own, others))
            for one in zip(self._stretches, self._variances, mixes, strict=True)
        ]

        def predict(totals: Floats) -> Floats:
            trusted, means = (
                totals * self._trust[..., None],
                np.zeros((3, len(since), totals.shape[2])),
            )
            for stretch, part, pattern in zip(
                self._stretches, parts, self._pattern(trusted), strict=True
            ):
                means[:, stretch.units] = part(trusted[:, stretch.around], pattern)
            return means

        return predict


def _running(cells: Floats) -> Floats:
    """Sums over the steps before each one, and over all."""
    sums = np.zeros((len(cells), cells.shape[1] + 1, *cells.shape[2:]))
    np.cumsum(cells, axis=1, out=sums[:, 1:])
    return sums


class _Kriging:
    """The best linear prediction of one stretch's blocks."""

    def __init__(
        self,
        timeline: Timeline,
        blocks: Blocks,
        since: Indices,
        weights: Floats,
        size: Floats,
        stretch: Stretch,
        variances: Variances,
        mix: Floats,
        reads: tuple[bool, bool],
    ) -> None:
        units, offset = stretch.units, stretch.around.start
        self._blocks, self._weights, self._mix = blocks, weights[:, stretch.around], mix
        self._scale = variances.scale[timeline.slot[stretch.around]]
        self._region, first = blocks.region[units], blocks.first[units] - offset
        self._since, self._stop = since[units] - offset, blocks.stop[units] - offset
        self._per_mix = _reciprocal(self._over_blocks(mix[..., None]))
        lengths, steps = blocks.clear[units] - blocks.first[units], mix.shape[1]

        is_own = np.arange(len(_averages(1)[0])) < 2 * (len(_OWN) - 1)
        used = np.where(is_own, reads[0], reads[1] and variances.shared.any())
        is_own = is_own[used]
        # The more regions an average pools, the less is left of each one's own shocks.
        load = self._weights.sum(axis=1)
        inside = [blocks.members @ load**power for power in (1, 2)]
        outside = [(load**power).sum() - own for power, own in enumerate(inside, 1)]
        left = np.array([x[1] * _reciprocal(x[0] ** 2) for x in (inside, outside)]).clip(0, 1)
        pooled = blocks.pooled(self._weights)
        sides = np.stack([pooled, np.maximum(self._weights.sum(axis=0) - pooled, 0)])
        sides = sides.reshape(-1, steps) * (sides.reshape(-1, steps) > 1e-9 * pooled.max())
        sums, squares = _running(sides).ravel(), _running(sides**2).ravel()
        # Shocks are averaged over the rows that came, or in an empty block over those expected.
        self._came = came = size[:, stretch.around] + 0.01 * mix
        target = blocks.pooled(came) * self._scale
        self._per_row = per_row = _reciprocal(self._over_blocks(came[..., None]))

        edges = np.zeros((2, len(units), len(is_own)), dtype=np.intp)
        slopes = np.zeros(edges.shape[1:])
        for length in np.unique(lengths) if used.any() else ():
            these = np.flatnonzero(lengths == length)
            starts, stops, among, with_block = _averages(int(length))
            starts, stops = starts[used], stops[used]
            among, with_block = among[:, used][:, :, used], with_block[:, used]
            region, start = self._region[these, None], first[these, None]
            rows = (region + len(mix) * ~is_own) * (steps + 1)
            low, high = (rows + np.clip(start + x, 0, steps) for x in (starts, stops))
            weight = sums[high] - sums[low]
            per_weight = _reciprocal(weight)
            own_left, others_left = left[:, region]

            shared, own = (np.tensordot(x, among, 1) for x in (variances.shared, variances.own))
            kinds = [shared, own * np.outer(is_own, is_own), own * np.outer(~is_own, ~is_own)]
            amounts = np.hstack([np.ones(region.shape), own_left, others_left])
            covariance = np.tensordot(amounts, np.array(kinds), 1)
            diagonal = np.einsum("uii->ui", covariance)
            # An average of a few filled steps is noisier than one of all its steps.
            uneven = np.maximum(
                (squares[high] - squares[low]) * per_weight**2 - 1 / (stops - starts), 0
            )
            at_a_step = (
                variances.shared.sum()
                + np.where(is_own, own_left, others_left) * variances.own.sum()
            )
            diagonal += uneven * (at_a_step - diagonal) + np.where(
                weight > 0, variances.row * per_weight, 1e12
            )

            step = start + np.arange(length)
            counted = (self._since[these, None] <= step) & (step < self._stop[these, None])
            shares = target[region, step] * counted * per_row[these]
            wanted = shares @ np.tensordot(variances.shared, with_block, 1).T
            wanted += shares @ np.tensordot(variances.own, with_block, 1).T * own_left * is_own
            slopes[these] = np.linalg.solve(covariance, wanted[..., None])[..., 0] * per_weight
            edges[:, these] = low, high
        columns, values = np.hstack(list(edges)), np.hstack([-slopes, slopes])
        parts = values.ravel(), columns.ravel(), np.arange(len(units) + 1) * columns.shape[1]
        self._slopes = sparse.csr_array(parts, shape=(len(units), len(sums)))

    def __call__(self, totals: Floats, pattern: Floats) -> Floats:
        surprises = (totals - self._weights[..., None] * pattern) / self._scale[:, None]
        running = _running(surprises)
        own = self._blocks.pooled(running)
        sides = np.concatenate([own, running.sum(axis=0) - own]).reshape(-1, totals.shape[2])
        usual = self._over_blocks(self._mix[..., None] * pattern) * self._per_mix
        found = self._over_blocks(self._came[..., None] * pattern) * self._per_row
        return np.array([usual, found, self._slopes @ sides])

    def _over_blocks(self, cells: Floats) -> Floats:
        sums = _running(self._blocks.pooled(cells))
        return np.asarray(sums[self._region, self._stop] - sums[self._region, self._since])
