"""Whether to personalise, as a code and in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from armwise.personalization.worth import as_effect
from armwise.results.figures import with_interval
from armwise.results.findings import sentence
from armwise.results.personalization import Advice, RuleGain
from armwise.results.records import Check
from armwise.text import joined, quoted

_NAMES = {"baseline": "the baseline", "best_single": "the best single policy"}


@dataclass(frozen=True)
class Verdict:
    decision: Advice
    recommended: str
    words: str


def decide(
    gains: Sequence[RuleGain],
    checks: Sequence[Check],
    best_single: str,
    *,
    varies: bool,
    always: bool,
    alpha: float,
) -> Verdict:
    """The first three `gains` are on the rule's metric. `varies`: whether the final rule does."""
    gain, _, single = gains[:3]
    is_clear = varies and gain.finding == "better"
    recommended = "personalized" if is_clear or (always and varies) else "best_single"
    words = [_on_gain(gain, quoted(best_single), is_clear, varies)]
    if recommended == "best_single":
        words.append(_on_single(single, quoted(best_single)))
    elif not is_clear:
        words.append("Recommendations follow the rule all the same, as was asked.")

    decision: Advice = "personalize" if is_clear else "single_policy"
    own = [item for item in gains if item.rule == recommended and item.metric != gain.metric]
    for item in own:
        is_open = item.margin is not None and item.finding == "unclear"
        if item.finding == "worse" or (is_open and item.against == "baseline"):
            words.append(f"Against {_NAMES[item.against]}, {sentence(as_effect(item), alpha)}.")
    if any(i.role == "guardrail" and i.finding == "worse" and i.against == "baseline" for i in own):
        decision = "guardrail_harmed"
        words.insert(0, "The recommendation harms a guardrail; do not ship it as it is.")
    elif is_clear:
        words.insert(0, "Personalise.")
    if failed := [check.name for check in checks if check.status == "fail"]:
        decision = "do_not_trust"
        words = [f"Do not trust these figures: {joined(failed)} failed. See the checks below."]
    return Verdict(decision, recommended, " ".join(words))


def _on_gain(gain: RuleGain, single: str, is_clear: bool, varies: bool) -> str:
    change = f"the rule changes {gain.metric} by {with_interval(as_effect(gain))}"
    if is_clear:
        leaning = " That leans on the model for policies that were not launched."
        return f"Against the best single policy, {single}, {change}.{leaning * gain.leans_on_model}"
    if varies and gain.ci_low is None:
        return f"No clear gain from personalising: out of fold, nearly every unit gets {single}."
    if not varies:
        return f"No gain from personalising: no model finds who needs another policy than {single}."
    return f"No clear gain from personalising: against the best single policy, {change}."


def _on_single(gain: RuleGain, single: str) -> str:
    words = f"Every unit is recommended {single}"
    if gain.ci_low is None:
        return f"{words}{', the baseline' * (gain.finding == 'constant')}."
    words += "" if gain.finding == "better" else ", with no clear gain either"
    return (
        f"{words}: against the baseline, {gain.metric} changes by {with_interval(as_effect(gain))}."
    )
