"""A metric's variance in history."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from armwise.stats.arm_fit import ArmFit
from armwise.stats.cells import DENOMINATOR, NUMERATOR, Cells
from armwise.stats.comparison import plain_value
from armwise.stats.design import Design, independent_columns
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices, Mask
from armwise.stats.power import Growth, Noise
from armwise.stats.quantiles import Neighbourhood
from armwise.stats.samples import Reducer, Sample

_FEWEST_UNITS = 10
_MOST_LEVERAGE = 0.9


def noise_of(sample: Sample, cells: Cells | None = None) -> Noise:
    """What is left after adjusting for the sample's covariates.

    `cells` are those of all the units that it was drawn from, if they are known.
    """
    if sample.present.sum() < _FEWEST_UNITS:
        raise NotEstimableError(f"fewer than {_FEWEST_UNITS} units of the history have a value")
    everyone = np.arange(len(sample))
    cells = cells or Reducer(sample).cells(everyone, np.zeros_like(everyone), sample.copies)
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
    variance = squares * sample.units / (design.units * fit.denominator) ** 2
    growth: Growth = "rate" if sample.is_rate else "buyers" if sample.is_mostly_zero else "none"
    return Noise(fit.value, float(variance), growth, len(kept) - 1, _skewness(sample, fit))


def _skewness(sample: Sample, fit: ArmFit) -> float:
    squares, cubes = fit.squares, fit.cubes
    if cubes is None:  # too many covariates for third moments
        pulls, weights = residuals(sample)
        squares, cubes = (float(weights @ pulls**power) for power in (2, 3))
    return float(cubes / squares**1.5 * np.sqrt(sample.units) * np.sign(fit.denominator))


def as_ratio(units: Sample, unit: Indices, values: Floats, q: float) -> Sample:
    """A quantile of rows as the ratio that has the same value and, in large tests, variance.

    A unit moves the quantile by its surplus of rows below it, over the density there.
    """
    if len(values) < _FEWEST_UNITS:
        raise NotEstimableError(f"fewer than {_FEWEST_UNITS} rows of the history have a value")
    ranked = in_order(values, units.weights[unit])
    middle, (sparsity, _) = quantile_of(ranked, q), _spacing(ranked, q)
    below = values <= middle
    share = np.average(below, weights=units.weights[unit])
    pull = np.bincount(unit, middle - sparsity * (below - share), len(units))
    rows = np.bincount(unit, minlength=len(units)).astype(float)
    return replace(units, numerator=pull.astype(float), denominator=rows)


def in_order(values: Floats, copies: Indices) -> Neighbourhood:
    """All of these values, each `copies` times."""
    distinct, position = np.unique(values, return_inverse=True)
    counts = np.bincount(position, copies).astype(np.intp)
    return Neighbourhood(int(counts.sum()), 0, distinct, counts)


def quantile_of(ranked: Neighbourhood, q: float) -> float:
    return ranked.at(q * (ranked.rows - 1))


def step_of(values: Floats, copies: Indices, q: float) -> float:
    """The step in which ties make a quantile move."""
    ranked = in_order(values, copies)
    sparsity, is_near = _spacing(ranked, q)
    # A sampled row's copies are no tie, so only what is beyond three sampling errors counts.
    errors = np.sqrt(in_order(values, copies * (copies - 1)).counts)
    tied = (ranked.counts - 3 * errors)[is_near].max(initial=1) - 1
    return float(sparsity * tied / ranked.rows)


def _spacing(ranked: Neighbourhood, q: float) -> tuple[float, Mask]:
    """One over the density near a quantile, and which of the values that comes from."""
    rows, distinct, counts = ranked.rows, ranked.values, ranked.counts
    # Against log-odds a quantile function is nearly straight, even in its tails.
    reach = min(2.5 * (rows * min(q, 1 - q)) ** -0.25, 0.7)
    shares = expit(logit(q) + reach * np.array([-1, 1]))
    first, last = (quantile_of(ranked, share) for share in shares)
    if first == last:
        raise NotEstimableError(f"so many rows are {first:g} that its quantile hardly moves")
    # Tied rows stand at their middle rank, or the density would jump with the window's ends.
    low, high = np.interp(shares * (rows - 1), ranked.ends - (counts + 1) / 2, distinct)
    sparsity = float((high - low) / (2 * reach * q * (1 - q)))
    return sparsity, (first <= distinct) & (distinct <= last)


def residuals(sample: Sample) -> tuple[Floats, Indices]:
    """Each unit's pull on the metric, before any adjustment; and how many units it stands for."""
    pulls = sample.numerator - sample.level * sample.denominator
    return pulls[sample.present], sample.weights[sample.present]


def variance_error(sample: Sample) -> float:
    """The standard error of the variance, as a share of it."""
    pulls, weights = residuals(sample)
    shares = pulls**2 / np.average(pulls**2, weights=weights)
    return float(np.sqrt(weights @ (shares - 1) ** 2) / weights.sum())
