"""The arms of a design, and the comparisons that its analysis will make."""

from dataclasses import dataclass

import numpy as np

from armwise.designs.factorial.arms import PolicyArm
from armwise.designs.factorial.assignment import construct, fitted, planned_design
from armwise.designs.factorial.terms import Terms
from armwise.errors import ArmwiseError
from armwise.reduce.arms import planned_split
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.stats.moments import Floats, Mask
from armwise.stats.power import Contrast


@dataclass(frozen=True)
class PlannedComparison:
    """An arm against the control, a factor's level against its baseline, or an interaction."""

    factor: str | None
    arm: str
    position: int  # among the arms, or among the model's terms
    treated: Mask  # the arms that an effect would reach
    contrast: Contrast
    is_interaction: bool = False

    @property
    def cost(self) -> float:
        return self.contrast.treated + self.contrast.control


@dataclass(frozen=True)
class ArmLayout:
    shares: dict[str, float]
    # The hardest of each factor and interaction, or of an A/B test.
    comparisons: tuple[PlannedComparison, ...]
    effects: int  # that each metric adds to its family of tests
    terms: Floats | None = None  # (arms, terms) of a factorial; zero for an arm outside the fit
    policies: int = 0  # that a factorial allows
    control_share: float = 0.0  # of a factorial's arm without any policy


def layout_of(inputs: Inputs) -> ArmLayout:
    if inputs.spec.design == "ab":
        return split_layout(inputs.spec)
    design = planned_design(inputs)
    if design.fraction is None:
        _require_as_stored(inputs.spec, design.arms)
    return _factorial(inputs.spec, design.arms)


def _require_as_stored(spec: ExperimentSpec, stored: list[PolicyArm]) -> None:
    """A plan goes by the stored arms, so it cannot be for the others that a key asks for."""
    settings = spec.factorial
    facts: dict[str, tuple[float, float]] = {}  # what a key asks for, and what the table has
    if settings.held_out is not None:
        facts["held_out"] = settings.held_out, sum(arm.held_out for arm in stored)
    if settings.control_share:
        share = sum(arm.share for arm in stored if arm.run is None)
        facts["control_share"] = settings.control_share, share
    for key in ("arms", "resolution", "array"):
        if getattr(settings, key):
            facts[key] = len(fitted(construct(spec).arms)[0]), len(fitted(stored)[0])
    for key, (asked, found) in facts.items():
        if abs(asked - found) > 1e-3:
            what = {"held_out": "held-out arms", "control_share": "as the control's share"}
            raise ArmwiseError(
                f"factorial.{key} asks for {asked:g} {what.get(key, 'fitted arms')}, but "
                f"factorial.table has {found:g}, and a plan goes by the table. Remove one of the "
                "two keys."
            )


def split_layout(spec: ExperimentSpec) -> ArmLayout:
    shares = planned_split(spec)
    control, *others = names = list(shares)
    smallest = min(others, key=shares.__getitem__)
    contrast = Contrast(1 / shares[smallest], 1 / shares[control])
    hardest = PlannedComparison(
        None, smallest, names.index(smallest), np.arange(len(names)) > 0, contrast
    )
    return ArmLayout(shares, (hardest,), len(others))


def _factorial(spec: ExperimentSpec, arms: list[PolicyArm]) -> ArmLayout:
    model, shares = Terms(spec, arms), np.array([arm.share for arm in arms])
    model.require_separable(shares > 0)
    terms = model.fitted
    weights = np.linalg.solve(terms.T @ (shares[:, None] * terms), terms.T)
    hardest: dict[str, PlannedComparison] = {}
    for position, setting in enumerate(model.settings):
        if not setting:
            continue
        (factor, level), treated = model.names(setting), model.of_arms[:, position] > 0
        costs = shares * weights[position] ** 2
        contrast = Contrast(float(costs[treated].sum()), float(costs[~treated].sum()))
        own = PlannedComparison(factor, level, position, treated, contrast, len(setting) > 1)
        if factor not in hardest or own.cost > hardest[factor].cost * (1 + 1e-9):
            hardest[factor] = own
    named = {arm.name: arm.share for arm in arms}
    return ArmLayout(
        named,
        tuple(hardest.values()),
        terms.shape[1] - 1,
        terms,
        model.space.count,
        float(shares @ model.is_control),
    )
