"""From a quantile's or a bootstrap's inference to an Effect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from armwise.results.records import Effect
from armwise.results.resampled import Distribution, ResampledEffect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.comparison import Comparison, ConstantError
from armwise.stats.inference import Difference, NotEstimableError
from armwise.stats.quantiles import QuantileDifference
from armwise.stats.resampling.bootstrap import FEWEST_UNITS, Bootstrap, Inference
from armwise.stats.resampling.peaks import count_peaks
from armwise.stats.resampling.poisson import Resampler
from armwise.text import listed, quoted

RESAMPLING = ("bootstrap", "buckets")
_BINS = 50


def unestimated(
    name: str,
    spec: ExperimentSpec,
    arm: str,
    method: str,
    units: Sequence[int],
    values: Sequence[float | None],
) -> Effect:
    """`units` and `values` are the arm's, then the control's."""
    metric = spec.metrics[name]
    return Effect(
        metric=name,
        arm=arm,
        method=method,
        role=metric.role,
        better=metric.better,
        margin=metric.margin,
        mde=metric.mde,
        arm_units=units[0],
        control_units=units[1],
        arm_value=values[0],
        control_value=values[1],
    )


def resampler_of(spec: ExperimentSpec, arm: int) -> Resampler:
    return Resampler(spec.bootstrap.resamples, (spec.seed,)).branch(arm)


def with_notes(effect: Effect, *notes: str | None) -> Effect:
    return replace(effect, note=" ".join(filter(None, [effect.note, *notes])) or None)


def declined(effect: Effect, error: NotEstimableError) -> Effect:
    if isinstance(error, ConstantError):
        effect = replace(effect, finding="constant")
    return with_notes(effect, str(error))


def with_covariates(effect: Effect, comparison: Comparison) -> Effect:
    notes = [
        f"The covariate {quoted(name)} is left out: {why}." for name, why in comparison.dropped
    ]
    if comparison.merged:
        notes.append(f"Rare levels of {listed(comparison.merged)} are merged.")
    return with_notes(replace(effect, traffic_saved=comparison.variance_removed), *notes)


def estimated(effect: Effect, inference: Inference, alpha: float) -> Effect:
    control = inference.control.value
    ci_low, ci_high = inference.interval(alpha)
    lift_low, lift_high = inference.lift_interval(alpha)
    note = None
    if not control:
        note = "There is no lift, because the control's value is zero."
    elif lift_low is None or lift_high is None:
        note = "The lift's interval is open, because the control's value could be zero."
    effect = replace(
        effect,
        control_value=control,
        arm_value=inference.treated.value,
        estimate=inference.estimate,
        std_error=inference.std_error,
        ci_low=ci_low,
        ci_high=ci_high,
        p_value=inference.p_value,
        lift=inference.estimate / abs(control) if control else None,
        lift_low=lift_low,
        lift_high=lift_high,
    )
    return with_notes(effect, note)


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
