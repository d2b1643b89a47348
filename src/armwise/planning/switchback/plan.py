"""The plan of a switchback: its length, its design and what would shorten it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta

from armwise.common.effects import DEFAULT
from armwise.common.inputs import Inputs
from armwise.common.scoring import as_effect
from armwise.planning.layout import split_layout
from armwise.planning.plan import given_size, recommendation_for
from armwise.planning.questions import Extent
from armwise.planning.sizing import Solution, curve_of, size_of, solve
from armwise.planning.switchback.advice import advice_of, rescaled, settings_of
from armwise.planning.switchback.designs import Design
from armwise.planning.switchback.error_rate import error_rate
from armwise.planning.switchback.evidence import (
    Evidence,
    Measured,
    measured_evidence,
    stated_evidence,
)
from armwise.planning.switchback.first_look import history_of, stretches_of, tails
from armwise.planning.switchback.levers import Alternatives, alternatives_of, levers_of
from armwise.planning.switchback.questions import stated_regions
from armwise.planning.switchback.ranges import ranges_of
from armwise.planning.switchback.requirements import require_plannable
from armwise.planning.switchback.search import Contest
from armwise.results.plan import PlannedArm, Size
from armwise.results.switchback_plan import SwitchbackSizing
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone, written
from armwise.stats.series.anomalies import WEEK
from armwise.text import joined

_NEARLY_ALL = 0.95


def plan(
    inputs: Inputs, units: int | None, days: int | None, effect: float | None
) -> SwitchbackSizing:
    spec, effect = inputs.spec, as_effect(effect)
    require_plannable(inputs, units, effect)
    layout, given = split_layout(spec), given_size(None, days)
    if inputs.history.source is None:
        evidence = stated_evidence(spec, layout, given, effect)
    else:
        evidence = measured_evidence(inputs, layout, given, effect)
    design, questions, measured = evidence.design, evidence.questions, evidence.measured
    solution = solve(questions, evidence.given, None)
    lead = next(question for question in questions if question is solution.lead)
    days, start = solution.extent.days or WEEK, _start(spec, measured)
    scheduled = round(lead.units_in(Extent(days=days)))
    settings, differences = settings_of(spec, design, days, start)
    unsized = (
        Size(metric=name, role=spec.metrics[name].role, note=f"There is no size: {problem}.")
        for name, problem in evidence.problems.items()
    )
    sizing = SwitchbackSizing(
        name=spec.name,
        design=spec.design,
        method=DEFAULT,
        alpha=spec.analysis.alpha,
        target_power=spec.analysis.power,
        solved_for=solution.solved_for,
        recommendation=recommendation_for(solution, size_of(lead, solution)),
        units=solution.units,
        expected_units=scheduled,
        days=days,
        start=start.isoformat() if start else None,
        end=(start + timedelta(days=_days_run(design, days) - 1)).isoformat() if start else None,
        arms=tuple(
            PlannedArm(arm=arm, share=share, units=round(share * solution.units))
            for arm, share in layout.shares.items()
        ),
        sizes=(*(size_of(question, solution) for question in questions), *unsized),
        curve=tuple(point for question in questions for point in curve_of(question, solution)),
        notes=tuple(_notes(spec, evidence, solution, days)),
        window=written(design.window),
        burn_in=written(design.burn_in),
        balance=design.balance,
        regions=measured.bench.slices.regions if measured else stated_regions(spec),
        carryover=None if spec.planning.carryover is None else written(spec.planning.carryover),
        carryover_share=spec.planning.carryover_share,
        advice=advice_of(spec, design, lead, ()),
        settings=settings,
        differences=differences,
        range_metric=lead.name,
    )
    return _with_history(sizing, inputs, evidence, measured, solution) if measured else sizing


def _with_history(
    sizing: SwitchbackSizing,
    inputs: Inputs,
    evidence: Evidence,
    measured: Measured,
    solution: Solution,
) -> SwitchbackSizing:
    spec, bench, design, days = inputs.spec, measured.bench, evidence.design, sizing.days or WEEK
    questions = {question.name: question for question in evidence.questions}
    lead, roles = questions[solution.lead.name], {n: spec.metrics[n].role for n in questions}
    main = list(dict.fromkeys([lead.name, *(n for n in roles if roles[n] == "primary")]))
    binding = list(dict.fromkeys([*main, *(n for n in roles if roles[n] == "guardrail")]))

    contest = Contest(bench, design, questions[measured.compared_on], days)
    candidates = tuple(map(contest.candidate, measured.designs))
    tried = alternatives_of(inputs, measured.past, bench, design, main)
    levers = [
        levers_of(bench, design, questions[n], tried.metrics.get(n, Alternatives()), solution)
        for n in main
    ]
    ranges = ranges_of(measured, design, solution)
    history = history_of(measured.past, bench, design, list(questions), tried)
    return replace(
        sizing,
        units_range=ranges.units,
        days_range=ranges.days,
        detectable_range=ranges.detectable,
        power_range=ranges.power,
        stretches=tuple(stretches_of(bench, design, lead, days)),
        advice=" ".join([advice_of(spec, design, lead, candidates), *rescaled(evidence.questions)]),
        design_metric=measured.compared_on,
        design_effect=contest.effect or None,
        designs=candidates,
        levers=tuple(lever for own in levers for lever in own),
        history=history,
        checks=(error_rate(bench, design, binding, days),),
        notes=(
            *measured.past.notes,
            *tried.notes,
            *ranges.notes,
            *tails(history, main),
            *sizing.notes,
        ),
    )


def _days_run(design: Design, days: int) -> int:
    """The last of some windows of whole days runs to its full length."""
    length = design.window.days if design.window % timedelta(days=1) == timedelta(0) else 1
    return -(-days // length) * length


def _start(spec: ExperimentSpec, measured: Measured | None) -> date | None:
    if stated := spec.switchback.start or spec.planning.start:
        return in_zone(stated, spec.data.zone).date()
    return measured.past.calendar.days.last + timedelta(days=1) if measured else None


def _notes(
    spec: ExperimentSpec, evidence: Evidence, solution: Solution, days: int
) -> Iterator[str]:
    lead, own_days = solution.lead, spec.switchback.days
    yield "A unit is one region in one window, whether or not it has rows."
    if totals := [name for name, item in spec.metrics.items() if item.is_total]:
        yield f"The figures for {joined(totals)} are totals of one unit's measured time."
    if solution.solved_for == "size" and own_days not in (None, days):
        power = min(lead.power(Extent(days=own_days)) or 0, 0.99)
        yield f"With the file's own {own_days} days, the power for {lead.name} is {power:.0%}."
    for question in evidence.questions:
        margin, share = question.metric.margin, question.recovered
        if margin and 0 < share < _NEARLY_ALL:
            yield (
                f"This design sees {share:.0%} of a harm to {question.name}, so passing its margin "
                f"of {margin:.3g} rules out only a harm of {margin / share:.3g}. To rule out "
                f"{margin:.3g}, set margin = {margin * share:.3g} and plan again."
            )
    if lead.alpha < spec.analysis.alpha:
        tests = round(spec.analysis.alpha / lead.alpha)
        yield f"The plan allows for {tests} comparisons, of which one may be the only real effect."
    if spec.analysis.sequential:
        tuned = "" if spec.analysis.planned_units else ", with switchback.days set as planned"
        yield f"The power is that of the sequential test's last look{tuned}."
    if days % WEEK:
        yield "A test that does not run for whole weeks favours some weekdays."
    if evidence.measured is None:
        yield (
            "Without a history, the plan takes units as equal and independent, and takes no credit "
            "for prediction, covariates, caps or balance."
        )
    elif days > (known := evidence.measured.bench.slices.period.days):
        yield f"Beyond the history's {known} days, the noise is extrapolated."
