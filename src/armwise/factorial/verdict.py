"""The policy to ship, valued with the luck of having been chosen taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from armwise.common.look import Look
from armwise.factorial.policies import Candidate, ranking_metric
from armwise.factorial.terms import Terms
from armwise.results.factorial import FactorEffect, Payback, Winner, policy_name
from armwise.results.records import ArmDecision, Check, Effect
from armwise.results.verdict import Verdict, decide, warnings_of
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import Fit
from armwise.stats.policies.winner import Luck, luck_of
from armwise.text import joined


def winner_of(
    candidates: Sequence[Candidate],
    terms: Terms,
    fits: Mapping[str, Fit],
    factor_effects: Sequence[FactorEffect],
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
    effects = dict(best.effects) | {leader: _without_luck(best.effects[leader], luck, look)}
    for effect in factor_effects:
        if effect.finding == "constant":
            effects[effect.metric] = replace(effects[effect.metric], finding="constant")
    units = {effect.metric: effect for effect in factor_effects[::-1]}
    return Winner(
        rank=best.record.rank,
        levels=best.record.levels,
        arm=best.record.arm,
        effects=look.judged([_with_units(e, units[e.metric]) for e in effects.values()]),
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
    reasons = [arm.reason]
    if record.harms and arm.decision != "do_not_ship":
        reasons.append(f"one of its levels worsens {joined(record.harms)}")
    if record.payback:
        reasons.append(_payback_in_words(record.payback, limit))
    decision = arm.decision
    high = record.payback.high if record.payback else None
    if decision == "ship" and (not record.viable or (limit and (high is None or high > limit))):
        decision = "no_clear_answer"
    if limit and record.payback and (record.payback.low is None or record.payback.low > limit):
        decision = "do_not_ship"
    against = "the control" if terms.is_control.any() else "the baseline policy"
    reason = f"against {against}, {'; '.join(reasons)}"
    words = {
        "ship": f"Ship {name}: {reason}.",
        "do_not_ship": f"Do not ship. Even the best policy, {name}, falls short: {reason}.",
        "no_clear_answer": f"No clear answer. The best policy so far is {name}: {reason}.",
    }[decision]
    remarks = _remarks(winner, record.viable, decision == "ship", checks)
    return Verdict(decision, " ".join([words, *remarks]), (ArmDecision(name, decision, reason),))


def _remarks(winner: Winner, viable: bool, ships: bool, checks: Sequence[Check]) -> list[str]:
    remarks = []
    if viable and winner.rank > 2 - ships:
        remarks.append("The policies that rank higher are not viable, or are the baseline.")
    if ships and winner.close_calls:
        remarks.append(f"Another level of {joined(winner.close_calls, 'or')} may do as well.")
    if ships and winner.arm is None:
        remarks.append("It was not launched, so its value rests on the model.")
    return remarks + warnings_of(checks)


def _without_luck(effect: Effect, luck: Luck, look: Look) -> Effect:
    """Chance favoured the winner, so the interval reaches further on the side of less gain."""
    if effect.estimate is None or effect.ci_low is None or effect.ci_high is None:
        return effect
    sign, stretch = effect.direction, luck.stretch(look.spec.analysis.alpha)
    side, lift_side = ("ci_low", "lift_low") if sign > 0 else ("ci_high", "lift_high")
    reach = stretch * (getattr(effect, side) - effect.estimate)
    estimate = effect.estimate - sign * min(luck.bias, 0.9 * abs(reach))
    changes = {side: effect.estimate + reach}
    if effect.lift is not None and effect.control_value:
        changes["lift"] = estimate / abs(effect.control_value)
        if (bound := getattr(effect, lift_side)) is not None:
            changes[lift_side] = effect.lift + stretch * (bound - effect.lift)
            # The stretched bounds must exclude zero together.
            if changes[lift_side] * changes[side] < 0:
                changes[lift_side] = changes[side] / abs(effect.control_value)
    if sign * effect.estimate > 0 and effect.p_value is not None:
        changes["p_value"] = luck.p_value(effect.p_value)
    value = (effect.control_value or 0.0) + estimate
    return replace(effect, estimate=estimate, arm_value=value, **changes)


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


def _payback_in_words(payback: Payback, limit: float | None) -> str:
    stated = f", against a limit of {limit:g}" if limit else ""
    if payback.days is None:
        return "it never pays back" if payback.low is None else "it may never pay back"
    high = "never" if payback.high is None else f"{payback.high:,.0f}"
    return f"it pays back in {payback.days:,.0f} days ({payback.low or 0:,.0f} to {high}){stated}"
