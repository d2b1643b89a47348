"""Quick estimates of variance components. They tune a predictor, so they affect only power."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats, Indices

_SWEEPS = 25
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Components:
    terms: list[float]  # the variance of each random effect, as a share of the whole
    unit: float  # a unit's own noise has the variance unit + row / size, on the same scale
    row: float


def estimate_components(values: Floats, size: Floats, terms: list[Indices]) -> Components:
    """Fit values = random effects + unit noise + row noise / size, by backfitting."""
    low, high = np.quantile(values, [0.002, 0.998])
    clipped = np.clip(values, low, high) if low < high else values
    clipped = clipped - np.average(clipped, weights=size)
    residual = clipped / (np.sqrt(np.average(clipped**2, weights=size)) or 1)
    noise = 0.25 + 0.25 * size.mean() / size
    precision = 1 / noise
    variances = [0.5 / len(terms)] * len(terms)
    effects = [np.zeros(term.max() + 1) for term in terms]
    for _ in range(_SWEEPS):
        unexplained = np.ones(len(values))
        for index, level in enumerate(terms):
            weight, before = np.bincount(level, precision), effects[index]
            posterior = 1 / (weight + 1 / variances[index])
            effects[index] = posterior * (
                np.bincount(level, precision * residual) + weight * before
            )
            residual -= (effects[index] - before).take(level)
            explained = effects[index] @ effects[index] / (posterior @ weight)
            variances[index] = max(float(explained), _NEGLIGIBLE)
            unexplained *= 1 - precision * posterior.take(level)
        squares = residual**2 / np.maximum(unexplained, 1e-6)
        unit, row = _noise(np.minimum(squares, 25 * noise), size, noise)
        noise = unit + row / size
        precision = 1 / noise
    return Components(variances, unit, row)


def _noise(squares: Floats, size: Floats, previous: Floats) -> tuple[float, float]:
    """The best fit of unit + row / size to squared residuals, with neither part negative."""
    parts = np.array([1 / previous, 1 / (size * previous)]).T
    target = squares / previous
    both = np.linalg.lstsq(parts.T @ parts, parts.T @ target, rcond=1e-9)[0]
    if both.min() < 0:
        only = np.argmax(both)
        both = np.eye(2)[only] * (parts[:, only] @ target) / (parts[:, only] @ parts[:, only])
    return max(float(both[0]), _NEGLIGIBLE), float(both[1])
