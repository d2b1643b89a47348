"""The model without personalisation: common slopes, and an effect for each arm."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.learning.sample import Sample, chunks
from armwise.stats.moments import Floats

_RIDGE = 1.0  # the weight of one unit: enough for collinear columns


@dataclass(frozen=True)
class Average:
    slopes: Floats
    effects: Floats  # each arm's mean, at the covariates' centre

    def level(self, sample: Sample) -> Floats:
        """What the covariates add to every arm's mean."""
        parts = chunks(len(sample.y), len(self.slopes))
        return np.concatenate([_columns(sample, rows) @ self.slopes for rows in parts])

    def residuals(self, sample: Sample) -> Floats:
        return sample.y - self.level(sample) - self.effects[sample.arm]


def fit_average(sample: Sample) -> Average:
    """Arm means move toward the factorial model as far as noise explains their lack of fit."""
    width = sample.points.x.shape[1] + sample.controls.shape[1]
    cross, means = np.zeros((width + 1, width + 1)), []
    for rows in sample.by_arm:
        block = np.column_stack([_columns(sample, rows), sample.y[rows]])
        means.append(block.mean(axis=0))
        block -= means[-1]
        cross += block.T @ block
    slopes = np.linalg.solve(cross[:-1, :-1] + _RIDGE * np.eye(width), cross[:-1, -1])
    own = np.array(means) @ np.append(-slopes, 1)
    noise = (cross[-1, -1] - slopes @ cross[:-1, -1]) / max(len(sample.y) - len(own) - width, 1)
    pooling = sample.pooling
    gap = own - pooling @ own
    by_chance, seen = noise * round(len(own) - np.trace(pooling)), sample.sizes @ gap**2
    return Average(np.asarray(slopes, float), own - gap * (min(by_chance / seen, 1) if seen else 0))


def _columns(sample: Sample, rows: slice) -> Floats:
    return np.hstack([sample.points.x[rows], sample.controls[rows]], dtype=float)
