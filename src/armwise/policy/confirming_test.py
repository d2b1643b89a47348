"""Writing the experiment file of an A/B test that confirms a learned policy."""

from pathlib import Path
from typing import Any

from armwise.io.overwrite import path_from, write_new
from armwise.policy.result import Policy
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.file import as_toml
from armwise.text import loose, printable, quoted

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
        if not metric.function
    }
    for metric in metrics.values():
        metric.setdefault("role", "secondary")
    target = metrics[result.metric]
    for key in ("role", "margin", "relative_margin"):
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
    # The gain that it looks for is one among the triggered units.
    trigger = {"trigger": spec.trigger.model_dump(exclude_defaults=True)} if spec.trigger else {}
    return {
        "design": "ab",
        # The name salts the assignment, so it must not be the first test's.
        "name": f"{spec.name}-confirm",
        "data": {"source": f"{stem}_results.csv", "arm": arm, "control": control} | data,
        "split": {control: 50, rule: 50},
        "events": events,
        **trigger,
        "metrics": metrics,
        "analysis": spec.analysis.model_dump(include={"alpha", "power"}, exclude_defaults=True),
    }
