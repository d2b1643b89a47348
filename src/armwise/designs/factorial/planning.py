"""What a factorial test's fraction saves, beside a test with an arm for every policy."""

import math
from dataclasses import replace

import numpy as np

from armwise.designs.factorial.arms import model_of
from armwise.designs.factorial.simulation import FactorialSimulator
from armwise.designs.units.history import UnitBasis
from armwise.designs.units.planning import UnitPowerModel
from armwise.results.plan import FractionSaving, Plan
from armwise.stats.power import ContrastCost
from armwise.workflows.plan.levers import lever_of
from armwise.workflows.plan.power import corrected_alpha, level_of
from armwise.workflows.plan.sizing import SolvedSize, with_target_effect


class FactorialPowerModel(UnitPowerModel):
    simulator: FactorialSimulator

    def extend(self, plan: Plan, basis: UnitBasis, solved: SolvedSize) -> Plan:
        plan = super().extend(plan, basis, solved)
        terms, levels = self.simulator.terms, model_of(self.spec).levels
        arms, policies = len(terms.arms), terms.space.count
        fraction = FractionSaving(
            arms=arms, policies=policies, levels_ratio=sum(levels) / math.prod(levels)
        )
        if (problem := with_target_effect(solved.lead, solved)) is None:
            return replace(plan, fraction=fraction)
        cost = policies / (
            1 - float(np.array([arm.share for arm in terms.arms]) @ terms.is_control)
        )
        every = replace(
            problem,
            comparison=replace(problem.comparison, contrast=ContrastCost(cost, cost)),
            level=level_of(
                self.spec.analysis, corrected_alpha(self.spec, problem.metric, policies - 1)
            ),
        )
        detail = f"{arms} arms for {policies:,} policies"
        if not (lever := lever_of("fraction", detail, True, problem, every, solved)):
            return replace(plan, fraction=fraction)
        fraction = replace(
            fraction,
            every_policy_units=every.units(solved.size.days),
            every_policy_days=every.weeks() if every.traffic else None,
            size_ratio=1 - lever.share_saved,
        )
        return replace(plan, fraction=fraction, levers=(*plan.levers, lever))
