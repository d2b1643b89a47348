"""The policy to ship, valued with the luck of having been chosen taken out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armwise.common.look import Look
from armwise.factorial.policies import Candidate, Evidence, ranked, ranking_metric
from armwise.factorial.terms import Terms
from armwise.factorial.verdict import decision_on, open_questions
from armwise.results.factorial import Winner
from armwise.results.records import Effect
from armwise.stats.policies.contrasts import Contrast, contrasts
from armwise.stats.policies.fit import Fit
from armwise.stats.policies.winner import Luck, luck_of


def winner_of(candidates: Sequence[Candidate], evidence: Evidence, look: Look) -> Winner | None:
    """The best viable policy but the reference; or if none is viable, the best.

    While its margins or its payback are open, it yields to one that can ship.
    """
    others = [candidate for candidate in candidates if not candidate.record.is_reference]
    if not others:
        return None
    best, *rest = [candidate for candidate in others if candidate.record.viable] or others[:1]
    winner = _valued(best, candidates, evidence, look)
    if not rest or not open_questions(winner.effects, winner.payback, look.stated):
        return winner
    # Among many policies some clear a margin by chance, so they share one alpha.
    strictly = ranked(evidence, look.shared_by(len(others)))
    for candidate in rest:
        record = strictly[candidate.record.rank - 1].record
        if not open_questions(record.predictions, record.payback, look.stated):
            other = _valued(candidate, candidates, evidence, look)
            return other if decision_on(other, candidate.record, look)[0] == "ship" else winner
    return winner


def _valued(
    best: Candidate, candidates: Sequence[Candidate], evidence: Evidence, look: Look
) -> Winner:
    terms, paybacks, leader = evidence.terms, evidence.paybacks, ranking_metric(look.stated)
    fit, sign, spec = evidence.fits[leader], best.effects[leader].direction, look.spec
    luck = luck_of(
        terms.space,
        best.run,
        best.change,
        sign * fit.coefficients,
        fit.covariance,
        spec.analysis.alpha,
        spec.seed,
    )
    effects, payback, alpha = dict(best.effects), None, spec.analysis.alpha
    (change,) = contrasts(fit, best.change[None], terms.reference)
    if change:
        effects[leader] = _without_luck(effects[leader], change, luck, alpha)
    if change and paybacks:
        (payback,) = paybacks.of(
            best.change[None], look, luck.bias / change.std_error, luck.stretch(alpha)
        )
    for effect in evidence.factor_effects:
        if effect.finding == "constant":
            effects[effect.metric] = replace(effects[effect.metric], finding="constant")
    units = {effect.metric: effect for effect in evidence.factor_effects[::-1]}
    return Winner(
        rank=best.record.rank,
        levels=best.record.levels,
        arm=best.record.arm,
        effects=look.judged([_with_units(e, units[e.metric]) for e in effects.values()]),
        payback=payback,
        close_calls=_close_calls(best, candidates, terms, fit, look),
    )


def _without_luck(effect: Effect, change: Contrast, luck: Luck, alpha: float) -> Effect:
    """Chance favoured the winner, so the interval reaches further on the side of less gain."""
    sign, base = effect.direction, abs(change.control.value)
    side, lift_side = ("ci_low", "lift_low") if sign > 0 else ("ci_high", "lift_high")
    reach = luck.reach(change, sign, alpha)
    estimate = change.estimate - sign * min(luck.bias, 0.9 * reach)
    changes: dict[str, Any] = {side: change.estimate - sign * reach}
    if base:
        changes |= {"lift": estimate / base, lift_side: change.lift_bound(-sign, reach)}
    value, p_value = change.control.value + estimate, luck.p_value(change, sign)
    return replace(effect, estimate=estimate, arm_value=value, p_value=p_value, **changes)


def _with_units(effect: Effect, factor_effect: Effect) -> Effect:
    """A policy's value draws on every unit in the fit."""
    return replace(
        effect, control_units=factor_effect.control_units, arm_units=factor_effect.arm_units
    )


def _close_calls(
    best: Candidate, candidates: Sequence[Candidate], terms: Terms, fit: Fit, look: Look
) -> tuple[str, ...]:
    rivals = [c for c in candidates if np.count_nonzero(c.run != best.run) == 1 and c.record.viable]
    gaps = np.array([rival.change - best.change for rival in rivals]).reshape(-1, len(best.change))
    close = np.zeros(len(best.run), dtype=bool)
    for rival, gap in zip(rivals, contrasts(fit, gaps, terms.reference), strict=True):
        if gap and gap.p_value > look.spec.analysis.alpha:
            close |= rival.run != best.run
    return tuple(
        name for name, is_close in zip(look.stated.factors, close, strict=True) if is_close
    )
