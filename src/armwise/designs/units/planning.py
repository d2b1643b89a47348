"""The plan of an A/B or factorial test: its size, its length and what would shorten it."""

from datetime import timedelta

from armwise.designs.units.history import Evidence, measured_evidence, stated_evidence
from armwise.designs.units.levers import fraction_of, levers_of
from armwise.designs.units.simulation import Trials, scores_of
from armwise.designs.units.traffic import LONGEST
from armwise.errors import ArmwiseError
from armwise.results.analysis import Check
from armwise.results.figures import amount, percent
from armwise.results.plan import Plan, PlannedArm, Size
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_metrics, whole_number
from armwise.spec.limits import MOST_PLANNED_UNITS
from armwise.stats.power import variance_error
from armwise.stats.series.anomalies import WEEK
from armwise.text import counted
from armwise.workflows.effects import DEFAULT
from armwise.workflows.interim import InterimAnalysis
from armwise.workflows.plan.comparisons import ArmLayout, layout_of
from armwise.workflows.plan.error_rate import FEWEST_RUNS, MOST_METRICS, MOST_RUNS, error_check
from armwise.workflows.plan.power import Extent, PowerProblem, questions_of
from armwise.workflows.plan.sizing import Solution, curve_of, ranges, size_of, solve
from armwise.workflows.simulate import SimulationOptions, as_effect

# A test holds its error rate better the larger it is, so beyond this a smaller one stands in.
_MOST_UNITS = 200_000
_DRAWS, _OVERHEAD = 40_000_000, 50_000  # units drawn in all, and as many as an estimate costs


def error_rate(
    spec: ExperimentSpec, layout: ArmLayout, evidence: Evidence, solution: Solution
) -> Check | None:
    lead, alpha, units = solution.lead, spec.analysis.alpha, min(solution.units, _MOST_UNITS)
    binding = [name for name in spec.metrics if spec.metrics[name].role != "secondary"]
    names = [name for name in dict.fromkeys([lead.name, *binding]) if name in evidence.observed]
    if not (names := names[:MOST_METRICS]):
        return None
    runs = round(_DRAWS / (units + _OVERHEAD) / len(names), -2)
    options = SimulationOptions(
        int(min(max(runs, FEWEST_RUNS), MOST_RUNS)), 0.0, [DEFAULT], "constant", lambda _: None
    )
    trials = Trials(layout, lead.comparison, units, spec.seed, alpha)
    scores = [scores_of(spec, name, evidence.observed[name], trials, options)[0] for name in names]
    counts = {s.metric: (round((s.false_positive_rate or 0) * s.runs), s.runs) for s in scores}
    return error_check(counts, options.runs, alpha, counted(units, "unit"), "use more units")


_UNSURE_VARIANCE = 0.15
_NEAR_THE_END = 0.85  # of the days; before that, no look may pass for the final one


def plan(inputs: Inputs, units: int | None, days: int | None, effect: float | None) -> Plan:
    spec, given, effect = inputs.spec, given_size(units, days), as_effect(effect)
    _require_plannable(spec, effect)
    layout = layout_of(inputs)
    if inputs.history.source is None:
        evidence = stated_evidence(spec)
    else:
        evidence = measured_evidence(inputs, needs_days=given.units is None)
    _require_noise(spec, evidence)
    questions = questions_of(spec, layout, evidence.courses, evidence.traffic, effect)
    solution = solve(questions, given, evidence.history.units if evidence.history else None)

    lead, days = solution.lead, solution.extent.days
    observed = evidence.observed.get(lead.name)
    error = variance_error(observed.sample) if observed else 0.0
    units_range, days_range = (
        ranges(solution, error) if solution.solved_for == "size" else (None, None)
    )
    sizes = [size_of(question, solution) for question in questions]
    sizes += [
        Size(metric=name, role=spec.metrics[name].role, note=f"There is no size: {problem}.")
        for name, problem in evidence.problems.items()
    ]
    fraction, saved = fraction_of(spec, layout, solution) if spec.factors else (None, None)
    check = error_rate(spec, layout, evidence, solution)
    start = evidence.traffic.start if evidence.traffic and days else None
    end = start + timedelta(days=days - 1) if start and days else None
    return Plan(
        name=spec.name,
        design=spec.design,
        method=DEFAULT,
        alpha=spec.analysis.alpha,
        target_power=spec.analysis.power,
        solved_for=solution.solved_for,
        recommendation=recommendation_for(solution, size_of(lead, solution))
        + _on_looks(spec, questions, solution),
        units=solution.units,
        units_range=units_range,
        expected_units=round(lead.units_in(Extent(days=days))) if days else None,
        days=days,
        days_range=days_range,
        start=start.isoformat() if start else None,
        end=end.isoformat() if end else None,
        arms=tuple(
            PlannedArm(arm=arm, share=share, units=round(share * solution.units))
            for arm, share in layout.shares.items()
        ),
        sizes=tuple(sizes),
        curve=tuple(point for question in questions for point in curve_of(question, solution)),
        levers=(*levers_of(spec, evidence, questions, solution), *filter(None, [saved])),
        fraction=fraction,
        history=evidence.history,
        checks=(check,) if check else (),
        notes=(*evidence.notes, *_notes(spec, evidence, solution, error)),
    )


