"""Every policy's predicted values, its payback, and whether it is viable."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armwise.common.effects import DEFAULT, blank_effect, compared
from armwise.common.factors import levels_of
from armwise.common.look import Look
from armwise.factorial.harms import shares_a_harm, with_finding
from armwise.factorial.payback import PaybackFits
from armwise.factorial.terms import Terms
from armwise.results.factorial import FactorEffect, Prediction, RankedPolicy, policy_name
from armwise.results.findings import CLEARED, finding_of
from armwise.results.records import Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.comparison import Comparison
from armwise.stats.moments import Floats, Indices
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import Fit

MOST_LISTED, _HARMLESS = 4_096, 96


@dataclass(frozen=True)
class Candidate:
    run: Indices
    change: Floats  # its terms less the reference's
    effects: Mapping[str, Effect]  # against the reference, before `Look.seen`
    record: RankedPolicy


@dataclass(frozen=True)
class Evidence:
    """What policies are ranked and valued on."""

    terms: Terms
    fits: Mapping[str, Fit]
    factor_effects: Sequence[FactorEffect]
    paybacks: PaybackFits | None


def ranking_metric(spec: ExperimentSpec) -> str:
    """The first primary metric, or else the first of all."""
    return min(spec.metrics, key=lambda name: spec.metrics[name].role != "primary")


def ranked(evidence: Evidence, look: Look) -> list[Candidate]:
    terms, fits, paybacks = evidence.terms, evidence.fits, evidence.paybacks
    spec, leader = look.stated, ranking_metric(look.stated)
    if leader not in fits:
        return []
    sign = spec.metrics[leader].direction
    guarded = {
        name: [effect for effect in evidence.factor_effects if effect.metric == name]
        for name, metric in spec.metrics.items()
        if name != leader and metric.role != "secondary"
    }
    runs = _listed(terms, sign * fits[leader].coefficients, guarded.values())
    rows = terms.of_runs(runs)
    changes, launched = rows - terms.reference, {arm.run: arm.name for arm in terms.arms[::-1]}
    names = [policy_name(levels_of(spec, run)) for run in runs]
    found = {
        name: _predicted(name, fits.get(name), terms, rows, names, look) for name in spec.metrics
    }
    paid = paybacks.of(changes, look) if paybacks else [None] * len(runs)
    limit = spec.payback.limit if spec.payback else None
    shared = {
        name: shares_a_harm(terms, fits.get(name), own, rows, look) for name, own in guarded.items()
    }
    candidates = []
    for index, (run, change, payback) in enumerate(zip(runs, changes, paid, strict=True)):
        predictions = {name: own[index][1] for name, own in found.items()}
        harms = tuple(
            name
            for name, is_shared in shared.items()
            if predictions[name].finding == "worse"
            or (is_shared[index] and predictions[name].finding not in CLEARED)
        )
        days = None if payback is None else payback.days
        pays = not limit or not change.any() or (days is not None and days <= limit)
        record = RankedPolicy(
            rank=index + 1,
            levels=levels_of(spec, run),
            arm=launched.get(tuple(run.tolist())),
            is_reference=not change.any(),
            predictions=tuple(predictions.values()),
            harms=harms,
            payback=payback,
            viable=pays and not harms,
        )
        effects = {name: own[index][0] for name, own in found.items()}
        candidates.append(Candidate(run, change, effects, record))
    return candidates


def _predicted(
    name: str, fit: Fit | None, terms: Terms, rows: Floats, labels: Sequence[str], look: Look
) -> list[tuple[Effect, Prediction]]:
    blanks = [blank_effect(name, look.stated.metrics[name], label, DEFAULT) for label in labels]
    if fit is None:
        return [(effect, Prediction(metric=name)) for effect in blanks]
    alpha, found = look.spec.analysis.alpha, []
    values = contrasts(fit, rows, 0 * terms.reference)
    changes = contrasts(fit, rows - terms.reference, terms.reference)
    for effect, value, change in zip(blanks, values, changes, strict=True):
        prediction = Prediction(metric=name)
        if value:
            low, high = value.interval(alpha)
            prediction = replace(prediction, value=value.estimate, value_low=low, value_high=high)
        if change:
            effect = compared(effect, Comparison(change), alpha)
            alone = replace(effect, p_adjusted=look.p_value(change.p_value))
            prediction = replace(
                prediction,
                estimate=effect.estimate,
                std_error=effect.std_error,
                ci_low=effect.ci_low,
                ci_high=effect.ci_high,
                finding=finding_of(alone, look.stated.analysis.alpha),
            )
        found.append((effect, prediction))
    return found


def _listed(terms: Terms, gains: Floats, guarded: Iterable[Sequence[FactorEffect]]) -> Indices:
    """The best policies; and if those are not all, the best without a harmful level among them."""
    size = len(terms.settings)
    if terms.space.count <= MOST_LISTED:
        return terms.space.best(gains[:size], MOST_LISTED)
    harmful = sum((with_finding(terms, effects, "worse") for effects in guarded), 0 * gains)
    harmless = terms.space.best((gains - 3 * np.abs(gains[1:]).sum() * harmful)[:size], _HARMLESS)
    best = terms.space.best(gains[:size], MOST_LISTED - _HARMLESS)
    runs = np.unique(np.vstack([best, harmless]), axis=0)
    return np.asarray(runs[np.argsort(-terms.of_runs(runs) @ gains, kind="stable")])
