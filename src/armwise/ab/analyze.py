"""An A/B test, from its table to its verdict."""

from armwise.ab.effects import CONTROL, METHODS, effects_on
from armwise.common import unit_checks as checks
from armwise.common.checks import sample_ratio
from armwise.common.corrections import corrected
from armwise.common.inputs import Inputs
from armwise.common.requirements import require_choice
from armwise.common.units import open_experiment
from armwise.data.summaries import summarize
from armwise.results.records import Analysis, Arm
from armwise.results.verdict import decide


def analyze(inputs: Inputs, method: str) -> Analysis:
    spec = inputs.spec
    require_choice(method, METHODS, "an A/B method")
    with open_experiment(inputs) as population:
        rows, units, shares = population.rows, population.units, population.shares
        summaries = summarize(units, list(shares), population.covariates)

    arms = tuple(
        Arm(arm=label, units=units.per_arm.get(label, 0), planned_share=share)
        for label, share in shares.items()
    )
    alpha, analysed = spec.analysis.alpha, sum(units.per_arm.values())
    effects = corrected(
        [
            effect
            for name, metric in spec.metrics.items()
            for effect in effects_on(name, metric, summaries[name], arms, method, alpha)
        ],
        alpha,
    )
    possible_checks = (
        sample_ratio(arms, split_is_stated=spec.split is not None),
        checks.multiple_arms(units.crossing, analysed, has_unit=spec.data.unit is not None),
        checks.covariate_balance([summary.everyone for summary in summaries.values()]),
        checks.missing_outcomes(arms, {name: item.cells for name, item in summaries.items()}),
    )
    health = tuple(check for check in (*possible_checks, *population.checks) if check)
    verdict = decide(effects, health, alpha)
    notes = list(population.notes)
    if spec.covariates and method in ("welch", "linearized"):
        notes = [f"The method {method} does not adjust for covariates or strata."]
    return Analysis(
        name=spec.name,
        design=spec.design,
        method=method,
        alpha=alpha,
        verdict=verdict.words,
        decision=verdict.decision,
        decisions=verdict.by_arm,
        rows=rows.count,
        units=analysed,
        control=arms[CONTROL].arm,
        arms=arms,
        effects=effects,
        checks=health,
        notes=tuple(notes),
    )
