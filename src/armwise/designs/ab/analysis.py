"""An A/B test, from its table to its verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter

from armwise.designs.ab import resampled
from armwise.designs.ab.bootstrap import RESAMPLING
from armwise.designs.ab.estimators import CONTROL, METHODS, effects_on
from armwise.designs.ab.phases import combined
from armwise.designs.units import checks
from armwise.designs.units.diagnostics import diagnose
from armwise.designs.units.population import (
    Population,
    arms_of,
    in_phases,
    look_at,
    open_experiment,
    size_of,
)
from armwise.reduce.summaries import Summary, summarize
from armwise.reduce.units import Outcome
from armwise.results.analysis import Arm, Check, Effect, PhaseResult, Result
from armwise.results.verdict import decide
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_choice
from armwise.sql.expressions import number
from armwise.workflows.checks import sample_ratio, worst_of
from armwise.workflows.cumulative_effects import with_paths
from armwise.workflows.effects import left_out_note, with_notes
from armwise.workflows.interim import InterimAnalysis


@dataclass(frozen=True)
class _Phase:
    population: Population
    summaries: Mapping[str, Summary]
    effects: list[Effect]


def analyze(inputs: Inputs, method: str) -> Result:
    require_method(method)
    with open_experiment(inputs) as population:
        return analyze_population(inputs.spec, population, method)


def require_method(method: str) -> None:
    require_choice(method, [*METHODS, *RESAMPLING], "an A/B method")


def analyze_population(spec: ExperimentSpec, population: Population, method: str) -> Result:
    look, alpha = look_at(spec, population), spec.analysis.alpha
    estimator = partial(estimate, method=method)
    parts = in_phases(spec, population)
    phases = [_measured(part, look.spec, method, with_summaries=True) for part in parts.values()]
    effects = look.judged(_overall(population, phases, look))
    quick, of_all = partial(_quick, method), None if spec.phases else phases[0].summaries
    closer = diagnose(population, look, effects, estimator, quick, list(parts.values()), of_all)
    by_phase = {start: _checks(spec, one) for start, one in zip(parts, phases, strict=True)}
    health = tuple(check for check in (*worst_of(by_phase), *closer.checks) if check)
    verdict, arms = decide(effects, health, alpha), _planned_arms(population, phases)
    notes = [*population.notes, *look.notes]
    if any(population.covariates.values()) and method in ("welch", "linearized"):
        notes.append(f"The method {method} does not adjust for covariates or strata.")
    return Result(
        **look.heading(method, verdict),
        rows=population.rows.count,
        units=size_of(population),
        control=arms[CONTROL].arm,
        arms=arms,
        effects=with_paths(effects, closer.stages),
        paths_by_exposure=True,
        segments=closer.segments,
        segment_tests=closer.segment_tests,
        phases=tuple(
            PhaseResult(start, arms_of(phase.population), look.judged(phase.effects))
            for start, phase in zip(parts, phases, strict=True)
            if spec.phases
        ),
        checks=health,
        notes=tuple(notes),
    )


def estimate(population: Population, look: InterimAnalysis, method: str) -> list[Effect]:
    parts = in_phases(look.stated, population).values()
    return _overall(population, [_measured(part, look.spec, method) for part in parts], look)


def _overall(population: Population, phases: list[_Phase], look: InterimAnalysis) -> list[Effect]:
    effects = []
    for name, group in groupby(
        combined([phase.effects for phase in phases], look), attrgetter("metric")
    ):
        own, note = list(group), None
        # A statistic counts only the units that have rows.
        if not look.stated.metrics[name].statistic:
            kept = own[0].control_units + sum(effect.arm_units for effect in own)
            note = left_out_note(population.units, name, kept)
        effects += [with_notes(effect, note) for effect in own]
    return effects


def _quick(method: str, population: Population, look: InterimAnalysis) -> list[Effect]:
    """The effects without resampling, which would take as long again at every point of a path."""
    rows = {
        name: values
        for name, values in population.units.row_values.items()
        if look.stated.metrics[name].quantile
    }
    population = replace(population, units=replace(population.units, row_values=rows))
    return estimate(population, look, method if method in METHODS else "adjusted")


def _measured(
    population: Population, spec: ExperimentSpec, method: str, with_summaries: bool = False
) -> _Phase:
    units, arms, summaries = population.units, arms_of(population), {}
    if with_summaries or method in METHODS:
        summaries = summarize(units, list(population.shares), population.covariates)
    effects = []
    for name in spec.metrics:
        if name in units.outcomes and method in METHODS:
            effects += effects_on(name, spec, summaries[name], list(population.shares), method)
        elif name in units.outcomes or name in units.row_values:
            effects += resampled.effects_on(name, spec, population, arms, method)
    return _Phase(population, summaries, effects)


def _checks(spec: ExperimentSpec, phase: _Phase) -> list[Check | None]:
    units, arms = phase.population.units, arms_of(phase.population)
    # A quantile has no summary, so its covariates are summarised beside a constant.
    names = {
        name: units.covariates.usable_for(spec.metrics[name], spec) for name in units.row_values
    }
    names = {name: own for name, own in names.items() if own}
    constant = replace(units, outcomes=dict.fromkeys(names, Outcome(number(1))))
    summaries = [
        *phase.summaries.values(),
        *summarize(constant, [a.arm for a in arms], names).values(),
    ]
    return [
        sample_ratio(arms, split_is_stated=spec.split is not None),
        checks.covariate_balance([summary.everyone for summary in summaries]),
        *checks.left_out(spec, units),
    ]


def _planned_arms(population: Population, phases: list[_Phase]) -> tuple[Arm, ...]:
    """Each arm's planned share is that of its phases, weighted by their units."""

    def share(arm: str) -> float:
        parts = [phase.population for phase in phases]
        return sum(size_of(part) / size_of(population) * part.shares[arm] for part in parts)

    return tuple(replace(arm, planned_share=share(arm.arm)) for arm in arms_of(population))
