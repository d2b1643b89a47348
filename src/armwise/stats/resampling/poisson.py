"""Totals under Poisson weights, without ever holding all the weights."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import pdtr

from armwise.stats.moments import Floats

# Sixteen random bits pick a weight here, six times as fast as drawing from Poisson(1).
_WEIGHTS = np.searchsorted(pdtr(np.arange(10), 1), (np.arange(2**16) + 0.5) / 2**16).astype("f4")
# These fix which random number goes where, so none may depend on the machine.
_RESAMPLES_PER_BATCH = 2_000
_BLOCKS_PER_TASK = 16_384
# Few enough that their weights stay in the processor's cache.
_BLOCKS_PER_STEP = 32


@dataclass(frozen=True)
class Resampler:
    resamples: int
    seed: tuple[int, ...]

    def branch(self, number: int) -> "Resampler":
        """A resampler with independent weights."""
        return replace(self, seed=(*self.seed, number + 1))

    def totals(self, columns: Any) -> Iterator[Floats]:
        """(columns, resamples): batches of the weighted sums of a dense or a CSR matrix's rows."""
        starts = range(0, columns.shape[0], _BLOCKS_PER_TASK)
        for done in range(0, self.resamples, _RESAMPLES_PER_BATCH):
            batch = replace(
                self.branch(done), resamples=min(_RESAMPLES_PER_BATCH, self.resamples - done)
            )
            with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
                parts = pool.map(partial(batch._totals_from, columns), starts)
                totals = sum(parts, np.zeros((columns.shape[1], batch.resamples)))
            yield totals

    def _totals_from(self, columns: Any, start: int) -> Floats:
        bits = np.random.SFC64(self.branch(start).seed)
        blocks = columns[start : start + _BLOCKS_PER_TASK]
        # Single precision is twice as fast, and scaling keeps any value within its range.
        scale, step = np.ones(blocks.shape[1]), 16 * _BLOCKS_PER_STEP
        if isinstance(blocks, np.ndarray):
            scale = np.ldexp(1.0, np.frexp(np.abs(blocks).max(axis=0))[1])
            blocks, step = blocks / scale, _BLOCKS_PER_STEP
        blocks = blocks.astype("f4")
        totals = np.zeros((blocks.shape[1], self.resamples))
        space = np.empty(step * self.resamples, "f4")
        for first in range(0, blocks.shape[0], step):
            some = blocks[first : first + step]
            size = some.shape[0] * self.resamples
            chosen = bits.random_raw(size // 4 + 1).view(np.uint16)[:size]
            weights = _WEIGHTS.take(chosen, out=space[:size], mode="wrap")
            totals += some.T @ weights.reshape(-1, self.resamples)
        return np.asarray(totals * scale[:, None])


def quotients(top: Floats, bottom: Floats) -> Floats:
    """NaN for a resample that has no denominator."""
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom != 0)
