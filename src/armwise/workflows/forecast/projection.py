"""Projecting a running test to its planned end, and its chance of a clear answer there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from scipy.special import stdtr, stdtrit

from armwise.metrics import Metric
from armwise.results.analysis import Effect, Result
from armwise.results.forecast import ProjectedArm, ProjectedEffect, Projection
from armwise.stats.moments import Floats
from armwise.stats.series.predictive import Information, final_estimates
from armwise.text import listed
from armwise.workflows.analyze import analyze
from armwise.workflows.forecast.model import (
    Accrual,
    FinalSample,
    ForecastModel,
    NoProjectionError,
    PlannedEnd,
)
from armwise.workflows.forecast.timeline import DailyTimeline
from armwise.workflows.interim import InterimAnalysis, adjust_p_values

DRAWS = 1_000
_NORMAL_DF = 1e6


@dataclass(frozen=True)
class PredictedEffect:
    """The predictive distribution of one effect's estimate at the planned end."""

    effect: Effect
    information: Information
    estimates: Floats  # evenly spaced quantiles
    std_error: float
    df: float
    half_width: float  # of the final interval

    @classmethod
    def of(cls, effect: Effect, information: Information, alpha: float) -> "PredictedEffect | None":
        """None for an effect without an estimate. `alpha` is that of the final interval."""
        if effect.estimate is None or not effect.std_error:
            return None
        estimates = final_estimates(effect.estimate, effect.std_error, information, DRAWS)
        error = effect.std_error * information.error_ratio
        df = (effect.df or _NORMAL_DF) / information.fraction
        half_width = error * float(stdtrit(df, 1 - alpha / 2))
        return cls(effect, information, estimates, error, df, half_width)

    def draws(self, noise: Floats, final: InterimAnalysis) -> list[Effect]:
        """The effect as it would end at each quantile, ranked like `noise`."""
        estimates, half = self.estimates[noise.argsort().argsort()], self.half_width
        p_values = 2 * stdtr(self.df, -np.abs(estimates) / self.std_error)
        effect = self.effect
        if effect.relative_margin and effect.margin:  # the draws have no lifts to judge
            margin = effect.margin * self.information.scale
            effect = replace(effect, margin=margin, relative_margin=None)
        return [
            replace(effect, estimate=x, ci_low=x - half, ci_high=x + half, p_value=final.p_value(p))
            for x, p in zip(estimates.tolist(), p_values.tolist(), strict=True)
        ]

    def summary(self, better: float, worse: float, alpha: float) -> ProjectedEffect:
        effect, scale = self.effect, self.information.scale
        low, middle, high = np.quantile(self.estimates, [alpha / 2, 0.5, 1 - alpha / 2]).tolist()
        control = arm = None
        if effect.control_value is not None and effect.arm_value is not None:
            # The arm moves toward the control by what the projection takes off the estimate.
            control = scale * effect.control_value
            arm = scale * effect.arm_value + (middle - scale * (effect.estimate or 0.0))
        return replace(
            _blank(effect),
            information=self.information.fraction,
            projected_control_value=control,
            projected_arm_value=arm,
            projected_estimate=middle,
            projected_ci_low=middle - self.half_width,
            projected_ci_high=middle + self.half_width,
            estimate_range_low=low,
            estimate_range_high=high,
            chance_better=better,
            chance_worse=worse,
        )


