"""An experiment's factors as numbers, and its arms as combinations of their levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armwise.spec.experiment import ExperimentSpec
from armwise.stats.fractions.model import Model
from armwise.stats.moments import Indices

Run = tuple[int, ...]  # a level number for each factor


@dataclass(frozen=True)
class PolicyArm:
    name: str
    run: Run | None  # None for the no-treatment control
    share: float
    held_out: bool = False


def model_of(spec: ExperimentSpec) -> Model:
    position = {name: index for index, name in enumerate(spec.factors)}
    return Model(
        tuple(map(len, spec.factors.values())),
        tuple(tuple(position[name] for name in names) for names in spec.factorial.interactions),
        tuple(
            tuple((position[name], spec.factors[name].index(level)) for name, level in rule.items())
            for rule in spec.factorial.forbid
        ),
    )


def levels_of(spec: ExperimentSpec, run: Sequence[int] | Indices) -> dict[str, str]:
    pairs = zip(spec.factors.items(), run, strict=True)
    return {name: levels[level] for (name, levels), level in pairs}


def runs_of(arms: Sequence[PolicyArm]) -> Indices:
    """The arms' level numbers, without the control."""
    return np.array([arm.run for arm in arms if arm.run is not None], dtype=np.intp)
