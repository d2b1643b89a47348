"""An A/B test, from its table to its verdict."""

from pathlib import Path

from armwise.ab import checks
from armwise.ab.effects import CONTROL, METHODS, effects_on
from armwise.common.arms import planned_shares
from armwise.common.checks import sample_ratio
from armwise.common.corrections import corrected
from armwise.common.requirements import require_choice, require_metrics, required
from armwise.data.rows import read_rows, wanted_columns
from armwise.data.sources import open_source
from armwise.data.summaries import summarize
from armwise.data.units import read_units
from armwise.results.records import Analysis, Arm
from armwise.results.verdict import decide
from armwise.spec.experiment import ExperimentSpec


def analyze(spec: ExperimentSpec, source: object, folder: Path, method: str) -> Analysis:
    require_choice(method, METHODS, "an A/B method")
    source, arm_column = required(source, "data.source"), required(spec.data.arm, "data.arm")
    require_metrics(spec)
    with open_source(
        source, wanted_columns(spec, arm_column), spec.data.timezone, folder
    ) as opened:
        rows = read_rows(opened, spec, arm_column)
        shares = planned_shares(spec, rows.per_arm, arm_column)
        units = read_units(rows, spec)
        covariates = {
            name: units.covariates.usable_for(metric, spec) for name, metric in spec.metrics.items()
        }
        summaries = summarize(units, list(shares), covariates)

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
    health = tuple(check for check in possible_checks if check)
    verdict = decide(effects, health, alpha)
    notes = units.covariates.notes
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
