"""A factorial test's planned arms, and its regression in one simulated run."""

from functools import cached_property

import numpy as np

from armwise.designs.factorial.arms import PolicyArm
from armwise.designs.factorial.assignment import construct, fitted, planned_design
from armwise.designs.factorial.terms import Terms
from armwise.designs.units.simulation import Run, UnitSimulator
from armwise.errors import ArmwiseError
from armwise.metrics import Metric
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.contrasts import contrasts
from armwise.stats.inference import NotEstimableError
from armwise.stats.power import ContrastCost
from armwise.stats.term_regression import CONFOUNDED, confounded, fit, is_confounded
from armwise.workflows.plan.power import ArmLayout, PlannedComparison
from armwise.workflows.simulate import Scorable


class FactorialSimulator(UnitSimulator):
    method_noun = "a factorial method"

    @cached_property
    def terms(self) -> Terms:
        design = planned_design(self.inputs)
        if design.fraction is None:
            _require_as_stored(self.spec, design.arms)
        return Terms(self.spec, design.arms)

    def plan_arms(self) -> ArmLayout:
        """The hardest comparison of each factor and interaction."""
        model, shares = self.terms, np.array([arm.share for arm in self.terms.arms])
        model.require_separable(shares > 0)
        terms = model.fitted
        weights = np.linalg.solve(terms.T @ (shares[:, None] * terms), terms.T)
        hardest: dict[str, PlannedComparison] = {}
        for position, setting in enumerate(model.settings):
            if not setting:
                continue
            (factor, level), treated = model.names(setting), model.of_arms[:, position] > 0
            costs = shares * weights[position] ** 2
            contrast = ContrastCost(float(costs[treated].sum()), float(costs[~treated].sum()))
            mde = self.spec.factorial.mde.get(factor)
            decides = len(setting) == 1 or mde is not None
            own = PlannedComparison(factor, level, position, treated, contrast, mde, decides)
            if factor not in hardest or own.cost > hardest[factor].cost * (1 + 1e-9):
                hardest[factor] = own
        named = {arm.name: arm.share for arm in model.arms}
        return ArmLayout(named, tuple(hardest.values()), terms.shape[1] - 1)

    def fit(self, method: str, metric: Metric, position: int, run: Run) -> Scorable:
        terms, strata = self.terms.fitted, self.spec.data.strata
        summary, unit = run.summary.with_blocks(strata), np.eye(terms.shape[1])
        model = fit(summary.cells, terms, summary.skew_from)
        if strata and is_confounded(unit[position], confounded(summary.cells, terms)):
            raise NotEstimableError(CONFOUNDED)
        (contrast,) = contrasts(model, unit[[position]], unit[0])
        if contrast is None:
            raise NotEstimableError("There is no estimate: the effect has no variance.")
        return contrast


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
