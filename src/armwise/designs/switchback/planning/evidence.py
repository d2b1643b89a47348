"""The design that a switchback is planned for, and each metric's question under it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri

from armwise.designs.switchback.planning.candidates import WindowDesign, own_design
from armwise.designs.switchback.planning.evaluator import DesignEvaluator
from armwise.designs.switchback.planning.history import Past, read_past
from armwise.designs.switchback.planning.power import (
    WindowPowerProblem,
    measured_question,
    rough_question,
    stated_question,
)
from armwise.designs.switchback.planning.search import estimable, nearest, search
from armwise.designs.switchback.stats.precision import shift_error
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.stats.inference import NotEstimableError
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.weekly import weekly_outlook
from armwise.workflows.plan.comparisons import ArmLayout
from armwise.workflows.plan.power import Extent
from armwise.workflows.plan.sizing import USUAL_DAYS, Solution, ranges, solve


@dataclass(frozen=True)
class Measured:
    past: Past
    bench: DesignEvaluator
    compared_on: str  # the metric
    designs: list[WindowDesign]


@dataclass(frozen=True)
class Evidence:
    design: WindowDesign
    questions: list[WindowPowerProblem]
    given: Extent
    problems: dict[str, str] = field(default_factory=dict)  # why a metric has no question
    measured: Measured | None = None


def stated_evidence(
    spec: ExperimentSpec, layout: ArmLayout, given: Extent, effect: float | None
) -> Evidence:
    design = own_design(spec)
    assert design is not None
    questions = [stated_question(spec, layout, name, design, effect) for name in spec.metrics]
    return Evidence(design, questions, _or_the_files(spec, questions, given))


def measured_evidence(
    inputs: Inputs, layout: ArmLayout, given: Extent, effect: float | None
) -> Evidence:
    spec, past = inputs.spec, read_past(inputs)
    finest = None if spec.planning.carryover is None else min(past.designs).window
    bench = DesignEvaluator(spec, layout, past.slices, min(given.days or WEEK, WEEK), finest)
    design = own_design(spec)
    if spec.planning.carryover is not None or design is None:
        design = _to_begin_with(bench, past.designs)
    questions, _ = _questions(bench, design, effect, rough_question)
    given = _or_the_files(spec, questions, given)
    hardest = solve(questions, Extent(days=given.days or USUAL_DAYS), None).lead.name
    designs = estimable(bench, hardest, past.designs)
    if spec.planning.carryover is not None:
        design, designs = search(bench, hardest, designs, effect, given.days)
        whole = solve(_questions(bench, design, effect, measured_question)[0], given, None)
        if whole.lead.name != hardest and not given.days:
            # Another metric makes the test longer, and that favours less bias.
            design, designs = search(bench, hardest, designs, effect, whole.extent.days)
    questions, problems = _questions(bench, design, effect, measured_question)
    return Evidence(design, questions, given, problems, Measured(past, bench, hardest, designs))


def _to_begin_with(bench: DesignEvaluator, designs: list[WindowDesign]) -> WindowDesign:
    spec, ordered = bench.spec, nearest(bench.spec, designs)
    primary = [name for name, metric in spec.metrics.items() if metric.role == "primary"]
    usable = (one for one in ordered if all(estimable(bench, name, [one]) for name in primary))
    return next(usable, ordered[0])


def _questions(
    bench: DesignEvaluator,
    design: WindowDesign,
    effect: float | None,
    question_of: Callable[[DesignEvaluator, str, WindowDesign, float | None], WindowPowerProblem],
) -> tuple[list[WindowPowerProblem], dict[str, str]]:
    metrics, questions, problems = bench.spec.metrics, [], {}
    for name in metrics:
        try:
            questions.append(question_of(bench, name, design, effect))
        except NotEstimableError as error:
            problems[name] = str(error).removeprefix("There is no estimate: ").rstrip(".")
    if fatal := [
        f"metrics.{name} cannot be planned with {design}: {problem}. Use more history or a "
        'shorter window, or set role = "secondary".'
        for name, problem in problems.items()
        if metrics[name].role == "primary" or not questions
    ]:
        raise ArmwiseError(*fatal)
    return questions, problems


def _or_the_files(
    spec: ExperimentSpec, questions: list[WindowPowerProblem], given: Extent
) -> Extent:
    """With no effect to find the days for, the test is as long as the file says."""
    primary = [question for question in questions if question.metric.role == "primary"]
    binding = [question for question in questions if question.metric.role != "secondary"]
    if given.days or any(question.effect(None) for question in primary or binding or questions):
        return given
    return Extent(days=spec.switchback.days or USUAL_DAYS)


_SCORE = float(ndtri(0.95))
_CLEAR_CHANGE = 1.15  # in traffic


@dataclass(frozen=True)
class Ranges:
    units: tuple[int, int] | None = None
    days: tuple[int, int | None] | None = None
    detectable: tuple[float, float] | None = None  # the smaller first
    power: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()


def ranges_of(measured: Measured, design: WindowDesign, solution: Solution) -> Ranges:
    lead, bench, extent = solution.lead, measured.bench, Extent(days=solution.extent.days)
    weeks = list(bench.lengths(lead.name, design).weeks.values())
    error = shift_error(weeks, bench.trial(lead.name, design).precision, lead.units_in(extent))
    # The variance may follow the rows in full or not at all, so a change in them widens the range.
    traffic, notes = _traffic_ahead(measured, extent.days or WEEK), []
    error = math.hypot(error, math.log(traffic) / _SCORE)
    if not 1 / _CLEAR_CHANGE < traffic < _CLEAR_CHANGE:
        notes.append(
            f"The rows of a day are forecast to be {traffic:.0%} of the history's average. The "
            "ranges allow for that; a shorter, more recent history would centre the plan on it."
        )
    calm, noisy = (lead.with_variance(math.exp(side * _SCORE * error)) for side in (-1, 1))
    units, days = ranges(solution, error) if solution.solved_for == "size" else (None, None)
    least, most = calm.detectable(extent), noisy.detectable(extent)
    worst, best = noisy.power(extent), calm.power(extent)
    return Ranges(
        units,
        days,
        (least, most) if least and most else None,
        None if worst is None or best is None else (worst, best),
        tuple(notes),
    )


def _traffic_ahead(measured: Measured, days: int) -> float:
    """The rows of a coming day, over those of a day of the period."""
    calendar = measured.past.calendar
    daily = calendar.active[calendar.span]
    recent = find_anomalies(daily).cleaned(daily)[-measured.bench.slices.period.days :].mean()
    ahead = weekly_outlook(daily, max(days // WEEK, 1) * WEEK).value.mean()
    return float(np.clip(ahead / recent, 0.1, 10)) if recent else 1.0
