"""Matching the arms in the data to the plan, and finding the control."""

from collections.abc import Collection, Mapping

from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.text import listed, natural_order, quoted, spelling, suggestion


def planned_weights(spec: ExperimentSpec) -> dict[str, float]:
    """The arms' weights before any data: from [split], or else equal ones."""
    control = spec.data.control_name
    usual = (control, "new" if control == "treatment" else "treatment")
    weights = dict(spec.split or dict.fromkeys(spec.phases[0].split if spec.phases else usual, 1.0))
    if spec.data.control:
        _planned_control(spec, weights)
    return weights


def planned_split(spec: ExperimentSpec) -> dict[str, float]:
    """Each planned arm's share, the control first. Refuses a plan without a control."""
    weights = planned_weights(spec)
    return _as_shares(weights, _planned_control(spec, weights))


def planned_shares(spec: ExperimentSpec, labels: Collection[str], column: str) -> dict[str, float]:
    """Each arm's share of the units, the control first. `labels` are the arms in the data."""
    column = quoted(column)
    seen = sorted(labels, key=natural_order)
    _require_distinct_spellings(seen, spec.split or {}, column)
    if len(seen) == 1:
        raise ArmwiseError(
            f"The arm column {column} holds only one arm, {listed(seen)}. "
            "A test needs rows from the control and from at least one other arm."
        )
    weights = _as_in_data(spec.split, seen) if spec.split else dict.fromkeys(seen, 1.0)
    return _as_shares(weights, _control(spec, seen))


def _as_shares(weights: Mapping[str, float], control: str) -> dict[str, float]:
    largest = max(weights.values())
    total = sum(weight / largest for weight in weights.values())
    return {label: weights[label] / largest / total for label in dict.fromkeys([control, *weights])}


def _require_distinct_spellings(seen: list[str], planned: Collection[str], column: str) -> None:
    spellings: dict[str, list[str]] = {}
    for label in seen:
        spellings.setdefault(spelling(label), []).append(label)
    for alike in spellings.values():
        if len(alike) > 1 and not all(label in planned for label in alike):
            raise ArmwiseError(
                f"The arm column {column} holds {listed(alike)}, which differ only in letter case "
                "or spelling. Spell them alike if they are one arm; list each under [split] if not."
            )


def match_label(label: str, labels: Collection[str]) -> str | None:
    """The one of `labels` that is `label`, perhaps spelled otherwise; None if not just one is."""
    alike = [other for other in labels if spelling(other) == spelling(label)]
    return label if label in labels else alike[0] if len(alike) == 1 else None


def _as_in_data(split: Mapping[str, float], seen: list[str]) -> dict[str, float]:
    """The split, with each arm spelled as the data spell it."""
    unclaimed = [label for label in seen if label not in split]
    weights = {
        match_label(label, [label] if label in seen else unclaimed) or label: weight
        for label, weight in split.items()
    }
    if unplanned := [label for label in seen if label not in weights]:
        raise ArmwiseError(
            f"The data hold {listed(unplanned)}, but [split] lists only {listed(split)}. "
            "Give every arm its planned share there, or remove those rows."
        )
    return weights


def _planned_control(spec: ExperimentSpec, arms: Collection[str]) -> str:
    name = spec.data.control_name
    if control := match_label(name, arms):
        return control
    raise ArmwiseError(
        f"The control is {quoted(name)}, but the arms are {listed(arms)}.{suggestion(name, arms)} "
        'Give it a share under [split]; or under [data], set control = "..." to one of those.'
    )


def _control(spec: ExperimentSpec, seen: list[str]) -> str:
    named = spec.data.control
    if control := match_label(named or "control", seen):
        return control
    if named is None:
        raise ArmwiseError(
            f'No arm in the data is called "control"; the arms are {listed(seen)}. '
            'Under [data], set control = "..." to the one that the others are compared with.'
        )
    raise ArmwiseError(
        f"data.control is {quoted(named)}, but no row is in that arm.{suggestion(named, seen)} "
        f"The arms in the data are {listed(seen)}."
    )
