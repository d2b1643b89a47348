"""The units that a rule is learned from, and the choices that it has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, Self

import numpy as np

from armwise.stats.moments import FeatureMatrix, Floats, Indices, Mask

_CHUNK_VALUES = 2_000_000


@dataclass(frozen=True)
class FeatureRows:
    """All that a rule may know of units."""

    x: FeatureMatrix
    cell: Indices  # of the neighbours' grid

    def take(self, rows: Mask | Indices | slice) -> "FeatureRows":
        return FeatureRows(self.x[rows], self.cell[rows])


@dataclass(frozen=True)
class TrainingSample:
    """Units in the order of their arms."""

    points: FeatureRows
    controls: FeatureMatrix  # covariates that only cut noise
    arm: Indices
    phase: Indices
    y: Floats
    chances: Floats  # (phases, arms): the probability of each arm
    terms: Floats  # (arms, terms): a constant, then centred indicators of the factors' levels

    def take(self, rows: Mask | Indices) -> Self:
        arrays = {name: getattr(self, name)[rows] for name in ("controls", "arm", "phase", "y")}
        return replace(self, points=self.points.take(rows), **arrays)

    @property
    def by_arm(self) -> list[slice]:
        edges = np.searchsorted(self.arm, np.arange(len(self.terms) + 1))
        return [slice(*pair) for pair in pairwise(edges)]

    @property
    def sizes(self) -> Floats:
        return np.bincount(self.arm, minlength=len(self.terms)).astype(float)

    @property
    def pooling(self) -> Floats:
        """The matrix that takes a value per arm to its fit by the terms."""
        root = np.sqrt(self.sizes)
        return self.terms @ np.linalg.pinv(self.terms * root[:, None], rcond=1e-9) * root


@dataclass(frozen=True)
class ActionWeights:
    """Policies, each as a weighted sum of the launched arms. A launched one has one weight."""

    weights: Floats  # (options, arms)
    allowed: Mask  # whether it may be recommended
    baseline: int
    direction: int  # 1 if higher is better, else -1

    def best(self, predicted: Floats) -> Indices:
        """The best option for each row of predictions by arm."""
        allowed = np.flatnonzero(self.allowed)
        scores = predicted @ (self.direction * self.weights[allowed].T)
        return np.asarray(allowed[scores.argmax(axis=1)])


# How far each arm's outcome departs from its average effect: (units, arms).
Response = Callable[[FeatureRows], Floats]


class ModelFamily(Protocol):
    """A kind of model, with the settings to choose from."""

    @property
    def settings(self) -> Sequence[float]: ...

    def fit(
        self, sample: TrainingSample, residuals: Floats, settings: Sequence[float]
    ) -> list[Response]:
        """A model for each setting. `residuals` are free of the average effects."""


def chunks(rows: int, width: int) -> Iterator[slice]:
    """Slices of rows that keep a table of this width small."""
    step = max(_CHUNK_VALUES // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, rows, step))


def centred_terms(design: Floats, sizes: Floats) -> Floats:
    """`TrainingSample.terms`, from indicators with a row per arm."""
    varying = design[:, np.ptp(design, axis=0) > 0]
    return np.column_stack([np.ones(len(design)), varying - sizes @ varying / sizes.sum()])


def as_sums_of(launched: Floats, sizes: Floats, others: Floats) -> tuple[Floats, Mask]:
    """The least-squares weights that predict other rows of a design, and where they exist."""
    root = np.sqrt(sizes)
    weights = others @ np.linalg.pinv(launched * root[:, None], rcond=1e-9) * root
    return weights, np.asarray(np.isclose(weights @ launched, others, atol=1e-6).all(axis=1))
