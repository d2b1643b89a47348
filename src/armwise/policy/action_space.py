"""The actions that a rule may choose from: the launched arms, and what they predict."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armwise.designs.factorial.arms import PolicyArm, Run, levels_of
from armwise.designs.factorial.fractions.model import FactorialModel
from armwise.errors import ArmwiseError
from armwise.policy.models.sample import (
    ActionWeights,
    as_sums_of,
    centred_terms,
)
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats
from armwise.text import listed, quoted

_MOST_POLICIES = 1_024


@dataclass(frozen=True)
class Action:
    """A policy that a unit can be recommended."""

    name: str  # the arm's, or the levels of a policy that was not launched
    levels: dict[str, str]  # empty for the control, and in an A/B test
    launched: bool


@dataclass(frozen=True)
class ActionSpace:
    """The actions, and each as a weighted sum of the launched arms."""

    actions: tuple[Action, ...]  # the arms, then other policies
    options: ActionWeights
    terms: Floats
    notes: tuple[str, ...]


def action_space(
    spec: ExperimentSpec,
    factors: FactorialModel | None,
    arms: Sequence[PolicyArm],
    sizes: Floats,
    direction: int,
    unlaunched: bool,
) -> ActionSpace:
    """List the actions. Without a model of `factors`, the arms are the levels of one factor."""
    runs, notes = [arm.run for arm in arms], []
    model = factors or FactorialModel((1 + max(run[0] for run in runs if run),))
    plain = (0,) * len(model.levels)
    others = [] if None in runs or plain in runs else [plain]
    if unlaunched:
        others += [run for run in _policies(model) if run not in runs and run not in others]
    design = _design(model, runs)
    weights, known = as_sums_of(design, sizes, _design(model, others))
    if unlaunched and not known.all():
        notes.append(f"The launched arms say nothing of {(~known).sum():,} other policies.")
    runs += [run for run, is_known in zip(others, known, strict=True) if is_known]

    actions = []
    for index, run in enumerate(runs):
        levels = levels_of(spec, run) if run and factors else {}
        name = arms[index].name if index < len(arms) else ", ".join(levels.values())
        actions.append(Action(name, levels, index < len(arms)))
    allowed = np.array([run is None or model.allows(np.array([run]))[0] for run in runs])
    if forbidden := [arm.name for arm, fits in zip(arms, allowed, strict=False) if not fits]:
        notes.append(f"factorial.forbid rules out recommending {listed(forbidden)}.")
    allowed[len(arms) :] &= unlaunched
    if allowed.sum() < 2:
        raise ArmwiseError(
            "factorial.forbid leaves fewer than two policies to choose from. Remove a combination."
        )
    baseline = next((runs.index(run) for run in (None, plain) if run in runs), None)
    if baseline is None:
        notes.append(f"The baseline cannot be estimated, so {quoted(arms[0].name)} stands in.")
    weights = np.vstack([np.eye(len(arms)), weights[known]])
    options = ActionWeights(weights, allowed, baseline or 0, direction)
    return ActionSpace(tuple(actions), options, centred_terms(design, sizes), tuple(notes))


def _policies(model: FactorialModel) -> list[Run]:
    if model.policy_count > _MOST_POLICIES:
        raise ArmwiseError(
            f"The factors make {model.policy_count:,} policies, and unlaunched takes up to "
            f"{_MOST_POLICIES:,}. Leave it off to choose among the launched arms."
        )
    return list(map(tuple, model.policies().tolist()))


def _design(model: FactorialModel, runs: Sequence[Run | None]) -> Floats:
    """The design matrix: a constant, then the model's terms, which are zero for the control."""
    levels = np.array([run or (0,) * len(model.levels) for run in runs], np.intp)
    matrix = model.matrix(levels.reshape(len(runs), len(model.levels)))
    matrix[[run is None for run in runs]] = 0
    return np.column_stack([np.ones(len(runs)), matrix])
