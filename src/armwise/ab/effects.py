"""Each arm's effect on each metric, by the chosen method."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from armwise.data.summaries import Summary
from armwise.results.records import Arm, Effect
from armwise.spec.metric import Metric
from armwise.stats.adjusted import adjusted
from armwise.stats.classic import cuped, linearized, welch
from armwise.stats.comparison import Comparison, ConstantError, plain_value
from armwise.stats.inference import NotEstimableError
from armwise.text import counted, listed, quoted

CONTROL = 0  # its position among the arms

METHODS: dict[str, Callable[[Summary, int], Comparison]] = {
    "adjusted": lambda summary, arm: adjusted(summary.cells, arm, CONTROL, summary.skew_from),
    "welch": lambda summary, arm: welch(summary.cells, arm, CONTROL),
    "cuped": lambda summary, arm: cuped(summary.cells, arm, CONTROL),
    "linearized": lambda summary, arm: linearized(summary.cells, arm, CONTROL),
}


def effects_on(
    name: str, metric: Metric, summary: Summary, arms: Sequence[Arm], method: str, alpha: float
) -> list[Effect]:
    cells, effects = summary.cells, []
    for index, arm in enumerate(arms[1:], 1):
        effect = Effect(
            metric=name,
            arm=arm.arm,
            method=method,
            role=metric.role,
            better=metric.better,
            margin=metric.margin,
            mde=metric.mde,
            control_units=cells.units(CONTROL),
            arm_units=cells.units(index),
            control_value=plain_value(cells, CONTROL),
            arm_value=plain_value(cells, index),
        )
        try:
            effect, notes = _estimated(effect, METHODS[method](summary, index), alpha)
        except ConstantError as error:
            effect, notes = replace(effect, finding="constant"), [str(error)]
        except NotEstimableError as error:
            notes = [str(error)]
        if blank := sum(arm.units for arm in arms) - int(cells.moments.count.sum()):
            notes.append(f"Left out: {counted(blank, 'unit')} with a blank outcome.")
        effects.append(replace(effect, note=" ".join(notes) or None))
    return effects


def _estimated(effect: Effect, comparison: Comparison, alpha: float) -> tuple[Effect, list[str]]:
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
    effect = replace(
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
    )
    return effect, notes
