"""What each choice saves: covariates, strata, a cap, and a factorial's fraction."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from armwise.designs.factorial.arms import model_of
from armwise.designs.units.alternatives import USUAL_CAP
from armwise.designs.units.history import Evidence
from armwise.results.plan import FractionSaving, Lever
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.power import Contrast, noise_of
from armwise.text import joined
from armwise.workflows.plan.comparisons import ArmLayout
from armwise.workflows.plan.power import PowerProblem, corrected_alpha, level_of
from armwise.workflows.plan.sizing import Solution, held_at

_LEAST_SUGGESTED = 0.05


def levers_of(
    spec: ExperimentSpec, evidence: Evidence, questions: Sequence[PowerProblem], solution: Solution
) -> list[Lever]:
    """For the primary metrics and the one that decides, each in its hardest comparison."""
    levers = []
    for name in evidence.observed:
        own = [
            held_at(question, solution)
            for question in questions
            if question.name == name and not question.is_aside
        ]
        if any(own) and (spec.metrics[name].role == "primary" or name == solution.lead.name):
            question = max(filter(None, own), key=lambda q: q.units(solution.extent.days) or 0)
            levers += [
                lever_of(lever, detail, in_use, question, other, solution)
                for lever, detail, in_use, other in _choices(spec, evidence, question)
            ]
    return [
        lever
        for lever in levers
        if lever and (lever.in_use or lever.share_saved >= _LEAST_SUGGESTED)
    ]


def _choices(
    spec: ExperimentSpec, evidence: Evidence, question: PowerProblem
) -> Iterator[tuple[str, str, bool, PowerProblem]]:
    """Each lever, whether it is in use, and the question with that one choice reversed."""
    name, sample = question.name, evidence.observed[question.name].sample
    strata, present = sample.covariates & set(spec.data.strata), noise_of(sample).variance
    for lever, names in (("covariates", sample.covariates - strata), ("strata", strata)):
        if names:
            without = noise_of(sample.adjusted_for(sample.covariates - names))
            other = question.with_variance(
                without.variance / present, without.slopes, without.skewness
            )
            yield lever, joined(sorted(names)), True, other
    for best in evidence.alternatives.candidates.get(name, ())[:1]:
        yield "covariates", best.column, False, question.with_variance(1 - best.variance_removed)
    if factor := evidence.alternatives.other_cap.get(name):
        cap = question.metric.cap
        other = question.with_variance(factor, skewness=evidence.alternatives.other_skewness[name])
        yield "cap", f"{cap or USUAL_CAP:g}", cap is not None, other


def lever_of(
    lever: str,
    detail: str,
    in_use: bool,
    question: PowerProblem,
    other: PowerProblem,
    solution: Solution,
) -> Lever | None:
    pair = (question, other) if in_use else (other, question)
    fewer, more = (one.units(solution.extent.days) for one in pair)
    if not (fewer and more):
        return None
    sooner, later = (one.exact_days() if one.traffic else None for one in pair)
    return Lever(
        metric=question.name,
        lever=lever,
        detail=detail,
        in_use=in_use,
        units_saved=more - fewer,
        share_saved=1 - fewer / more,
        days_saved=later - sooner if sooner and later else None,
    )


def fraction_of(
    spec: ExperimentSpec, layout: ArmLayout, solution: Solution
) -> tuple[FractionSaving, Lever | None]:
    """Beside an A/B test of every policy against the baseline, for the effect that decides."""
    model, question = model_of(spec), held_at(solution.lead, solution)
    policies = layout.policies
    fraction = FractionSaving(
        arms=len(layout.shares),
        policies=policies,
        levels_ratio=sum(model.levels) / math.prod(model.levels),
    )
    if question is None:
        return fraction, None
    cost = policies / (1 - layout.control_share)
    alpha = corrected_alpha(spec, question.metric, policies - 1)
    comparison = replace(question.comparison, contrast=Contrast(cost, cost))
    every = replace(question, comparison=comparison, level=level_of(spec, alpha))
    detail = f"{len(layout.shares)} arms for {policies:,} policies"
    if not (lever := lever_of("fraction", detail, True, question, every, solution)):
        return fraction, None
    return replace(
        fraction,
        every_policy_units=every.units(solution.extent.days),
        every_policy_days=every.weeks() if every.traffic else None,
        size_ratio=1 - lever.share_saved,
    ), lever
