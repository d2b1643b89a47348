"""The ways in which a running test may end, each judged as analyze would judge it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from armwise.common.corrections import corrected
from armwise.common.look import Look
from armwise.results.records import Effect
from armwise.results.verdict import decide
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats
from armwise.stats.series.ending import Progress, final_estimates

DRAWS = 1_000
_NORMAL_DF = 1e6


@dataclass(frozen=True)
class Course:
    """An effect on its way to the end."""

    effect: Effect
    progress: Progress
    estimates: Floats  # evenly spaced quantiles of the final estimate
    std_error: float  # at the end
    df: float

    @classmethod
    def of(cls, effect: Effect, progress: Progress) -> "Course | None":
        if effect.estimate is None or not effect.std_error:
            return None
        estimates = final_estimates(effect.estimate, effect.std_error, progress, DRAWS)
        df = (effect.df or _NORMAL_DF) / progress.known
        return cls(effect, progress, estimates, effect.std_error * progress.error_ratio, df)

    def half_width(self, look: Look) -> float:
        return self.std_error * float(stdtrit(self.df, 1 - look.spec.analysis.alpha / 2))


@dataclass(frozen=True)
class Chances:
    clear: float
    better: list[float]  # of each course
    worse: list[float]


def chances_of(courses: Sequence[Course], settled: Sequence[Effect], look: Look) -> Chances:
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


def _ended(course: Course, estimates: Floats, look: Look) -> list[Effect]:
    half = course.half_width(look)
    p_values = 2 * stdtr(course.df, -np.abs(estimates) / course.std_error)
    return [
        replace(
            course.effect, estimate=x, ci_low=x - half, ci_high=x + half, p_value=look.p_value(p)
        )
        for x, p in zip(estimates.tolist(), p_values.tolist(), strict=True)
    ]
