"""A factorial experiment, from its table to the policy to ship."""

from collections.abc import Sequence

import numpy as np

from armwise.designs.factorial.arms import levels_of
from armwise.designs.factorial.effects import fit_all
from armwise.designs.factorial.match_arms import Launched
from armwise.designs.factorial.ranking import Evidence, payback_fits, ranked, ranking_metric
from armwise.designs.factorial.result import FactorialResult, LaunchedArm
from armwise.designs.factorial.terms import Terms
from armwise.designs.factorial.validation import by_features, held_out_check, validate
from armwise.designs.factorial.winner import verdict_on, winner_of
from armwise.designs.units import checks
from armwise.designs.units.diagnostics import diagnose
from armwise.designs.units.population import Population, arms_of, look_at, open_experiment, size_of
from armwise.results.analysis import Arm, Check, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_choice
from armwise.workflows.checks import sample_ratio
from armwise.workflows.cumulative_effects import with_paths
from armwise.workflows.effects import DEFAULT
from armwise.workflows.interim import InterimAnalysis

_STATE_SHARES = "state an unequal plan in the share column of factorial.table"


def analyze(inputs: Inputs, method: str) -> FactorialResult:
    spec = inputs.spec
    require_choice(method, [DEFAULT], "a method for factorial experiments")
    with open_experiment(inputs) as population:
        assert population.launched
        terms, arms = Terms(spec, population.launched.arms), arms_of(population)
        terms.require_separable(np.array([arm.units > 0 for arm in arms]))
        look = look_at(spec, population)

        def estimate(some: Population, then: InterimAnalysis) -> Sequence[Effect]:
            return fit_all(some, then, terms).effects

        fitted = fit_all(population, look, terms)
        fits, summaries, effects = fitted.fits, fitted.summaries, look.judged(fitted.effects)
        tests = validate(terms, summaries, fits, look)
        validation = [test.validation for test in tests]
        featured = by_features(inputs, population, terms, list(fits), validation, look)
        closer = diagnose(population, look, effects, estimate, estimate, summaries=summaries)
        evidence = Evidence(terms, fits, effects, payback_fits(population, terms))
        left_out = checks.left_out(spec, population.units)

    possible_checks = (
        _sample_ratio(spec, arms, population.launched),
        checks.covariate_balance([summary.everyone for summary in summaries.values()]),
        *left_out,
        *closer.checks,
        held_out_check(tests, terms, look),
        *featured.checks,
    )
    health = tuple(check for check in possible_checks if check)
    candidates = ranked(evidence, look)
    winner = winner_of(candidates, evidence, look)
    verdict = verdict_on(winner, candidates, health, terms, look)
    return FactorialResult(
        **look.heading(method, verdict),
        rows=population.rows.count,
        units=size_of(population),
        control=terms.reference_name,
        arms=tuple(
            LaunchedArm(
                **vars(arm), levels=levels_of(spec, own.run) if own.run else None, held_out=held
            )
            for arm, own, held in zip(arms, terms.arms, terms.held_out.tolist(), strict=True)
        ),
        effects=with_paths(effects, closer.stages),
        paths_by_exposure=True,
        segments=closer.segments,
        segment_tests=closer.segment_tests,
        checks=health,
        notes=(
            *population.notes,
            *_notes(terms, bool(tests or not fits)),
            *featured.notes,
            *look.notes,
        ),
        ranked_by=ranking_metric(spec),
        policy_count=terms.space.count,
        policies=tuple(candidate.record for candidate in candidates),
        winner=winner,
        validation=featured.validation,
    )


def _sample_ratio(spec: ExperimentSpec, arms: Sequence[Arm], launched: Launched) -> Check | None:
    """A control whose share the experiment does not state cannot be tested."""
    planned = [arm for arm in arms if arm.arm not in launched.unplanned]
    is_stated = bool(spec.factorial.table)
    return sample_ratio(planned, is_stated, _STATE_SHARES) if len(planned) > 1 else None


def _notes(terms: Terms, is_tested: bool) -> list[str]:
    settings, notes = terms.spec.factorial, []
    if settings.interactions:
        notes.append(
            "Where factors interact, a level's own effect is that with the others at their first "
            "level, and an interaction is what the levels add together beyond their own effects."
        )
    if settings.held_out and not settings.table:
        notes.append("Only factorial.table can say which arm was held out, so all are in the fit.")
    if not is_tested and np.count_nonzero(~terms.is_control) < terms.space.count:
        notes.append(
            "No arm is spare, so nothing tests that the factors' effects add up. "
            "If they interact, effects and predictions are off."
        )
    return notes
