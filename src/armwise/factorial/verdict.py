"""The policy to ship, valued with the luck of having been chosen taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from armwise.common.look import Look
from armwise.factorial.payback import PaybackFits
from armwise.factorial.policies import Candidate, ranking_metric
from armwise.factorial.terms import Terms
from armwise.results.factorial import FactorEffect, Winner, policy_name
from armwise.results.payback import payback_in_words
from armwise.results.records import ArmDecision, Check, Effect
from armwise.results.verdict import Verdict, decide, warnings_of
from armwise.stats.policies.contrasts import Contrast, contrasts
from armwise.stats.policies.fit import Fit
from armwise.stats.policies.winner import Luck, luck_of
from armwise.text import joined


def winner_of(
    candidates: Sequence[Candidate],
    terms: Terms,
    fits: Mapping[str, Fit],
    factor_effects: Sequence[FactorEffect],
    paybacks: PaybackFits | None,
    look: Look,
) -> Winner | None:
    """The best viable policy but the reference; or if none is viable, the best."""
    others = [candidate for candidate in candidates if not candidate.record.is_reference]
    if not others:
        return None
    best, leader = max(others, key=lambda one: one.record.viable), ranking_metric(look.stated)
    fit, sign, spec = fits[leader], best.effects[leader].direction, look.spec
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
    for effect in factor_effects:
        if effect.finding == "constant":
            effects[effect.metric] = replace(effects[effect.metric], finding="constant")
    units = {effect.metric: effect for effect in factor_effects[::-1]}
    return Winner(
        rank=best.record.rank,
        levels=best.record.levels,
        arm=best.record.arm,
        effects=look.judged([_with_units(e, units[e.metric]) for e in effects.values()]),
        payback=payback,
        close_calls=_close_calls(best, candidates, terms, fit, look),
    )


def verdict_on(
    winner: Winner | None,
    candidates: Sequence[Candidate],
    checks: Sequence[Check],
    terms: Terms,
    look: Look,
) -> Verdict:
    alpha = look.stated.analysis.alpha
    if winner is None or any(check.status == "fail" for check in checks):
        verdict = decide(winner.effects if winner else [], checks, alpha)
        if verdict.decision == "do_not_trust":
            return verdict
        words = f"No clear answer. {ranking_metric(look.stated)} has no estimate to rank by."
        return Verdict("no_clear_answer", words, ())
    record, name = candidates[winner.rank - 1].record, policy_name(winner.levels)
    (arm,) = decide(winner.effects, [], alpha).by_arm
    limit = look.stated.payback.limit if look.stated.payback else None
    reasons, decision, payback = [arm.reason], arm.decision, winner.payback
    if record.harms and decision != "do_not_ship":
        reasons.append(f"it shares in a clear harm to {joined(record.harms)}")
        decision = "do_not_ship"
    if payback:
        reasons.append(payback_in_words(payback, limit))
    if limit and payback and payback.is_beyond(limit):
        decision = "do_not_ship"
    if decision == "ship" and limit and not (payback and payback.is_within(limit)):
        decision = "no_clear_answer"
    against = "the control" if terms.is_control.any() else "the baseline policy"
    reason = f"against {against}, {'; '.join(reasons)}"
    words = {
        "ship": f"Ship {name}: {reason}.",
        "do_not_ship": f"Do not ship. Even the best policy, {name}, falls short: {reason}.",
        "no_clear_answer": f"No clear answer. The best policy so far is {name}: {reason}.",
    }[decision]
    remarks = _remarks(winner, decision == "ship", checks)
    return Verdict(decision, " ".join([words, *remarks]), (ArmDecision(name, decision, reason),))


def _remarks(winner: Winner, ships: bool, checks: Sequence[Check]) -> list[str]:
    remarks = []
    if ships and winner.rank > 1:
        remarks.append("The policies that rank higher are not viable.")
    if ships and winner.close_calls:
        remarks.append(f"Another level of {joined(winner.close_calls, 'or')} may do as well.")
    if ships and winner.arm is None:
        remarks.append("It was not launched, so its value rests on the model.")
    return remarks + warnings_of(checks)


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
