"""From findings and checks to a decision in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

from armwise.results.findings import CLEARED, sentence
from armwise.results.records import ArmDecision, Check, Decision, Effect
from armwise.text import listed, quoted

# Arms and metrics beyond this many are only named, so that the verdict stays short.
_MOST_EXPLAINED = 3


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    words: str
    by_arm: tuple[ArmDecision, ...]


def decide(effects: Sequence[Effect], checks: Sequence[Check], alpha: float) -> Verdict:
    by_arm: dict[str, list[Effect]] = {}
    for effect in effects:
        by_arm.setdefault(effect.arm, []).append(effect)
    if failed := [check.message for check in checks if check.status == "fail"]:
        distrust = tuple(ArmDecision(arm, "do_not_trust", "a check failed") for arm in by_arm)
        return Verdict("do_not_trust", " ".join(["Do not trust this result.", *failed]), distrust)

    arms = tuple(_decide_arm(arm, own, alpha) for arm, own in by_arm.items())
    decision: Decision
    if winners := [arm for arm in arms if arm.decision == "ship"]:
        best = max(winners, key=lambda arm: _gains(by_arm[arm.arm]))
        others = [arm.arm for arm in winners if arm is not best]
        decision, words = "ship", f"Ship {quoted(best.arm)}: {best.reason}."
        if others:
            words += (
                f" {listed(others)} could ship too; {quoted(best.arm)} has the best estimate, "
                "but each arm was tested only against the control."
            )
    elif all(arm.decision == "do_not_ship" for arm in arms):
        decision, words = "do_not_ship", f"Do not ship. {_reasons(arms)}"
    else:
        decision, words = "no_clear_answer", f"No clear answer. {_reasons(arms)}"
    return Verdict(decision, " ".join([words, *warnings_of(checks)]), arms)


def warnings_of(checks: Sequence[Check]) -> list[str]:
    warned = [check for check in checks if check.status == "warn"]
    if not warned:
        return []
    # This one changes what the effect means, so it is given in full.
    spelled = [check.message for check in warned if check.name == "selection"]
    names = listed(check.name for check in warned)
    return [f"Before you act, read the warning from {names}.", *spelled]


def _decide_arm(arm: str, effects: Sequence[Effect], alpha: float) -> ArmDecision:
    def decided(decision: Decision, because: Sequence[Effect]) -> ArmDecision:
        words = [sentence(effect, alpha) for effect in because[:_MOST_EXPLAINED]]
        if rest := [effect.metric for effect in because[_MOST_EXPLAINED:]]:
            words.append(f"see also {listed(rest, most=5)}")
        return ArmDecision(arm, decision, "; ".join(words))

    primary = [effect for effect in effects if effect.role == "primary"]
    guardrails = [effect for effect in effects if effect.role == "guardrail"]
    if not primary + guardrails:
        return ArmDecision(arm, "no_clear_answer", "no metric is primary or a guardrail")
    gains = [effect for effect in primary if effect.finding == "better"]
    if harms := [effect for effect in primary + guardrails if effect.finding == "worse"]:
        return decided("do_not_ship", harms + gains)
    # With no primary metric the test asks only whether the arm stays within its margins.
    has_case = gains if primary else any(effect.margin is not None for effect in guardrails)
    open_questions = [effect for effect in primary + guardrails if _stands_in_the_way(effect)]
    if has_case and not open_questions:
        return decided("ship", gains + guardrails)
    others = [effect for effect in primary + guardrails if effect not in open_questions]
    return decided("no_clear_answer", open_questions + others if has_case else primary + guardrails)


def _stands_in_the_way(effect: Effect) -> bool:
    if effect.margin is not None:
        return effect.finding not in CLEARED
    return effect.finding == "no_estimate"


def _gains(effects: Sequence[Effect]) -> list[float]:
    """What winners are ranked by: the primary metrics in the file's order, then the guardrails."""
    return [
        (effect.estimate or 0.0) * effect.direction
        for role in ("primary", "guardrail")
        for effect in effects
        if effect.role == role
    ]


def _reasons(arms: Sequence[ArmDecision]) -> str:
    # Arms that are still open come first, the ones that are ruled out after them.
    ordered = sorted(arms, key=lambda arm: arm.decision == "do_not_ship")
    words = [f"With {quoted(arm.arm)}, {arm.reason}." for arm in ordered[:_MOST_EXPLAINED]]
    if rest := [arm.arm for arm in ordered[_MOST_EXPLAINED:]]:
        words.append(f"Nor is there a case for {listed(rest, 'or', most=5)}.")
    return " ".join(words)
