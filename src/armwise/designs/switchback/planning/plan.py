"""The plan of a switchback: its length, its design and what would shorten it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from armwise.designs.switchback.estimators import Methods
from armwise.designs.switchback.planning.candidates import WindowDesign
from armwise.designs.switchback.planning.evaluator import DesignEvaluator
from armwise.designs.switchback.planning.evidence import (
    Evidence,
    Measured,
    measured_evidence,
    ranges_of,
    stated_evidence,
)
from armwise.designs.switchback.planning.history import Cut
from armwise.designs.switchback.planning.levers import (
    Alternatives,
    alternatives_of,
    history_of,
    levers_of,
    stretches_of,
    tails,
)
from armwise.designs.switchback.planning.power import stated_regions
from armwise.designs.switchback.planning.result import SwitchbackPlan
from armwise.designs.switchback.planning.search import Contest, advice_of, rescaled, settings_of
from armwise.designs.units.planning import given_size, recommendation_for
from armwise.designs.units.traffic import LONGEST
from armwise.errors import ArmwiseError
from armwise.results.analysis import Check
from armwise.results.plan import PlannedArm, Size
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_metrics
from armwise.spec.times import in_zone, written
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK
from armwise.text import counted, joined
from armwise.workflows.effects import DEFAULT
from armwise.workflows.plan.comparisons import split_layout
from armwise.workflows.plan.error_rate import FEWEST_RUNS, MOST_METRICS, MOST_RUNS, error_check
from armwise.workflows.plan.power import Extent
from armwise.workflows.plan.sizing import Solution, curve_of, size_of, solve
from armwise.workflows.simulate import as_effect


def require_plannable(inputs: Inputs, units: int | None, effect: float | None) -> None:
    spec, has_history = inputs.spec, inputs.history.source is not None
    require_metrics(spec)
    problems = [*_of_options(spec, units, effect), *_of_settings(spec, has_history, effect)]
    if problems:
        raise ArmwiseError(*problems)


def _of_options(spec: ExperimentSpec, units: int | None, effect: float | None) -> Iterator[str]:
    if units is not None:
        yield "units does not apply to a switchback, whose windows decide them. Give days instead."
    if effect == 0:
        yield "effect is 0, which no test can detect. Give the smallest that matters."
    if effect and all(metric.role != "primary" for metric in spec.metrics.values()):
        yield "effect is for the primary metrics, but there is none. Set a margin."


def _of_settings(spec: ExperimentSpec, has_history: bool, effect: float | None) -> Iterator[str]:
    settings, planning = spec.switchback, spec.planning
    if planning.units_per_day is not None:
        yield (
            "planning.units_per_day does not apply to a switchback, whose regions and window "
            "decide its units. Remove it."
        )
    if settings.start and planning.start and settings.start.date() != planning.start.date():
        yield (
            f"planning.start is {planning.start.date()}, but switchback.start is "
            f"{settings.start.date()}. Keep only switchback.start."
        )
    if (settings.days or 0) > LONGEST:
        yield f"switchback.days is {settings.days}, but a plan reaches {LONGEST}. Lower it."
    if settings.window is None and (planning.carryover is None or not has_history):
        yield (
            'switchback.window is missing. Under [switchback], set one such as window = "2h". To '
            "have it chosen, set data.history, and under [planning] how long an arm goes on "
            'acting after a switch, such as carryover = "30m".'
        )
        return
    for name, metric in spec.metrics.items():
        if has_history and (metric.std_dev or metric.baseline is not None):
            yield (
                f"metrics.{name} has a baseline or a std_dev, but a switchback's plan measures "
                "those in the history, for each window. Remove them, or remove data.history."
            )
        is_absolute = metric.mde or metric.margin or (effect and metric.role == "primary")
        if settings.window is None and metric.is_total and is_absolute:
            yield (
                f"metrics.{name} is a total per window, so an effect in its units means nothing "
                "without one. Set the switchback.window that it is meant for, or use relative_mde."
            )


# A test holds its error rate better the larger it is, so beyond this a shorter one stands in.
_MOST_UNITS = 5_000
_UNITS_DRAWN, _RUNS_AT_ONCE, _MOST_STRETCHES = 1_000_000, 100, 4


def error_rate(bench: DesignEvaluator, design: WindowDesign, names: list[str], days: int) -> Check:
    """On the latest stretches of the history that are as long as the test."""
    alpha, known = bench.spec.analysis.alpha, bench.slices.period.days
    per_day, names = design.per_day * bench.slices.regions, names[:MOST_METRICS]
    days = max(min(days, known, int(_MOST_UNITS / per_day)), design.window.days, 1)
    stops = range(known, days - 1, -days)[:_MOST_STRETCHES]
    cuts = [bench.slices.cut(design, range(stop - days, stop)) for stop in stops]
    runs = np.clip(_UNITS_DRAWN / (per_day * days * len(names)), FEWEST_RUNS, MOST_RUNS)
    each = int(round(runs, -2)) // len(cuts)
    found = {name: _p_values(bench, design, name, cuts, each) for name in names}
    counts = {name: (int(np.sum(own < alpha)), len(own)) for name, own in found.items()}
    return error_check(counts, each * len(cuts), alpha, counted(days, "day"), "run for longer")


def _p_values(
    bench: DesignEvaluator, design: WindowDesign, name: str, cuts: list[Cut], runs: int
) -> Floats:
    seed, found = bench.spec.seed, [np.zeros(0)]
    rng = np.random.default_rng([seed, 3])
    for cut in cuts:
        with suppress(NotEstimableError):
            measure, randomizer = bench.measure(name, cut), bench.randomizer(design, cut)
            methods = Methods(bench.spec, measure, np.ones(len(measure.total), bool), randomizer)
            arms = randomizer.draw_analysable(rng, runs, measure.panel.filled)
            for start in range(0, len(arms), _RUNS_AT_ONCE):
                batch = measure.under(arms[start : start + _RUNS_AT_ONCE], len(randomizer.shares))
                fit = methods.run(DEFAULT, batch, seed)[bench.layout.comparisons[0].position - 1]
                found.append(fit.p_value())
    p_values = np.concatenate(found)
    return np.asarray(p_values[np.isfinite(p_values)])


_NEARLY_ALL = 0.95


def plan(
    inputs: Inputs, units: int | None, days: int | None, effect: float | None
) -> SwitchbackPlan:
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
    sizing = SwitchbackPlan(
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
    sizing: SwitchbackPlan,
    inputs: Inputs,
    evidence: Evidence,
    measured: Measured,
    solution: Solution,
) -> SwitchbackPlan:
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


def _days_run(design: WindowDesign, days: int) -> int:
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
