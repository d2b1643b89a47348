"""Models that estimate each arm on its own units, and then pool the arms by their factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.cluster.vq import vq
from scipy.spatial.distance import cdist
from sklearn.base import clone

from armwise.stats.learning.sample import Points, Response, Sample, Table, chunks
from armwise.stats.moments import Floats, Indices

_FEWEST_CELLS, _MOST_CELLS, _UNITS_PER_CELL = 32, 256, 75
_UNITS_FOR_GRID, _ROUNDS = 10_000, 4


class RegressorError(Exception):
    """The user's regressor failed."""


def grid_of(x: Table, rng: np.random.Generator) -> Table:
    """The centres of small cells: the distinct points if they are few, or else k-means."""
    some = x[rng.permutation(len(x))[:_UNITS_FOR_GRID]]
    cells = np.clip(len(x) // _UNITS_PER_CELL, _FEWEST_CELLS, _MOST_CELLS)
    centres = rng.permutation(np.unique(some, axis=0))[:cells]
    for _ in range(_ROUNDS):
        cell = cells_of(some, centres)
        centres = np.array([some[cell == own].mean(axis=0) for own in np.unique(cell)])
    return centres


def cells_of(x: Table, centres: Table) -> Indices:
    parts = [vq(x[rows], centres)[0] for rows in chunks(len(x), len(centres))]
    return np.concatenate(parts).astype(np.intp)


@dataclass(frozen=True)
class Neighbours:
    """Causal K-nearest-neighbours. A setting is K, as a share of each arm's units.

    Units stand at the centre of their cell, so a fit costs one pass over them whatever K is.
    """

    centres: Table
    settings: Sequence[float] = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 128)

    def fit(self, sample: Sample, residuals: Floats, settings: Sequence[float]) -> list[Response]:
        order = cdist(self.centres, self.centres).argsort(axis=1, kind="stable")
        cells = np.arange(len(order))
        means = np.empty((len(settings), len(order), len(sample.terms)))
        for arm, rows in enumerate(sample.by_arm):
            cell = sample.points.cell[rows]
            counts = np.bincount(cell, minlength=len(order))
            totals = np.bincount(cell, residuals[rows], len(order))
            reached, gathered = counts[order].cumsum(axis=1), totals[order].cumsum(axis=1)
            for index, share in enumerate(settings):
                k = max(round(share * len(cell)), 1)
                at = (reached >= k).argmax(axis=1)
                # The units of the last cell are equally near, so they share what is left of K.
                last = order[cells, at]
                excess = (reached[cells, at] - k) * totals[last] / counts[last]
                means[index, :, arm] = (gathered[cells, at] - excess) / k
        return [partial(_looked_up, table) for table in means @ sample.pooling.T]


@dataclass(frozen=True)
class Regressor:
    """A copy of a scikit-learn regressor for each arm."""

    estimator: Any
    seed: int
    settings: Sequence[float] = (0.0,)

    def fit(self, sample: Sample, residuals: Floats, settings: Sequence[float]) -> list[Response]:
        unseeded = {
            key: self.seed % 2**32
            for key, value in self.estimator.get_params().items()
            if key.endswith("random_state") and value is None
        }
        try:
            fitted = [
                clone(self.estimator)
                .set_params(**unseeded)
                .fit(sample.points.x[rows].astype(float), residuals[rows])
                for rows in sample.by_arm
            ]
        except Exception as error:
            raise RegressorError(f"{type(self.estimator).__name__} failed: {error}") from error
        return [partial(_predicted, fitted, sample.pooling)]


def _looked_up(table: Floats, points: Points) -> Floats:
    return table[points.cell]


def _predicted(fitted: Sequence[Any], pooling: Floats, points: Points) -> Floats:
    name = type(fitted[0]).__name__
    try:
        own = np.column_stack([model.predict(points.x.astype(float)) for model in fitted])
    except Exception as error:
        raise RegressorError(f"{name} failed: {error}") from error
    if not np.isfinite(own).all():
        raise RegressorError(f"{name} predicted values that are not finite")
    return np.asarray(own @ pooling.T)
