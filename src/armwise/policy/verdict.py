"""Whether to personalise, as a code and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from armwise.io.overwrite import path_from, write_new
from armwise.policy.policy_value import as_effect
from armwise.policy.result import Advice, Policy, RuleGain
from armwise.results.analysis import Check
from armwise.results.figures import with_interval
from armwise.results.payback import Payback, payback_in_words
from armwise.results.verdict import sentence, warnings_of
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.file import as_toml
from armwise.text import joined, loose, printable, quoted

_OPEN = ("unclear", "no_estimate")
_NAMES = {"baseline": "the baseline", "best_single": "the best single policy"}


@dataclass(frozen=True)
class Verdict:
    decision: Advice
    recommended: str
    words: str


def decide(
    gains: Sequence[RuleGain],
    paybacks: Mapping[str, Payback],
    checks: Sequence[Check],
    best_single: str,
    *,
    varies: bool,
    always: bool,
    spec: ExperimentSpec,
) -> Verdict:
    """The first three `gains` are on the rule's metric. `varies`: whether the final rule does."""
    (gain, _, single), alpha = gains[:3], spec.analysis.alpha
    is_clear = varies and gain.finding == "better"
    recommended = "personalized" if is_clear or (always and varies) else "best_single"
    words = [_on_gain(gain, quoted(best_single), is_clear, varies)]
    if recommended == "best_single":
        words.append(_on_single(single, quoted(best_single)))
    elif not is_clear:
        words.append("Recommendations follow the rule all the same, as was asked.")

    own = [item for item in gains if item.rule == recommended]
    for item in own:
        is_open = item.margin is not None and item.finding == "unclear"
        is_said = item.finding == "worse" or (is_open and item.against == "baseline")
        if is_said and item.metric != gain.metric:
            words.append(f"Against {_NAMES[item.against]}, {sentence(as_effect(item), alpha)}.")
    whole = {item.metric: item for item in own if item.against == "baseline"}
    payback, limit = paybacks.get(recommended), spec.payback.limit if spec.payback else None
    if payback:
        words.append(f"Against the baseline, {payback_in_words(payback, limit)}.")
    guarded = [i for i in whole.values() if i.role != "secondary" and i.metric != gain.metric]
    decision: Advice = "personalize" if is_clear else "single_policy"
    if any(i.finding == "worse" for i in guarded) or (
        payback and limit and payback.is_beyond(limit)
    ):
        decision = "do_not_ship"
        words.insert(0, "Do not ship the recommendation as it is.")
    elif any(i.margin is not None and i.finding in _OPEN for i in guarded) or (
        payback and limit and not payback.is_within(limit)
    ):
        decision = "no_clear_answer"
        words.insert(0, "The recommendation is not yet shown to be viable.")
    elif is_clear:
        words.insert(0, "Personalise.")
    words += warnings_of(checks)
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


_KEPT_DATA = {"unit", "time", "timezone", "strata", "categorical", "decimal", "dates"}


def write_confirming_test(spec: ExperimentSpec, home: Path, result: Policy, path: Path) -> str:
    """Test the recommended rule against the next simpler one. Returns a note on what was done."""
    rule = result.recommended
    control = "best_single" if rule == "personalized" else "baseline"
    if rule == "best_single" and result.best_single == result.baseline:
        return "No confirming test was written: the recommendation is to keep the baseline."
    meanings = {
        "baseline": f"everyone gets {quoted(result.baseline)}",
        "best_single": f"everyone gets {quoted(result.best_single)}",
        "personalized": "each unit gets what `armwise policy --score` recommends",
    }
    comments = [f"Confirms the recommendation of {quoted(spec.name)}, on new units."]
    comments += [f"{arm}: {meanings[arm]}." for arm in (control, rule)]
    settings = _settings(spec, result, rule, control, path.stem)
    # The confirming test has no data.where to set other experiments' rows aside.
    source = None if spec.events or spec.data.where else spec.data.source
    if isinstance(source, str) and (home / source).is_file():
        settings["data"]["history"] = path_from(path.parent, home / source)
    write_new(path, [*(f"# {printable(line)}" for line in comments), as_toml(settings).rstrip()])
    return f"Wrote the confirming test, {rule} against {control}, to {quoted(path)}."


def _settings(
    spec: ExperimentSpec, result: Policy, rule: str, control: str, stem: str
) -> dict[str, Any]:
    metrics = {
        name: metric.model_dump(exclude_defaults=True)
        for name, metric in spec.metrics.items()
        if not metric.statistic
    }
    for metric in metrics.values():
        metric.setdefault("role", "secondary")
    target = metrics[result.metric]
    for key in ("role", "margin"):
        target.pop(key, None)
    gain = next(item for item in result.gains if (item.rule, item.against) == (rule, control))
    if gain.finding == "better" and gain.estimate:
        target.pop("relative_mde", None)
        target["mde"] = float(f"{abs(gain.estimate):.2g}")
    taken = [*spec.descriptors, spec.data.unit or ""]
    taken += [column for metric in spec.metrics.values() for column in metric.columns]
    arm = "confirming_arm" if "arm" in map(loose, taken) else "arm"
    data = spec.data.model_dump(include=_KEPT_DATA, exclude_defaults=True)
    events = {
        name: own.model_dump(exclude_defaults=True) | {"source": f"{stem}_{name}.csv"}
        for name, own in spec.events.items()
    }
    return {
        "design": "ab",
        # The name salts the assignment, so it must not be the first test's.
        "name": f"{spec.name}-confirm",
        "data": {"source": f"{stem}_results.csv", "arm": arm, "control": control} | data,
        "split": {control: 50, rule: 50},
        "events": events,
        "metrics": metrics,
        "analysis": spec.analysis.model_dump(include={"alpha", "power"}, exclude_defaults=True),
    }
