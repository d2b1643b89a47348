"""Totals under Poisson weights, without ever holding all the weights."""

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import pdtr

from armwise.stats.moments import Floats

# Looking a weight up by sixteen random bits is much faster than drawing from Poisson(1).
_WEIGHTS = np.searchsorted(pdtr(np.arange(10), 1), (np.arange(2**16) + 0.5) / 2**16).astype("f4")
# These fix which random number goes where, so none may depend on the machine.
_RESAMPLES_PER_BATCH = 2_000
_BLOCKS_PER_TASK = 16_384
# Blocks whose weights are held at once. The dense ones' stay in the processor's cache.
_DENSE_STEP, _SPARSE_STEP = 32, 512
# Drawing weights is most of the cost, so in a large arm this many blocks share one series of them.
# Each starts at another point of it, which keeps all weights within a resample independent.
_LANES = 8
_MOST_THREADS = 8


@dataclass(frozen=True)
class Resampler:
    """Seeded Poisson weights for a number of resamples."""

    resamples: int
    seed: tuple[int, ...]

    def branch(self, number: int) -> "Resampler":
        """A resampler with independent weights."""
        return replace(self, seed=(*self.seed, number + 1))

    def totals(self, columns: Any) -> Iterator[Floats]:
        """(columns, resamples): batches of the weighted sums of a dense or a CSR matrix's rows."""
        blocks, batches = columns.shape[0], math.ceil(self.resamples / _RESAMPLES_PER_BATCH)
        if blocks >= _BLOCKS_PER_TASK:
            # Blocks that share weights must be unrelated, and neighbours are often alike.
            columns = columns[np.random.default_rng(self.seed).permutation(blocks)]
        for number, own in enumerate(np.array_split(range(self.resamples), batches)):
            batch = replace(self.branch(number), resamples=len(own))
            task, starts = partial(batch._task, columns), range(0, blocks, _BLOCKS_PER_TASK)
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
                parts = pool.map(task, starts) if len(starts) > 1 else map(task, starts)
                totals = sum(parts, np.zeros((columns.shape[1], len(own))))
            yield totals

    def _task(self, columns: Any, start: int) -> Floats:
        resampler, blocks = self.branch(start), columns[start : start + _BLOCKS_PER_TASK]
        if not isinstance(blocks, np.ndarray):
            return resampler._weighted(blocks, _SPARSE_STEP)
        # Single precision is twice as fast, and scaling keeps any value within its range.
        scale = np.ldexp(1.0, np.frexp(np.abs(blocks).max(axis=0))[1])
        lanes = _LANES if len(blocks) == _BLOCKS_PER_TASK else 1
        side_by_side = (blocks / scale).reshape(-1, lanes * len(scale))
        by_lane = np.split(resampler._weighted(side_by_side, _DENSE_STEP), lanes)
        shift = self.resamples // lanes
        totals = sum(np.roll(own, lane * shift, axis=1) for lane, own in enumerate(by_lane))
        return np.asarray(totals * scale[:, None])

    def _weighted(self, blocks: Any, step: int) -> Floats:
        bits, blocks = np.random.SFC64(self.seed), blocks.astype("f4")
        totals = np.zeros((blocks.shape[1], self.resamples))
        for first in range(0, blocks.shape[0], step):
            some = blocks[first : first + step]
            size = some.shape[0] * self.resamples
            chosen = bits.random_raw(size // 4 + 1).view(np.uint16)[:size]
            totals += some.T @ _WEIGHTS.take(chosen).reshape(-1, self.resamples)
        return totals


def quotients(top: Floats, bottom: Floats) -> Floats:
    """Elementwise ratios, with NaN for a resample that has no denominator."""
    return np.asarray(np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom != 0))
