"""Whether to ship the winner, in words."""

from collections.abc import Sequence

from armwise.common.look import Look
from armwise.factorial.policies import Candidate, ranking_metric
from armwise.factorial.terms import Terms
from armwise.results.factorial import Prediction, RankedPolicy, Winner, policy_name
from armwise.results.findings import CLEARED
from armwise.results.payback import Payback, payback_in_words
from armwise.results.records import ArmDecision, Check, Decision, Effect
from armwise.results.verdict import Verdict, decide, warnings_of
from armwise.spec.experiment import ExperimentSpec
from armwise.text import joined

_LIMIT = "the limit on payback"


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
    decision, reasons = decision_on(winner, candidates[winner.rank - 1].record, look)
    name = policy_name(winner.levels)
    against = "the control" if terms.is_control.any() else "the baseline policy"
    reason = f"against {against}, {'; '.join(reasons)}"
    words = {
        "ship": f"Ship {name}: {reason}.",
        "do_not_ship": f"Do not ship. Even the best policy, {name}, falls short: {reason}.",
        "no_clear_answer": f"No clear answer. The best policy so far is {name}: {reason}.",
    }[decision]
    remarks = _on_shipping(winner, candidates, look.stated) if decision == "ship" else []
    words = " ".join([words, *remarks, *warnings_of(checks)])
    return Verdict(decision, words, (ArmDecision(name, decision, reason),))


def decision_on(winner: Winner, record: RankedPolicy, look: Look) -> tuple[Decision, list[str]]:
    """With its reasons, before any check."""
    (arm,) = decide(winner.effects, [], look.stated.analysis.alpha).by_arm
    limit = look.stated.payback.limit if look.stated.payback else None
    reasons, decision, payback = [arm.reason], arm.decision, winner.payback
    if record.harms and decision != "do_not_ship":
        reasons.append(f"it shares in a clear harm to {joined(record.harms)}")
        decision = "do_not_ship"
    if payback:
        reasons.append(payback_in_words(payback, limit))
    if limit and payback and payback.is_beyond(limit):
        decision = "do_not_ship"
    if decision == "ship" and open_questions(winner.effects, payback, look.stated):
        decision = "no_clear_answer"
    return decision, reasons


def open_questions(
    found: Sequence[Effect | Prediction], payback: Payback | None, spec: ExperimentSpec
) -> list[str]:
    """The margins and the limit that a policy has yet to clear."""
    questions = [
        f"the margin of {one.metric}"
        for one, metric in zip(found, spec.metrics.values(), strict=True)
        if metric.margin is not None and metric.role != "secondary" and one.finding not in CLEARED
    ]
    limit = spec.payback.limit if spec.payback else None
    is_late = bool(limit and not (payback and payback.is_within(limit)))
    return questions + [_LIMIT] * is_late


def _on_shipping(
    winner: Winner, candidates: Sequence[Candidate], spec: ExperimentSpec
) -> list[str]:
    remarks, higher = [], [one.record for one in candidates[: winner.rank - 1]]
    if leader := next((one for one in higher if one.viable and not one.is_reference), None):
        # A payback that looks settled here was opened by the winner's curse.
        unmet = open_questions(leader.predictions, leader.payback, spec) or [_LIMIT]
        remarks.append(
            f"With more data, policy {leader.rank} ({policy_name(leader.levels)}) may do better: "
            f"it ranks higher, but has yet to clear {joined(unmet)}."
        )
    elif higher:
        remarks.append("The policies that rank higher are not viable.")
    if winner.close_calls:
        remarks.append(f"Another level of {joined(winner.close_calls, 'or')} may do as well.")
    if winner.arm is None:
        remarks.append("It was not launched, so its value rests on the model.")
    return remarks