def project(
    model: ForecastModel,
    until: date | None,
    accrual: Accrual | None,
    timeline: DailyTimeline | None,
) -> Projection:
    """Analyse the test so far and carry it on to its end, or raise `NoProjectionError`."""
    spec, key = model.spec, "--until" if until else model.planned_by
    if key is None:
        raise NoProjectionError(
            f"the test has no planned end. Set {model.end_key}, or pass --until DATE."
        )
    result = analyze(model.design, "adjusted", paths=False)
    if failed := [check.name for check in result.checks if check.status == "fail"]:
        raise NoProjectionError(
            f"the test fails the check {listed(failed)}, which more days will not cure. "
            "Run armwise analyze to see why."
        )
    end = PlannedEnd(key, until, (spec.analysis.planned_units or 0) / result.units)
    if accrual and timeline:
        sample = accrual.final_sample(end, timeline)
    else:
        sample = FinalSample(None, end.unit_ratio, end.unit_ratio)
    if sample.row_ratio <= 1 + 1e-3 and not sample.awaits_windows:
        raise NoProjectionError(f"the test has reached its end by {key}. Run armwise analyze.")
    units = round(result.units * sample.unit_ratio)
    closed = None if sample.closed_ratio is None else round(result.units * sample.closed_ratio)
    final = model.final_analysis(sample, units if closed is None else closed)

    information = {
        name: sample.information.get(name)
        or Information.by_size(sample.unit_ratio, sample.row_ratio, metric.is_total)
        for name, metric in spec.metrics.items()
    }
    effects = result.effects
    found = [PredictedEffect.of(x, information[x.metric], final.level) for x in effects]
    if not (predicted := [item for item in found if item]):
        raise NoProjectionError("no metric has an estimate yet. Try again with more units.")
    unestimated = [effect for effect, item in zip(effects, found, strict=True) if not item]
    chance, summaries = _predictive_power(model, predicted, unestimated, final)
    return Projection(
        control=result.control,
        end=sample.end.isoformat() if sample.end else None,
        planned_by=key,
        units_now=result.units,
        projected_units=units,
        projected_closed_units=closed,
        chance_of_clear_answer=chance,
        arms=tuple(_arms(result, units)),
        projected_effects=tuple(
            summaries.pop(0) if item else replace(_blank(effect), note="No estimate yet.")
            for effect, item in zip(effects, found, strict=True)
        ),
        notes=(*sample.notes, *model.notes, *_notes(spec.metrics, predicted, sample, final)),
    )


def _predictive_power(
    model: ForecastModel,
    predicted: Sequence[PredictedEffect],
    unestimated: Sequence[Effect],
    final: InterimAnalysis,
) -> tuple[float, list[ProjectedEffect]]:
    """Simulate final results, for the chance of a clear answer and each effect's own chances."""
    alpha, rng = model.spec.analysis.alpha, np.random.default_rng(model.spec.seed)
    controls = {metric: rng.standard_normal(DRAWS) for metric in model.spec.metrics}
    columns = []
    for item in predicted:
        # Arms share their control's noise. How metrics move together is not known.
        shared = model.control_share(item.effect)
        noise = np.sqrt(shared) * controls[item.effect.metric]
        columns.append(item.draws(noise + np.sqrt(1 - shared) * rng.standard_normal(DRAWS), final))
    draws = [adjust_p_values(effects, alpha) for effects in zip(*columns, strict=True)]
    findings = np.array([[effect.finding for effect in effects] for effects in draws])
    # The decision rests on the findings alone, so each pattern of them is judged once.
    _, examples, counts = np.unique(findings, axis=0, return_index=True, return_counts=True)
    is_clear = [model.is_clear([*draws[draw], *unestimated]) for draw in examples]
    better, worse = ((findings == word).mean(axis=0).tolist() for word in ("better", "worse"))
    chances = zip(predicted, better, worse, strict=True)
    return float(counts @ is_clear / DRAWS), [x.summary(up, down, alpha) for x, up, down in chances]


def _arms(result: Result, units: int) -> Iterator[ProjectedArm]:
    """Each arm at the end. New units follow the plan, whatever chance has given each arm so far."""
    for arm in result.arms:
        more = (units - result.units) * arm.planned_share
        yield ProjectedArm(arm.arm, arm.units, round(arm.units + more))


def _blank(effect: Effect) -> ProjectedEffect:
    return ProjectedEffect(metric=effect.metric, arm=effect.arm, role=effect.role)


def _notes(
    metrics: Mapping[str, Metric],
    predicted: Sequence[PredictedEffect],
    sample: FinalSample,
    final: InterimAnalysis,
) -> Iterator[str]:
    if sample.end is None:
        yield "To get the date of the end, set data.time to a column of times."
    if growing := [x.effect.metric for x in predicted if x.information.scale > 1.01]:
        yield f"Units return, so totals per unit keep growing: {listed(dict.fromkeys(growing))}."
    if any(metric.wait for metric in metrics.values()):
        yield "A metric with a window counts only the units whose window has closed by the end."
    if open_ended := [name for name, x in metrics.items() if x.is_open_ended]:
        yield f"Events still to come for today's units are not counted in {listed(open_ended)}."
    if final.is_sequential:
        yield "The interval at the end is a sequential one. Stopping sooner is not counted."
