"""What each unit would show under an effect. Every shape changes the metric by `effect`."""

from dataclasses import replace

import numpy as np

from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.samples import Sample

SHAPES = ("constant", "normal", "relative")


def treated(sample: Sample, effect: float, shape: str, rng: np.random.Generator) -> Sample:
    top, bottom = sample.numerator, sample.denominator
    if shape == "constant" and sample.is_mostly_zero:
        return replace(sample, numerator=_with_other_buyers(sample, effect, rng))
    if sample.is_rate:
        top = _flipped(sample, effect, rng)
    elif shape == "relative":
        top = top * _factor(sample.level, effect)
    elif shape == "normal":
        top = top + abs(effect) * np.sqrt(np.abs(bottom)) * rng.normal(size=len(top))
    # Whatever whole events and noise leave short is added evenly, so the truth is known exactly.
    short = sample.level + effect - replace(sample, numerator=top).level
    return replace(sample, numerator=top + short * bottom)


def treated_rows(values: Floats, level: float, effect: float, shape: str) -> Floats:
    """The rows of a quantile whose value is `level`, still in their order."""
    if shape == "normal":
        raise NotEstimableError("A quantile takes a constant or a relative effect.")
    return values * _factor(level, effect) if shape == "relative" else values + effect


def _factor(level: float, effect: float) -> float:
    if not level or effect / level <= -1:
        raise NotEstimableError("A relative effect cannot start from zero, or cross it.")
    return 1 + effect / level


def _flipped(sample: Sample, effect: float, rng: np.random.Generator) -> Floats:
    """Failures turned into successes, or the reverse, so that the variance follows the rate."""
    if not 0 <= sample.level + effect <= 1:
        raise NotEstimableError(f"A rate of {sample.level:.3g} cannot change by {effect:+g}.")
    top, bottom = sample.numerator, sample.denominator
    open_to = (bottom - top if effect > 0 else top).astype(np.int64)
    share = abs(effect) * (sample.weights * bottom).sum() / (sample.weights @ open_to)
    # A systematic sample of the trials, in a random order of units, has the exact size.
    order = rng.permutation(len(top))
    flips = np.empty(len(top))
    flips[order] = np.diff(np.floor(np.cumsum(open_to[order] * share) + 0.5), prepend=0)
    return np.asarray(top + np.sign(effect) * flips)


def _with_other_buyers(sample: Sample, effect: float, rng: np.random.Generator) -> Floats:
    """Zeros turned into values like the others, or the reverse. No effect shifts a zero."""
    factor, top = _factor(sample.level, effect), sample.numerator.copy()
    counted = sample.present & (sample.denominator != 0)
    buyers, others = (np.flatnonzero(counted & own) for own in (top > 0, top == 0))
    buyers = buyers[np.argsort(top[buyers], kind="stable")]
    # A new buyer stands for as many units as its zero did. A lost one takes its own along.
    weights, each, most = np.ones(len(buyers), np.intp), 1.0, len(buyers) - 1
    if effect > 0:
        weights, each, most = sample.weights[buyers], sample.weights[others].mean(), len(others)
    count = min(round(abs(factor - 1) * weights.sum() / each), most)
    # Evenly spaced by value, so that the tail keeps its weight.
    ranks = (np.arange(count) + 0.5) * weights.sum() / max(count, 1)
    chosen = buyers[np.searchsorted(weights.cumsum(), ranks, side="right")]
    if effect > 0:
        top[rng.choice(others, count, replace=False)] = top[chosen]
    else:
        top[chosen] = 0
    return top * (sample.level + effect) / replace(sample, numerator=top).level
