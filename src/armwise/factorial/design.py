"""The arms that a factorial experiment launches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armwise.common.arms import match_label
from armwise.common.arms_file import read_arms
from armwise.common.factors import PolicyArm, levels_of, runs_of
from armwise.common.inputs import Inputs
from armwise.errors import ArmwiseError
from armwise.factorial.design_choice import choose_fraction, space_of
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.stats.fractions.aliasing import omitted_pairs
from armwise.stats.fractions.coding import Term
from armwise.stats.fractions.fraction import Fraction
from armwise.stats.fractions.held_out import choose_held_out, unlaunched
from armwise.stats.fractions.quality import inestimable
from armwise.stats.fractions.space import Space
from armwise.stats.moments import Floats, Indices
from armwise.text import counted, listed, quoted


@dataclass(frozen=True)
class Design:
    arms: list[PolicyArm]  # with shares that add up to one
    space: Space
    fraction: Fraction | None  # None for a stored table


def planned_arms(inputs: Inputs) -> list[PolicyArm]:
    """The stored arms table if it exists, else the constructed design. Shares add up to one."""
    return planned_design(inputs).arms


def planned_design(inputs: Inputs) -> Design:
    path = table_path(inputs)
    return _stored(inputs.spec, path) if path and path.exists() else construct(inputs.spec)


def table_path(inputs: Inputs) -> Path | None:
    table = inputs.spec.factorial.table
    return inputs.home / Path(table).expanduser() if table else None


def construct(spec: ExperimentSpec) -> Design:
    """The fitted arms, the baseline first; then the held-out arms; then the control, if any."""
    space = space_of(spec)
    fraction = choose_fraction(spec, space)
    runs, repeats = np.unique(fraction.runs, axis=0, return_counts=True)
    if lost := _inseparable(spec, space, runs):
        raise ArmwiseError(
            f"No arms were found that separate {listed(lost)} from the other effects. "
            "Loosen factorial.forbid, or drop those terms."
        )
    held_out = _held_out(spec, space, runs, repeats / repeats.sum())
    weights = [*repeats.tolist(), *[1] * len(held_out)]
    digits, total = len(str(len(weights))), sum(weights)
    arms = [
        PolicyArm(
            f"arm{index + 1:0{digits}}", tuple(run), weights[index] / total, index >= len(runs)
        )
        for index, run in enumerate([*runs.tolist(), *held_out.tolist()])
    ]
    if match_label(spec.data.control_name, [arm.name for arm in arms]):
        raise ArmwiseError(
            f"data.control = {quoted(spec.data.control)} is the name of a policy's arm. Here the "
            "control is a group without any treatment: rename it, or remove data.control."
        )
    return Design(_with_control(spec, arms), space, fraction)


def fitted(arms: Sequence[PolicyArm]) -> tuple[Indices, Floats]:
    """The runs that the model is fitted on, and their shares of those units."""
    own = [arm for arm in arms if arm.run is not None and not arm.held_out]
    shares = np.array([arm.share for arm in own])
    return runs_of(own), shares / shares.sum()


def term_name(spec: ExperimentSpec, term: Term) -> str:
    names = list(spec.factors)
    return " x ".join(names[factor] for factor in term)


def _inseparable(spec: ExperimentSpec, space: Space, runs: Indices) -> list[str]:
    terms = ((), *space.model.terms)
    return [term_name(spec, terms[term]) for term in inestimable(space.coding, runs) if term]


def _has_control(spec: ExperimentSpec) -> bool:
    return bool(spec.factorial.control_share or spec.data.control)


def _held_out(spec: ExperimentSpec, space: Space, runs: Indices, shares: Floats) -> Indices:
    candidates, wanted = unlaunched(space, runs), spec.factorial.held_out
    room = MOST_ARMS - len(runs) - _has_control(spec)
    if (wanted or 0) > room:
        raise ArmwiseError(
            f"With its held-out and control arms the design has more than {MOST_ARMS:,} arms, the "
            "most that an experiment may have. Lower factorial.arms or factorial.held_out."
        )
    if (wanted or 0) > len(candidates):
        raise ArmwiseError(
            f"factorial.held_out = {wanted}, but the design's {counted(len(runs), 'arm')} leave "
            f"{len(candidates)} of the policies unlaunched. Lower it, or lower factorial.arms."
        )
    count = min(1, room, len(candidates)) if wanted is None else wanted
    return choose_held_out(candidates, omitted_pairs(space, runs, shares) if count else None, count)


def _with_control(spec: ExperimentSpec, arms: list[PolicyArm]) -> list[PolicyArm]:
    """Unless its share is set, the control is as large as the average arm."""
    name = spec.data.control_name
    is_listed = any(arm.run is None or match_label(name, [arm.name]) for arm in arms)
    if is_listed or not _has_control(spec):
        return arms
    share = spec.factorial.control_share or 1 / (len(arms) + 1)
    scaled = [replace(arm, share=arm.share * (1 - share)) for arm in arms]
    return [*scaled, PolicyArm(name, None, share)]


def _stored(spec: ExperimentSpec, path: Path) -> Design:
    arms, space = read_arms(spec, path, Path()), space_of(spec)
    table = f"the arms table {quoted(path.name)}"
    redo = f"If no test has run on it, replace it: armwise assign FILE --out {path.name} --force."
    for arm in arms:
        if arm.run is not None and not space.allows(np.array([arm.run]))[0]:
            raise ArmwiseError(
                f"In {table}, {quoted(arm.name)} is {listed(levels_of(spec, arm.run).values())}, "
                f"which factorial.forbid rules out. {redo}"
            )
    if lost := _inseparable(spec, space, fitted(arms)[0].reshape(-1, len(spec.factors))):
        raise ArmwiseError(
            f"The fitted arms in {table} cannot separate {listed(lost)} from the other effects. "
            f"Add arms to it, or drop those terms. {redo}"
        )
    return Design(_with_control(spec, arms), space, None)
