"""A factorial experiment, from its table to the policy to ship."""

from collections.abc import Sequence

import numpy as np

from armwise.common import unit_checks
from armwise.common.checks import sample_ratio
from armwise.common.closer_look import look_closer
from armwise.common.effects import DEFAULT
from armwise.common.factors import levels_of
from armwise.common.inputs import Inputs
from armwise.common.launched import Launched
from armwise.common.look import Look
from armwise.common.paths import with_paths
from armwise.common.requirements import require_choice
from armwise.common.subsets import arms_of, look_at, size_of
from armwise.common.units import Population, open_experiment
from armwise.factorial.effects import fit_all
from armwise.factorial.features import by_features
from armwise.factorial.payback import payback_fits
from armwise.factorial.policies import Evidence, ranked, ranking_metric
from armwise.factorial.terms import Terms
from armwise.factorial.validation import held_out_check, validate
from armwise.factorial.verdict import verdict_on
from armwise.factorial.winner import winner_of
from armwise.results.factorial import FactorialAnalysis, LaunchedArm
from armwise.results.records import Arm, Check, Effect
from armwise.spec.experiment import ExperimentSpec

_STATE_SHARES = "state an unequal plan in the share column of factorial.table"


def analyze(inputs: Inputs, method: str) -> FactorialAnalysis:
    spec = inputs.spec
    require_choice(method, [DEFAULT], "a method for factorial experiments")
    with open_experiment(inputs) as population:
        assert population.launched
        terms, arms = Terms(spec, population.launched.arms), arms_of(population)
        terms.require_separable(np.array([arm.units > 0 for arm in arms]))
        look = look_at(spec, population)

        def estimate(some: Population, then: Look) -> Sequence[Effect]:
            return fit_all(some, then, terms).effects

        fitted = fit_all(population, look, terms)
        fits, summaries, effects = fitted.fits, fitted.summaries, look.judged(fitted.effects)
        tests = validate(terms, summaries, fits, look)
        validation = [test.validation for test in tests]
        featured = by_features(inputs, population, terms, list(fits), validation, look)
        closer = look_closer(population, look, effects, estimate, estimate, summaries=summaries)
        evidence = Evidence(terms, fits, effects, payback_fits(population, terms))
        left_out = unit_checks.left_out(spec, population.units)

    possible_checks = (
        _sample_ratio(spec, arms, population.launched),
        unit_checks.covariate_balance([summary.everyone for summary in summaries.values()]),
        *left_out,
        *closer.checks,
        held_out_check(tests, terms, look),
        *featured.checks,
    )
    health = tuple(check for check in possible_checks if check)
    candidates = ranked(evidence, look)
    winner = winner_of(candidates, evidence, look)
    verdict = verdict_on(winner, candidates, health, terms, look)
    return FactorialAnalysis(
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
