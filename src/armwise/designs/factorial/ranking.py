"""Every policy's predicted values, its payback, and whether it is viable."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from armwise.designs.factorial.arms import levels_of
from armwise.designs.factorial.result import Prediction, RankedPolicy, policy_name
from armwise.designs.factorial.terms import Terms
from armwise.designs.units.population import Population, require_unit_totals
from armwise.reduce.summaries import summarize
from armwise.reduce.units import Outcome
from armwise.results.analysis import Effect
from armwise.results.payback import Payback
from armwise.results.verdict import CLEARED, finding_of
from armwise.spec.experiment import ExperimentSpec
from armwise.sql.expressions import all_of
from armwise.stats.comparison import ConstantError
from armwise.stats.contrasts import (
    Contrast,
    contrasts,
    periods,
    skewed_scores,
)
from armwise.stats.inference import NotEstimableError, RatioOfEstimates
from armwise.stats.moments import Floats, Indices, Mask
from armwise.stats.term_regression import Fit, confounded, fit
from armwise.workflows.effects import DEFAULT, Estimate
from armwise.workflows.interim import InterimAnalysis

MOST_LISTED, _HARMLESS = 4_096, 96


def with_finding(terms: Terms, effects: Sequence[Effect], *findings: str) -> Mask:
    """Which of the terms have one of these findings, among one metric's effects."""
    found = {effect.arm for effect in effects if effect.finding in findings}
    chosen = [bool(setting) and terms.label(setting) in found for setting in terms.settings]
    return np.pad(chosen, (0, len(terms.baseline) - len(chosen)))


def shares_a_harm(
    terms: Terms,
    fit: Fit | None,
    effects: Sequence[Effect],
    rows: Floats,
    interim: InterimAnalysis,
) -> Mask:
    """Whether each policy holds a harmful level, or is one of a kind that harms on average.

    A policy's kind is all that agree with it in the factors that clearly matter to the metric.
    """
    holds = (rows - terms.baseline)[:, with_finding(terms, effects, "worse")].any(axis=1)
    if fit is None or not terms.is_control.any():
        return np.asarray(holds)
    # A level that differs only by chance must not excuse the policies on its good side.
    alpha = interim.alpha
    sure = [effect for effect in effects if (effect.p_value or 0.0) * len(effects) < alpha]
    clear = with_finding(terms, sure, "worse", "better")
    matter = {
        factor
        for s, is_clear in zip(terms.settings, clear, strict=False)
        if is_clear
        for factor, _ in s
    }
    own = [any(factor in matter for factor, _ in setting) for setting in terms.settings]
    kinds, kind = np.unique(
        np.where([*own, True], rows, terms.average), axis=0, return_inverse=True
    )
    first = effects[0]
    harmful = [
        change is not None
        and first.direction * change.estimate < -(first.margin or 0.0)
        and interim.p_value(change.p_value) < alpha
        for change in contrasts(fit, kinds - terms.reference, terms.reference)
    ]
    return np.asarray(holds | np.array(harmful)[kind.ravel()])


@dataclass(frozen=True)
class PaybackFits:
    """Regressions of cost, margin and their sum, whose variance gives their covariance."""

    cost: Fit | None  # None where it is the same for every unit
    margin: Fit | None
    both: Fit | None
    days: float

    def of(
        self, changes: Floats, interim: InterimAnalysis, luck: float = 0.0, stretch: float = 1.0
    ) -> list[Payback | None]:
        """Each change's payback.

        For a winner, the margin loses `luck` standard errors, and the interval is stretched.
        """
        fits, zeros = (self.cost, self.margin, self.both), np.zeros(len(changes))
        cost, margin, _ = (changes @ one.coefficients if one else zeros for one in fits)
        costs, margins, both = (one.spread(changes).variance if one else zeros for one in fits)
        df = self.margin.spread(changes).df if self.margin else zeros + np.inf
        alpha = interim.level
        pairs = zip(_each(self.cost, changes), _each(self.margin, changes), strict=True)
        skewed = np.transpose([skewed_scores(*pair, alpha) for pair in pairs])
        scores = stretch * np.maximum(skewed, -stdtrit(df, alpha / 2))
        figures = np.array([cost, margin, costs, (both - costs - margins) / 2, margins, *scores])
        found = (periods(RatioOfEstimates(*own[:5]), own[5:], luck) for own in figures.T.tolist())
        return [
            Payback.of(counts, self.days) if change.any() else None
            for counts, change in zip(found, changes, strict=True)
        ]


def _each(model: Fit | None, changes: Floats) -> list[Contrast | None]:
    return contrasts(model, changes, 0 * changes[0]) if model else [None] * len(changes)


