"""Filling in an Effect."""

from collections.abc import Sequence
from dataclasses import replace

from armwise.reduce.units import Units
from armwise.results.analysis import Effect
from armwise.spec.metric import Metric
from armwise.stats.comparison import Comparison, ConstantError
from armwise.stats.inference import Inference, NotEstimableError
from armwise.text import counted, listed, quoted
from armwise.workflows.interim import AnyEffect

DEFAULT = "adjusted"  # the method, in every design


def blank_effect(
    name: str,
    metric: Metric,
    arm: str,
    method: str,
    units: Sequence[int] = (0, 0),
    values: Sequence[float | None] = (None, None),
) -> Effect:
    """`units` and `values` are the arm's, then the control's."""
    return Effect(
        metric=name,
        arm=arm,
        method=method,
        role=metric.role,
        better=metric.better,
        margin=metric.margin,
        arm_units=units[0],
        control_units=units[1],
        arm_value=values[0],
        control_value=values[1],
    )


def with_notes(effect: AnyEffect, *notes: str | None) -> AnyEffect:
    return replace(effect, note=" ".join(filter(None, [effect.note, *notes])) or None)


def declined(effect: AnyEffect, error: NotEstimableError) -> AnyEffect:
    if isinstance(error, ConstantError):
        effect = replace(effect, finding="constant")
    return with_notes(effect, str(error))


def with_covariates(effect: AnyEffect, comparison: Comparison) -> AnyEffect:
    notes = [
        f"The covariate {quoted(name)} is left out: {why}." for name, why in comparison.dropped
    ]
    if comparison.merged:
        notes.append(f"Rare levels of {listed(comparison.merged)} are merged.")
    return with_notes(replace(effect, traffic_saved=comparison.variance_removed), *notes)


def estimated(effect: AnyEffect, inference: Inference, alpha: float) -> AnyEffect:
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


def compared(effect: AnyEffect, comparison: Comparison, alpha: float) -> AnyEffect:
    effect = replace(with_covariates(effect, comparison), df=comparison.difference.df)
    return estimated(effect, comparison.difference, alpha)


def left_out_note(units: Units, metric: str, kept: int) -> str | None:
    count = sum(units.per_arm.values()) - kept
    return f"Left out: {counted(count, 'unit')} {units.left_out_as(metric)}." if count else None


def row_estimand(metric: Metric) -> str:
    """The estimand of a metric that weighs all rows alike."""
    kind = "ratio of totals" if metric.ratio else "quantile" if metric.quantile else "mean"
    return f"per row: the change in the {'statistic' if metric.statistic else kind} over all rows"
