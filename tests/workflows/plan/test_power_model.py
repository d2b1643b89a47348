"""A design from outside gets a whole plan from one method. Its panel is synthetic."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from statsmodels.stats.power import NormalIndPower

import armwise
from armwise.designs.base import ExperimentDesign
from armwise.spec.inputs import Inputs
from armwise.stats.power import Noise, PowerFunction
from armwise.workflows.plan import PlanBasis, PowerModel, plan
from armwise.workflows.plan.power import PowerProblem, VarianceByDuration, power_problems
from armwise.workflows.plan.traffic import LONGEST, Traffic

REGIONS = 20
PANEL = np.random.default_rng(0).normal(size=(4_000, 7 * REGIONS))  # a week, in each redraw
NULL_ESTIMATES = PANEL[:, ::2].mean(axis=1) - PANEL[:, 1::2].mean(axis=1)


class RedrawnPower(PowerFunction):
    def power(self, effect, units):
        null = NULL_ESTIMATES * np.sqrt(7 * REGIONS / units)
        critical = np.quantile(np.abs(null), 1 - self.level(units))
        return float(np.mean(null + abs(effect) > critical))


class RedrawnProblem(PowerProblem):
    def power_function(self, days):
        return RedrawnPower(**vars(super().power_function(days)))


class PanelPowerModel(PowerModel):
    def fit(self, size, effect):
        traffic = Traffic(REGIONS * np.arange(LONGEST + 1.0), np.zeros(LONGEST + 1), None)
        # Only the redraws know the true variance, which is 1.
        variances = {"sales": VarianceByDuration(Noise(10.0, 9.0))}
        problems = power_problems(self.spec, self.layout, variances, traffic, effect)
        return PlanBasis(problems=[RedrawnProblem(**vars(one)) for one in problems], size=size)


@dataclass(frozen=True)
class PanelDesign(ExperimentDesign):
    name, title = "panel", "a panel test"

    def power_model(self):
        return PanelPowerModel(self.inputs)


def test_power_from_redraws_decides_the_days_and_the_curve():
    spec = armwise.Experiment(design="ab", metrics={"sales": {"mean": "y"}})._inputs().spec
    found = plan(PanelDesign(Inputs(spec, Path())), None, None, 0.25)
    assert (found.solved_for, found.days) == ("size", 28)
    assert found.units == pytest.approx(
        2 * NormalIndPower().solve_power(0.25, None, 0.05, 0.8), 0.1
    )
    for point in found.curve:
        expected = NormalIndPower().power(0.25, point.units / 2, 0.05)
        assert point.power == pytest.approx(expected, abs=0.04)
