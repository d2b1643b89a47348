"""The arms of a design, and the comparisons that its analysis will make."""

from dataclasses import dataclass

import numpy as np

from armwise.common.arms import match_label, planned_weights
from armwise.common.factors import PolicyArm, model_of
from armwise.common.inputs import Inputs
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats, Mask
from armwise.stats.power import Contrast
from armwise.text import listed, quoted


@dataclass(frozen=True)
class Comparison:
    """An arm against the control, or a factor's level against its baseline."""

    factor: str | None
    arm: str
    position: int  # among the arms, or among the model's terms
    treated: Mask  # the arms that an effect would reach
    contrast: Contrast

    @property
    def cost(self) -> float:
        return self.contrast.treated + self.contrast.control


@dataclass(frozen=True)
class Layout:
    shares: dict[str, float]
    comparisons: tuple[Comparison, ...]  # the hardest of each factor, or of an A/B test
    effects: int  # that each metric adds to its family of tests
    terms: Floats | None = None  # (arms, terms) of a factorial; zero for an arm outside the fit
    control_share: float = 0.0  # of a factorial's arm without any policy


def layout_of(inputs: Inputs) -> Layout:
    if inputs.spec.design == "ab":
        return _split(inputs.spec)
    from armwise.factorial.design import planned_arms

    return _factorial(inputs.spec, planned_arms(inputs))


def _split(spec: ExperimentSpec) -> Layout:
    weights = planned_weights(spec)
    control = match_label(spec.data.control or "control", weights)
    if control is None:
        raise ArmwiseError(
            f"[split] lists {listed(weights)}, but not {quoted(spec.data.control or 'control')}. "
            'Under [data], set control = "..." to the arm that the others are compared with.'
        )
    total = sum(weights.values())
    shares = {arm: weights[arm] / total for arm in dict.fromkeys([control, *weights])}
    names = list(shares)
    smallest = min(names[1:], key=shares.__getitem__)
    contrast = Contrast(1 / shares[smallest], 1 / shares[control])
    hardest = Comparison(None, smallest, names.index(smallest), np.arange(len(names)) > 0, contrast)
    return Layout(shares, (hardest,), len(names) - 1)


def _factorial(spec: ExperimentSpec, arms: list[PolicyArm]) -> Layout:
    model, shares = model_of(spec), np.array([arm.share for arm in arms])
    is_policy = np.array([arm.run is not None for arm in arms])
    runs = np.array([arm.run or (0,) * len(spec.factors) for arm in arms])
    columns = model.matrix(runs) * is_policy[:, None]
    terms = columns * np.array([not arm.held_out for arm in arms])[:, None]
    if np.linalg.matrix_rank(terms) < terms.shape[1]:
        raise ArmwiseError(
            f"The arms in {quoted(spec.factorial.table)} cannot separate the {terms.shape[1] - 1} "
            "effects of the factors and their interactions. Add arms, or write the table anew."
        )
    weights = np.linalg.solve(terms.T @ (shares[:, None] * terms), terms.T)
    hardest: dict[str, Comparison] = {}
    for position, setting in enumerate(model.columns):
        if len(setting) != 1:
            continue
        ((index, level),) = setting
        factor, treated = list(spec.factors)[index], columns[:, position] > 0
        costs = shares * weights[position] ** 2
        contrast = Contrast(float(costs[treated].sum()), float(costs[~treated].sum()))
        own = Comparison(factor, spec.factors[factor][level], position, treated, contrast)
        if factor not in hardest or own.cost > hardest[factor].cost * (1 + 1e-9):
            hardest[factor] = own
    named = {arm.name: arm.share for arm in arms}
    return Layout(
        named, tuple(hardest.values()), terms.shape[1] - 1, terms, float(shares[~is_policy].sum())
    )