def payback_fits(population: Population, terms: Terms) -> PaybackFits | None:
    spec, units = terms.spec, population.units
    if spec.payback is None:
        return None
    names = spec.payback.cost, spec.payback.margin
    cost, margin = (units.outcomes[name] for name in names)
    require_unit_totals(units, names)
    totals = cost.numerator, margin.numerator, cost.numerator + margin.numerator
    present = all_of([cost.presence_key, margin.presence_key])
    outcomes = {str(index): Outcome(total, present=present) for index, total in enumerate(totals)}
    covariates = [
        name
        for name in dict.fromkeys(name for own in names for name in population.covariates[own])
        if name not in units.covariates.follow_rows
    ]
    summaries = summarize(
        replace(units, outcomes=outcomes),
        list(population.shares),
        dict.fromkeys(outcomes, covariates),
    )
    fits: list[Fit | None] = []
    for plain in summaries.values():
        summary = plain.with_blocks(spec.data.strata)
        try:
            fits.append(fit(summary.cells, terms.fitted, summary.skew_from, may_be_exact=True))
        except ConstantError:
            fits.append(None)
        except NotEstimableError:
            return None
        if len(confounded(summary.cells, terms.fitted)) > 1:
            return None
    cost_fit, margin_fit, both = fits
    days = spec.payback.days_of(spec.metrics[spec.payback.margin])
    return PaybackFits(cost_fit, margin_fit, both, days)


@dataclass(frozen=True)
class Candidate:
    run: Indices
    change: Floats  # its terms less the reference's
    effects: Mapping[str, Effect]  # against the reference, with fixed-horizon p-values
    record: RankedPolicy


@dataclass(frozen=True)
class Evidence:
    """What policies are ranked and valued on."""

    terms: Terms
    fits: Mapping[str, Fit]
    factor_effects: Sequence[Effect]
    paybacks: PaybackFits | None


def ranking_metric(spec: ExperimentSpec) -> str:
    """The first primary metric, or else the first of all."""
    return min(spec.metrics, key=lambda name: spec.metrics[name].role != "primary")


def ranked(evidence: Evidence, interim: InterimAnalysis) -> list[Candidate]:
    """The policies, best first by the ranking metric."""
    terms, fits, paybacks = evidence.terms, evidence.fits, evidence.paybacks
    spec, leader = terms.spec, ranking_metric(terms.spec)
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
    changes, launched = rows - terms.reference, terms.launched
    names = [policy_name(levels_of(spec, run)) for run in runs]
    found = {
        name: _predicted(name, fits.get(name), terms, rows, names, interim) for name in spec.metrics
    }
    paid = paybacks.of(changes, interim) if paybacks else [None] * len(runs)
    limit = spec.payback.limit if spec.payback else None
    shared = {
        name: shares_a_harm(terms, fits.get(name), own, rows, interim)
        for name, own in guarded.items()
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
    name: str,
    fit: Fit | None,
    terms: Terms,
    rows: Floats,
    labels: Sequence[str],
    interim: InterimAnalysis,
) -> list[tuple[Effect, Prediction]]:
    metric, alpha, found = terms.spec.metrics[name], interim.level, []
    if fit is None:
        blanks = (Estimate(arm=label).effect(name, metric, DEFAULT, alpha) for label in labels)
        return [(effect, Prediction(metric=name)) for effect in blanks]
    values = contrasts(fit, rows, 0 * terms.reference)
    changes = contrasts(fit, rows - terms.reference, terms.reference)
    for label, value, change in zip(labels, values, changes, strict=True):
        effect = Estimate(arm=label, inference=change).effect(name, metric, DEFAULT, alpha)
        prediction = Prediction(metric=name)
        if value:
            low, high = value.interval(alpha)
            prediction = replace(prediction, value=value.estimate, value_low=low, value_high=high)
        if change:
            alone = replace(effect, p_adjusted=interim.p_value(change.p_value))
            prediction = replace(
                prediction,
                estimate=effect.estimate,
                std_error=effect.std_error,
                ci_low=effect.ci_low,
                ci_high=effect.ci_high,
                finding=finding_of(alone, interim.alpha),
            )
        found.append((effect, prediction))
    return found


def _listed(terms: Terms, gains: Floats, guarded: Iterable[Sequence[Effect]]) -> Indices:
    """The best policies; and if those are not all, the best without a harmful level among them."""
    size = len(terms.settings)
    if terms.space.count <= MOST_LISTED:
        return terms.space.best(gains[:size], MOST_LISTED)
    harmful = sum((with_finding(terms, effects, "worse") for effects in guarded), 0 * gains)
    harmless = terms.space.best((gains - 3 * np.abs(gains[1:]).sum() * harmful)[:size], _HARMLESS)
    best = terms.space.best(gains[:size], MOST_LISTED - _HARMLESS)
    runs = np.unique(np.vstack([best, harmless]), axis=0)
    return np.asarray(runs[np.argsort(-terms.of_runs(runs) @ gains, kind="stable")])
