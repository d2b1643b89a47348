"""From a bootstrap to an Effect."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from armwise.results.analysis import Distribution, Effect, ResampledEffect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import Difference
from armwise.stats.quantiles import QuantileDifference
from armwise.stats.resampling.bootstrap import FEWEST_UNITS, Bootstrap, count_peaks
from armwise.stats.resampling.poisson import Resampler
from armwise.workflows.effects import estimated, with_notes

RESAMPLING = ("bootstrap", "buckets")
_BINS = 50


def resampler_of(spec: ExperimentSpec, arm: int) -> Resampler:
    """Arms meet only the control, so they share their draws, and their order is no part of them."""
    return Resampler(spec.bootstrap.resamples, (spec.seed,)).branch(min(arm, 1))


def resampled_or_not(
    effect: Effect,
    guard: Difference | QuantileDifference,
    resample: Callable[[], Bootstrap],
    alpha: float,
) -> Effect:
    """The bootstrap's effect or, where resampling breaks down, the guard's."""
    if min(effect.arm_units, effect.control_units) < FEWEST_UNITS:
        cause = f"An arm has fewer than {FEWEST_UNITS} units"
    elif (bootstrap := resample()).is_usable:
        return resampled(effect, bootstrap, alpha)
    else:
        cause = "Too few units of an arm count toward this metric"
    effect = estimated(replace(effect, method="adjusted", df=guard.df), guard, alpha)
    return with_notes(effect, f"{cause}, so the method adjusted replaces the bootstrap.")


def resampled(effect: Effect, bootstrap: Bootstrap, alpha: float) -> Effect:
    effect, draws = estimated(effect, bootstrap, alpha), bootstrap.differences
    ends = [*np.quantile(draws, [0.0005, 0.9995]), *bootstrap.interval(alpha)]
    start, width = float(min(ends)), float(max(ends) - min(ends)) / _BINS
    bins = np.clip((draws - start) // width, 0, _BINS - 1).astype(np.intp)
    low, high = bootstrap.percentiles.interval(alpha)
    distribution = Distribution(
        resamples=len(draws),
        bias=float(draws.mean() - bootstrap.estimate),
        peaks=count_peaks(draws),
        percentile_low=low,
        percentile_high=high,
        start=start,
        bin_width=width,
        counts=tuple(np.bincount(bins, minlength=_BINS).tolist()),
    )
    notes = []
    if distribution.peaks > 1:
        notes.append(
            f"The resampled estimates have {distribution.peaks} peaks: a few extreme units, rare "
            "events or tied values decide them."
        )
    if abs(distribution.bias) > bootstrap.std_error / 4:
        notes.append(
            f"The resampled estimates are off centre, with the bias {distribution.bias:+.3g}."
        )
    if bootstrap.is_widened(alpha):
        notes.append("The percentile interval is widened, to allow for skew, ties or few units.")
    return with_notes(ResampledEffect(**vars(effect), distribution=distribution), *notes)
