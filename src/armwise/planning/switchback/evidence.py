"""The design that a switchback is planned for, and each metric's question under it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from armwise.common.inputs import Inputs
from armwise.errors import ArmwiseError
from armwise.planning.layout import Layout
from armwise.planning.questions import Extent
from armwise.planning.sizing import USUAL_DAYS, solve
from armwise.planning.switchback.bench import Bench
from armwise.planning.switchback.designs import Design, own_design
from armwise.planning.switchback.history import Past, read_past
from armwise.planning.switchback.questions import (
    WindowQuestion,
    measured_question,
    rough_question,
    stated_question,
)
from armwise.planning.switchback.search import estimable, nearest, search
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.stats.series.anomalies import WEEK


@dataclass(frozen=True)
class Measured:
    past: Past
    bench: Bench
    compared_on: str  # the metric
    designs: list[Design]


@dataclass(frozen=True)
class Evidence:
    design: Design
    questions: list[WindowQuestion]
    given: Extent
    problems: dict[str, str] = field(default_factory=dict)  # why a metric has no question
    measured: Measured | None = None


def stated_evidence(
    spec: ExperimentSpec, layout: Layout, given: Extent, effect: float | None
) -> Evidence:
    design = own_design(spec)
    assert design is not None
    questions = [stated_question(spec, layout, name, design, effect) for name in spec.metrics]
    return Evidence(design, questions, _or_the_files(spec, questions, given))


def measured_evidence(
    inputs: Inputs, layout: Layout, given: Extent, effect: float | None
) -> Evidence:
    spec, past = inputs.spec, read_past(inputs)
    finest = None if spec.planning.carryover is None else min(past.designs).window
    bench = Bench(spec, layout, past.slices, min(given.days or WEEK, WEEK), finest)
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


def _to_begin_with(bench: Bench, designs: list[Design]) -> Design:
    spec, ordered = bench.spec, nearest(bench.spec, designs)
    primary = [name for name, metric in spec.metrics.items() if metric.role == "primary"]
    usable = (one for one in ordered if all(estimable(bench, name, [one]) for name in primary))
    return next(usable, ordered[0])


def _questions(
    bench: Bench,
    design: Design,
    effect: float | None,
    question_of: Callable[[Bench, str, Design, float | None], WindowQuestion],
) -> tuple[list[WindowQuestion], dict[str, str]]:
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


def _or_the_files(spec: ExperimentSpec, questions: list[WindowQuestion], given: Extent) -> Extent:
    """With no effect to find the days for, the test is as long as the file says."""
    primary = [question for question in questions if question.metric.role == "primary"]
    binding = [question for question in questions if question.metric.role != "secondary"]
    if given.days or any(question.effect(None) for question in primary or binding or questions):
        return given
    return Extent(days=spec.switchback.days or USUAL_DAYS)
