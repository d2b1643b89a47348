"""A metric's variance in history."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from armwise.stats.arm_fit import ArmFit
from armwise.stats.cells import DENOMINATOR, NUMERATOR
from armwise.stats.comparison import plain_value
from armwise.stats.design import Design, independent_columns
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.stats.power import Growth, Noise
from armwise.stats.samples import Reducer, Sample

_FEWEST_UNITS = 10
_MOST_LEVERAGE = 0.9


def noise_of(sample: Sample) -> Noise:
    """What is left after adjusting for the sample's covariates."""
    if sample.present.sum() < _FEWEST_UNITS:
        raise NotEstimableError(f"fewer than {_FEWEST_UNITS} units of the history have a value")
    everyone = np.arange(len(sample))
    cells = Reducer(sample).cells(everyone, np.zeros_like(everyone))
    if plain_value(cells, 0) is None:
        raise NotEstimableError("its denominator is zero in the history")
    design = Design.of(cells, cells.categories)
    kept = independent_columns([design])
    if 2 * len(kept) > design.units:
        raise NotEstimableError("the history has too few units for its covariates")
    fit = ArmFit(design, kept, design.mean_under(design.centre), cells.offset)
    if not fit.squares:
        cause = "its covariates predict it exactly" if len(kept) > 1 else "it is constant"
        raise NotEstimableError(f"{cause} in the history")
    projection = design.projection(kept)
    residual = design.residual_of(NUMERATOR, projection)
    residual -= fit.ratio * design.residual_of(DENOMINATOR, projection)
    # A unit that pulls the slope to itself would otherwise hide its own noise.
    squares = design.squares(residual) @ (1 / (1 - np.minimum(fit.leverage, _MOST_LEVERAGE)))
    # Units with a blank outcome take traffic, and add nothing.
    variance = squares * len(sample) / (design.units * fit.denominator) ** 2
    growth: Growth = "rate" if sample.is_rate else "buyers" if sample.is_mostly_zero else "none"
    return Noise(fit.value, float(variance), growth, len(kept) - 1, _skewness(sample, fit))


def _skewness(sample: Sample, fit: ArmFit) -> float:
    squares, cubes = fit.squares, fit.cubes
    if cubes is None:  # too many covariates for third moments
        squares, cubes = (float(np.sum(residuals(sample) ** power)) for power in (2, 3))
    return float(cubes / squares**1.5 * np.sqrt(len(sample)) * np.sign(fit.denominator))


def as_ratio(units: Sample, unit: Indices, values: Floats, q: float) -> Sample:
    """A quantile of rows as the ratio that has the same value and, in large tests, variance.

    A unit moves the quantile by its surplus of rows below it, over the density there.
    """
    if len(values) < _FEWEST_UNITS:
        raise NotEstimableError(f"fewer than {_FEWEST_UNITS} rows of the history have a value")
    middle, (sparsity, _) = np.quantile(values, q), spacing(values, q)
    below = values <= middle
    pull = np.bincount(unit, middle - sparsity * (below - below.mean()), len(units))
    rows = np.bincount(unit, minlength=len(units)).astype(float)
    return replace(units, numerator=pull.astype(float), denominator=rows)


def spacing(values: Floats, q: float) -> tuple[float, float]:
    """Near a quantile: one over the density, and the step in which ties make it move."""
    # Against log-odds a quantile function is nearly straight, even in its tails.
    reach = min(2.5 * (len(values) * min(q, 1 - q)) ** -0.25, 0.7)
    shares = expit(logit(q) + reach * np.array([-1, 1]))
    first, last = np.quantile(values, shares)
    if first == last:
        raise NotEstimableError(f"so many rows are {first:g} that its quantile hardly moves")
    # Tied rows stand at their middle rank, or the density would jump with the window's ends.
    distinct, counts = np.unique(values, return_counts=True)
    low, high = np.interp(shares * (len(values) - 1), counts.cumsum() - (counts + 1) / 2, distinct)
    sparsity = float((high - low) / (2 * reach * q * (1 - q)))
    tied = counts[(first <= distinct) & (distinct <= last)].max(initial=1) - 1
    return sparsity, float(sparsity * tied / len(values))


def residuals(sample: Sample) -> Floats:
    """Each unit's pull on the metric, before any adjustment."""
    return (sample.numerator - sample.level * sample.denominator)[sample.present]


def variance_error(sample: Sample) -> float:
    """The standard error of the variance, as a share of it."""
    squares = residuals(sample) ** 2
    return float(squares.std() / squares.mean() / np.sqrt(len(squares)))
