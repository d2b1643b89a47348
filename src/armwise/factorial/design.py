"""The arms that a factorial experiment launches."""

import numpy as np

from armwise.common.arms_file import read_arms
from armwise.common.factors import PolicyArm, model_of
from armwise.common.inputs import Inputs
from armwise.errors import ArmwiseError
from armwise.stats.fractions.optimal import d_optimal
from armwise.stats.fractions.space import Space


def planned_arms(inputs: Inputs) -> list[PolicyArm]:
    """The stored arms table if it exists, else the constructed design. Shares add up to one."""
    spec, settings = inputs.spec, inputs.spec.factorial
    if settings.table and (inputs.home / settings.table).exists():
        return read_arms(spec, settings.table, inputs.home)
    space = Space.of(model_of(spec))
    size = min(settings.arms or -(-space.coding.width // 4) * 4, len(space.candidates))
    if size < space.coding.width:
        raise ArmwiseError(f"The model needs {space.coding.width} arms. Raise factorial.arms.")
    runs, counts = np.unique(d_optimal(space, size), axis=0, return_counts=True)
    weights = dict(zip(map(tuple, runs.tolist()), counts.tolist(), strict=True))
    spare = [run for run in map(tuple, space.candidates.tolist()) if run not in weights]
    held = spare[::-1][: 1 if settings.held_out is None else settings.held_out]
    weights |= dict.fromkeys(held, 1)
    total = sum(weights.values())
    control = settings.control_share or (1 / (total + 1) if spec.data.control else 0)
    arms = [
        PolicyArm(f"arm{number}", run, (1 - control) * weight / total, run in held)
        for number, (run, weight) in enumerate(weights.items(), 1)
    ]
    return [*arms, PolicyArm(spec.data.control or "control", None, control)] if control else arms