def given_size(units: int | None, days: int | None) -> Extent:
    if units is not None and days is not None:
        raise ArmwiseError("Both units and days are given, but each decides the other. Keep one.")
    return Extent(
        None if units is None else whole_number("units", units, 2, MOST_PLANNED_UNITS),
        None if days is None else whole_number("days", days, 1, LONGEST),
    )


def _require_plannable(spec: ExperimentSpec, effect: float | None) -> None:
    require_metrics(spec)
    if effect == 0:
        raise ArmwiseError("effect is 0, which no test can detect. Give the smallest that matters.")
    if effect and all(metric.role != "primary" for metric in spec.metrics.values()):
        raise ArmwiseError("effect is for the primary metrics, but there is none. Set a margin.")
    if not spec.assignment.traffic:
        raise ArmwiseError("assignment.traffic is 0, so the test gets no units. Raise it.")
    if spec.planning.carryover is not None:
        raise ArmwiseError('planning.carryover needs design = "switchback". Remove it.')


def _require_noise(spec: ExperimentSpec, evidence: Evidence) -> None:
    if problems := [
        f"metrics.{name} cannot be planned: {problem}. Use more history, give it a baseline and "
        'a std_dev, or set role = "secondary".'
        for name, problem in evidence.problems.items()
        if spec.metrics[name].role == "primary" or not evidence.courses
    ]:
        raise ArmwiseError(*problems)


def recommendation_for(solution: Solution, size: Size) -> str:
    def change(value: float, share: float | None) -> str:
        relative = f" ({percent(share, abs(share), '+')})" if share else ""
        return f"{amount(value, abs(value) / 10, '+')}{relative}"

    units, days = counted(solution.units, "unit"), solution.extent.days
    subject = f"{size.metric} from {size.factor}" if size.factor else size.metric
    target = f"{solution.lead.target:.0%} power"
    extent = f"{counted(days, 'day')} and {units}" if days else units
    if size.effect:
        verb = "rule out" if solution.lead.is_margin else "detect"
        aim = f"to {verb} {change(size.effect, size.relative_effect)} in {subject}"
        if solution.solved_for == "power":
            return f"With {extent}, the power {aim} is {min(size.power or 0, 0.99):.0%}."
        need = f"Run for {counted(days, 'day')}: it takes {units}" if days else f"It takes {units}"
        return f"{need} {aim} with {target}."
    if size.detectable_effect is None:
        return f"With {extent}, no change in {subject} can be detected with {target}."
    detectable = change(size.detectable_effect, size.detectable_lift)
    return f"With {extent}, the test can detect {detectable} in {subject} with {target}."


def _on_looks(spec: ExperimentSpec, questions: list[PowerProblem], solution: Solution) -> str:
    if spec.analysis.planned_units or spec.analysis.sequential is False:
        return ""
    # Looks from the planned units on count as final, so those must not come before the last day.
    binding = [question for question in questions if question.is_binding] or questions
    last, days = max(binding, key=lambda question: question.wait), solution.extent.days
    units = round(last.units_in(solution.extent))
    advice = f" To look at it daily, add planned_units = {units} under [analysis]"
    if days and last.course.lengths:
        early = last.units_in(Extent(days=int(_NEAR_THE_END * days)))
        if not InterimAnalysis.at(spec, early, units).is_sequential:
            return f"{advice}; as few units come late, add sequential = true too, and plan again."
    return f"{advice}."


def _notes(spec: ExperimentSpec, evidence: Evidence, solution: Solution, error: float) -> list[str]:
    notes, lead = [], solution.lead
    if lead.alpha < spec.analysis.alpha:
        tests = round(spec.analysis.alpha / lead.alpha)
        notes.append(
            f"The plan allows for {tests} comparisons, of which one may be the only real effect."
        )
    if spec.analysis.sequential:
        notes.append(
            "The power is that of the sequential test's last look; earlier looks add to it."
        )
        if not spec.analysis.planned_units:
            notes.append(
                "With analysis.planned_units set near the size, the test needs fewer units."
            )
    if lead.course.noise.growth == "buyers" and not lead.is_margin:
        notes.append(
            f"Most units have a zero in {lead.name}, so the effect is taken to change how many do, "
            "and the variance with it."
        )
    if error > _UNSURE_VARIANCE:
        notes.append(
            f"A few units hold most of the variance of {lead.name}, so the history pins it down "
            f"only to about {error:.0%}. A cap or more history would give a surer plan."
        )
    return notes + _on_days(spec, evidence, solution)


def _on_days(spec: ExperimentSpec, evidence: Evidence, solution: Solution) -> list[str]:
    notes, lead, days = [], solution.lead, solution.extent.days
    known = evidence.history and evidence.history.days
    if days and lead.wait:
        notes.append(
            f"The last {counted(lead.wait, 'day')} only let the windows of {lead.name} close."
        )
    if days and (days - lead.wait < WEEK or days % WEEK):
        notes.append("A test that does not run for whole weeks favours some weekdays.")
    if days and known and days - lead.wait > known and spec.planning.units_per_day is None:
        notes.append(f"Beyond the history's {known} days, traffic and noise are extrapolated.")
    if not days and evidence.traffic:
        notes.append("There is no duration: that many units take more than a year.")
    elif not days and not known:
        notes.append("For a duration, set data.time or planning.units_per_day.")
    return notes
