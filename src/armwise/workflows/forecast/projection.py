"""A running test, carried on to its planned end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from importlib import import_module

import numpy as np
from scipy.special import stdtr, stdtrit

from armwise.results.analysis import Effect, Result, SwitchbackEffect
from armwise.results.figures import as_total
from armwise.results.forecast import ProjectedArm, ProjectedEffect, Projection
from armwise.results.verdict import decide
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.stats.moments import Floats
from armwise.stats.series.ending import NEARLY_ALL, Progress, final_estimates, progress_of
from armwise.text import listed
from armwise.workflows.forecast.growth import Growth, NoProjectionError, Pace, growth_of, planned_by
from armwise.workflows.forecast.timeline import Timeline
from armwise.workflows.interim import InterimAnalysis, corrected

DRAWS = 1_000
_NORMAL_DF = 1e6


@dataclass(frozen=True)
class ProjectedEstimate:
    """An effect on its way to the end."""

    effect: Effect
    progress: Progress
    estimates: Floats  # evenly spaced quantiles of the final estimate
    std_error: float  # at the end
    df: float

    @classmethod
    def of(cls, effect: Effect, progress: Progress) -> "ProjectedEstimate | None":
        if effect.estimate is None or not effect.std_error:
            return None
        estimates = final_estimates(effect.estimate, effect.std_error, progress, DRAWS)
        df = (effect.df or _NORMAL_DF) / progress.known
        return cls(effect, progress, estimates, effect.std_error * progress.error_ratio, df)

    def half_width(self, look: InterimAnalysis) -> float:
        return self.std_error * float(stdtrit(self.df, 1 - look.spec.analysis.alpha / 2))


@dataclass(frozen=True)
class Chances:
    clear: float
    better: list[float]  # of each course
    worse: list[float]


def chances_of(
    courses: Sequence[ProjectedEstimate], settled: Sequence[Effect], look: InterimAnalysis
) -> Chances:
    """`settled` are the effects without an estimate, which may stand in the way of a decision."""
    spec, rng = look.stated, np.random.default_rng(look.stated.seed)
    controls = {metric: rng.standard_normal(DRAWS) for metric in spec.metrics}
    columns = []
    for course in courses:
        effect = course.effect
        # Arms share their control's luck. How metrics move together is not known.
        shared = effect.arm_units / (effect.arm_units + effect.control_units)
        shared *= spec.design != "factorial"
        luck = np.sqrt(shared) * controls[effect.metric]
        luck += np.sqrt(1 - shared) * rng.standard_normal(DRAWS)
        columns.append(_ended(course, course.estimates[luck.argsort().argsort()], look))
    endings = [corrected(effects, spec.analysis.alpha) for effects in zip(*columns, strict=True)]
    findings = np.array([[effect.finding for effect in effects] for effects in endings])
    # The decision rests on the findings alone, so each pattern of them is judged once.
    _, examples, counts = np.unique(findings, axis=0, return_index=True, return_counts=True)
    is_clear = [_is_clear([*endings[draw], *settled], spec) for draw in examples]
    better, worse = ((findings == word).mean(axis=0).tolist() for word in ("better", "worse"))
    return Chances(float(counts @ is_clear / DRAWS), better, worse)


def _is_clear(effects: Sequence[Effect], spec: ExperimentSpec) -> bool:
    if spec.design == "factorial":
        return any(x.role == "primary" and x.finding in ("better", "worse") for x in effects)
    return decide(effects, (), spec.analysis.alpha).decision != "no_clear_answer"


def _ended(course: ProjectedEstimate, estimates: Floats, look: InterimAnalysis) -> list[Effect]:
    half = course.half_width(look)
    p_values = 2 * stdtr(course.df, -np.abs(estimates) / course.std_error)
    return [
        replace(
            course.effect, estimate=x, ci_low=x - half, ci_high=x + half, p_value=look.p_value(p)
        )
        for x, p in zip(estimates.tolist(), p_values.tolist(), strict=True)
    ]


_SLOWEST_GAIN = 0.1  # information grows as this power of the rows, at least


def project(
    inputs: Inputs, until: date | None, pace: Pace | None, timeline: Timeline | None
) -> Projection:
    spec = inputs.spec
    if not planned_by(spec, until):
        key = "switchback.days" if spec.design == "switchback" else "analysis.planned_units"
        raise NoProjectionError(f"the test has no planned end. Set {key}, or pass --until DATE.")
    analysis = _analysis(inputs)
    if failed := [check.name for check in analysis.checks if check.status == "fail"]:
        raise NoProjectionError(
            f"the test fails the check {listed(failed)}, which more days will not cure. "
            "Run armwise analyze to see why."
        )
    growth = growth_of(spec, until, analysis.units, pace, timeline)
    units = round(analysis.units * growth.units)
    deciding = [x for name, x in growth.closed.items() if spec.metrics[name].role != "secondary"]
    closed = round(analysis.units * min(deciding, default=growth.units))
    look = InterimAnalysis.at(spec, max(closed, 1))
    if growth.days:
        look = InterimAnalysis.at(spec, growth.days, spec.switchback.days)
    effects = list(analysis.effects)
    if any(check.name == "carryover" and check.status != "pass" for check in analysis.checks):
        effects = [as_total(x) if isinstance(x, SwitchbackEffect) else x for x in effects]
    arms = tuple(_arms(analysis, units))
    courses = [
        ProjectedEstimate.of(x, _progress(spec, x.metric, analysis.units, growth, pace))
        for x in effects
    ]
    open_courses = [course for course in courses if course]
    if not open_courses:
        raise NoProjectionError("no metric has an estimate yet. Try again with more units.")
    settled = [effect for effect, course in zip(effects, courses, strict=True) if not course]
    chances = chances_of(open_courses, settled, look)
    projected = _projected(open_courses, chances, look)
    return Projection(
        control=analysis.control,
        end=growth.end.isoformat() if growth.end else None,
        planned_by=growth.planned_by,
        units_now=analysis.units,
        projected_units=units,
        projected_closed_units=closed if deciding else None,
        chance_of_clear_answer=chances.clear,
        arms=arms,
        projected_effects=tuple(
            next(projected) if course else replace(_blank(effect), note="No estimate yet.")
            for effect, course in zip(effects, courses, strict=True)
        ),
        notes=(*growth.notes, *_notes(spec, open_courses, growth, look)),
    )


def _analysis(inputs: Inputs) -> Result:
    settings = inputs.spec.analysis.model_copy(update={"path_points": 0})
    spec = inputs.spec.model_copy(update={"analysis": settings})
    analysis: Result = import_module(f"armwise.designs.{spec.design}.analysis").analyze(
        replace(inputs, spec=spec), "adjusted"
    )
    return analysis


def _arms(analysis: Result, units: int) -> Iterator[ProjectedArm]:
    """Units to come follow the plan, whatever chance has given each arm so far."""
    for arm in analysis.arms:
        more = (units - analysis.units) * arm.planned_share
        yield ProjectedArm(arm.arm, arm.units, round(arm.units + more))


def _progress(
    spec: ExperimentSpec, name: str, units: int, growth: Growth, pace: Pace | None
) -> Progress:
    metric = spec.metrics[name]
    if pace and name in growth.closed:
        return Progress(min(pace.complete[name] / max(growth.closed[name], 1e-9), NEARLY_ALL))
    if pace and name in pace.spreads:
        is_total, more_pairs = metric.is_total, growth.rows**pace.pair_power
        ends = units, units * growth.units
        return progress_of(pace.spreads[name], is_total, ends, growth.rows, more_pairs)
    # Where the same units keep returning, their rows still bring something.
    known = min(1 / max(growth.units, growth.rows**_SLOWEST_GAIN), NEARLY_ALL)
    if pace and metric.events:
        return Progress(known)
    return Progress(known, growth.rows / growth.units if metric.is_total else 1.0)


def _projected(
    courses: list[ProjectedEstimate], chances: Chances, look: InterimAnalysis
) -> Iterator[ProjectedEffect]:
    alpha = look.stated.analysis.alpha
    for course, better, worse in zip(courses, chances.better, chances.worse, strict=True):
        effect, half = course.effect, course.half_width(look)
        low, middle, high = np.quantile(course.estimates, [alpha / 2, 0.5, 1 - alpha / 2]).tolist()
        control = arm = None
        if effect.control_value is not None and effect.arm_value is not None:
            # The arm moves toward the control by what the projection takes off the estimate.
            control = course.progress.scale * effect.control_value
            arm = course.progress.scale * effect.arm_value
            arm += middle - course.progress.scale * (effect.estimate or 0.0)
        yield replace(
            _blank(effect),
            information=course.progress.known,
            projected_control_value=control,
            projected_arm_value=arm,
            projected_estimate=middle,
            projected_ci_low=middle - half,
            projected_ci_high=middle + half,
            estimate_range_low=low,
            estimate_range_high=high,
            chance_better=better,
            chance_worse=worse,
        )


def _blank(effect: Effect) -> ProjectedEffect:
    return ProjectedEffect(metric=effect.metric, arm=effect.arm, role=effect.role)


def _notes(
    spec: ExperimentSpec, courses: list[ProjectedEstimate], growth: Growth, look: InterimAnalysis
) -> Iterator[str]:
    if spec.design == "factorial":
        yield "A clear answer here is a clear effect on a primary metric, not yet a policy to ship."
    if growth.end is None:
        yield "To get the date of the end, set data.time to a column of times."
    if growing := [course.effect.metric for course in courses if course.progress.scale > 1.01]:
        yield f"Units return, so totals per unit keep growing: {listed(dict.fromkeys(growing))}."
    if any(metric.within for metric in spec.metrics.values()):
        yield "A metric with a window counts only the units whose window has closed by the end."
    if open_ended := [name for name, x in spec.metrics.items() if x.events and not x.within]:
        yield f"Events still to come for today's units are not counted in {listed(open_ended)}."
    if look.is_sequential:
        yield "The interval at the end is a sequential one. Stopping sooner is not counted."
