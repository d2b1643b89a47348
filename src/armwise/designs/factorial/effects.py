"""Each level's effect on each metric."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from armwise.designs.factorial.fractions.model import holds
from armwise.designs.factorial.result import FactorEffect
from armwise.designs.factorial.stats.contrasts import contrasts
from armwise.designs.factorial.stats.regression import (
    CONFOUNDED,
    Fit,
    confounded,
    fit,
    is_confounded,
)
from armwise.designs.factorial.terms import Terms
from armwise.designs.units.population import Population
from armwise.reduce.summaries import Summary, summarize
from armwise.stats.comparison import Comparison
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Mask
from armwise.workflows.effects import (
    DEFAULT,
    blank_effect,
    compared,
    declined,
    left_out_note,
    with_notes,
)
from armwise.workflows.interim import InterimAnalysis

ANY_POLICY = "any policy"
_NO_NOISE = "There is no estimate: the model fits these arms exactly, so their noise is unknown."


@dataclass(frozen=True)
class Fitted:
    summaries: Mapping[str, Summary]
    fits: Mapping[str, Fit]  # of the metrics that have an estimate of every policy
    effects: list[FactorEffect]


@dataclass(frozen=True)
class _Question:
    arm: str
    factor: str | None
    level: str | None
    change: Floats
    against: Floats  # the terms of the value that a lift refers to
    sides: tuple[Mask, Mask]  # the arms on the control's side, and on the other


def fit_all(population: Population, look: InterimAnalysis, terms: Terms) -> Fitted:
    summaries = summarize(population.units, list(population.shares), population.covariates)
    strata = look.stated.data.strata
    summaries = {name: summary.with_blocks(strata) for name, summary in summaries.items()}
    fits, effects, questions = {}, [], _questions(terms)
    for name, summary in summaries.items():
        blanks = [_blank(name, look, terms, summary, question) for question in questions]
        left_out = left_out_note(population.units, name, int(summary.cells.moments.count.sum()))
        try:
            model = fit(summary.cells, terms.fitted, summary.skew_from)
        except NotEstimableError as error:
            effects += [with_notes(declined(effect, error), left_out) for effect in blanks]
            continue
        lost = confounded(summary.cells, terms.fitted)
        if len(lost) <= 1:
            fits[name] = model
        saved = _variance_removed(summary, model, terms, questions)
        for effect, question, share in zip(blanks, questions, saved, strict=True):
            if is_confounded(question.change, lost):
                effects.append(with_notes(effect, CONFOUNDED, left_out))
                continue
            (found,) = contrasts(model, question.change[None], question.against)
            if found:
                comparison = Comparison(found, share, model.dropped)
                effect = compared(effect, comparison, look.spec.analysis.alpha)
            effects.append(with_notes(effect, None if found else _NO_NOISE, left_out))
    return Fitted(summaries, fits, effects)


def _questions(terms: Terms) -> list[_Question]:
    treated = ~terms.is_control & ~terms.held_out
    runs = np.array([arm.run or terms.space.baseline for arm in terms.arms])
    questions = [
        _Question(
            terms.label(setting),
            *terms.names(setting),
            change,
            terms.baseline,
            (
                treated & holds(tuple((factor, 0) for factor, _ in setting), runs),
                treated & holds(setting, runs),
            ),
        )
        for setting, change in zip(terms.settings, np.eye(len(terms.baseline)), strict=False)
        if setting
    ]
    if terms.is_control.any():
        change = terms.average - terms.reference
        sides = terms.is_control, treated
        questions.insert(0, _Question(ANY_POLICY, None, None, change, terms.reference, sides))
    return questions


def _blank(
    name: str, look: InterimAnalysis, terms: Terms, summary: Summary, asked: _Question
) -> FactorEffect:
    cells, spec = summary.cells, look.stated
    control, treated = (int(cells.moments.count[side[cells.arm]].sum()) for side in asked.sides)
    effect = blank_effect(name, spec.metrics[name], asked.arm, DEFAULT, (treated, control))
    return FactorEffect(**vars(effect), factor=asked.factor, level=asked.level)


def _variance_removed(
    summary: Summary, adjusted: Fit, terms: Terms, questions: list[_Question]
) -> list[float | None]:
    if not adjusted.is_adjusted:
        return [None] * len(questions)
    changes = np.array([question.change for question in questions])
    plain = fit(summary.cells.without_covariates(), terms.fitted)
    pairs = zip(adjusted.spread(changes).variance, plain.spread(changes).variance, strict=True)
    return [float(1 - after / before) if before else None for after, before in pairs]
