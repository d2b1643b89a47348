"""Filling in an Effect."""

from collections.abc import Sequence
from dataclasses import replace

from armwise.common.corrections import AnyEffect
from armwise.data.units import Units
from armwise.results.records import Effect
from armwise.spec.metric import Metric
from armwise.stats.cells import Cells
from armwise.stats.comparison import Comparison, ConstantError
from armwise.stats.inference import NotEstimableError
from armwise.text import counted, listed, quoted


def blank_effect(name: str, metric: Metric, arm: str, method: str) -> Effect:
    return Effect(
        metric=name,
        arm=arm,
        method=method,
        role=metric.role,
        better=metric.better,
        margin=metric.margin,
        mde=metric.mde,
        control_units=0,
        arm_units=0,
        control_value=None,
        arm_value=None,
    )


def without_figures(
    effect: AnyEffect, why: NotEstimableError, notes: Sequence[str] = ()
) -> AnyEffect:
    effect = replace(effect, note=" ".join([str(why), *notes]))
    return replace(effect, finding="constant") if isinstance(why, ConstantError) else effect


def with_figures(
    effect: AnyEffect, comparison: Comparison, alpha: float, more_notes: Sequence[str] = ()
) -> AnyEffect:
    difference = comparison.difference
    ci_low, ci_high = difference.interval(alpha)
    lift_low, lift_high = difference.lift_interval(alpha)
    notes = [
        f"The covariate {quoted(name)} is left out: {why}." for name, why in comparison.dropped
    ]
    if comparison.merged:
        notes.append(f"Rare levels of {listed(comparison.merged)} are merged.")
    if difference.lift is None:
        notes.append("There is no lift, because the control's value is zero.")
    elif lift_low is None or lift_high is None:
        notes.append("The lift's interval is open, because the control's value could be zero.")
    return replace(
        effect,
        control_value=difference.control.value,
        arm_value=difference.treated.value,
        estimate=difference.estimate,
        std_error=difference.std_error,
        df=difference.df,
        ci_low=ci_low,
        ci_high=ci_high,
        p_value=difference.p_value,
        lift=difference.lift,
        lift_low=lift_low,
        lift_high=lift_high,
        traffic_saved=comparison.variance_removed,
        note=" ".join([*notes, *more_notes]) or None,
    )


def left_out_note(units: Units, metric: str, cells: Cells) -> list[str]:
    count = sum(units.per_arm.values()) - int(cells.moments.count.sum())
    why = units.outcomes[metric].left_out_as
    return [f"Left out: {counted(count, 'unit')} {why}."] if count else []
