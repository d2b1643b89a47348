"""Power of a switchback, whose units differ in size and miss some of an effect."""

from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import fmean

import numpy as np

from armwise.designs.switchback.planning.candidates import WindowDesign, own_design
from armwise.designs.switchback.planning.evaluator import DesignEvaluator
from armwise.designs.switchback.stats.precision import levels_in_effect, variance_by_length
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.power import Growth, Noise, Test, sequential_level
from armwise.stats.sequential import Boundary
from armwise.workflows.plan.power import (
    ArmLayout,
    PowerProblem,
    VarianceByDuration,
    power_problems,
    stated_noise,
)
from armwise.workflows.plan.traffic import LONGEST, Traffic


@dataclass(frozen=True)
class _WindowTest(Test):
    effective: float
    recovered: float

    def power(self, effect: float, units: float) -> float:
        """That of fewer, equal units with the same error."""
        if units < self.fewest_units:
            return 0.0
        equal = max(units * self.effective, self.fewest_units)
        noise = replace(self.noise, variance=self.noise.variance * equal / units)
        smallest = equal / max(self.contrast.treated, self.contrast.control)

        def power_at(level: float) -> float:
            return Test(noise, self.contrast, lambda _: level).power(effect * self.recovered, equal)

        return fmean(map(power_at, levels_in_effect(self.level(units), smallest)))


@dataclass(frozen=True)
class WindowPowerProblem(PowerProblem):
    effective: float = 1.0  # the effective units, as a share of all
    recovered: float = 1.0  # of an effect

    def test(self, days: float | None) -> Test:
        # A margin is to be passed when nothing has changed, so there is nothing to miss.
        recovered = 1.0 if self.is_margin else self.recovered
        return _WindowTest(
            **vars(super().test(days)), effective=self.effective, recovered=recovered
        )

    def std_error(self, days: int) -> float:
        assert self.traffic is not None
        variance = self.by_duration.at(days).variance * self.comparison.cost
        return float(np.sqrt(variance / self.traffic.units(days)))


def traffic_of(design: WindowDesign, regions: int) -> Traffic:
    reach = np.arange(LONGEST + 1) * design.per_day * regions
    return Traffic(reach, np.zeros(len(reach)), None)


def approximate_problem(
    evaluator: DesignEvaluator, name: str, design: WindowDesign, effect: float | None
) -> WindowPowerProblem:
    """The power problem with one variance for any length: that over the whole history."""
    spec, evaluated = evaluator.spec, evaluator.evaluate(name, design)
    metric, whole = spec.metrics[name], evaluated.precision
    traffic, cost = (
        traffic_of(design, evaluator.slices.regions),
        evaluator.layout.comparisons[0].cost,
    )
    growth: Growth = "rate" if evaluator.is_rate(name) else "none"
    noise = Noise(evaluated.level, evaluator.variance(name, design) / cost, growth)
    by_duration = VarianceByDuration(stated_noise(name, metric, noise))

    # The file's mde of a total is for the file's own window.
    scale, own = 1.0, own_design(spec)
    if metric.is_total and own:
        scale = evaluated.scale / evaluator.slices.cut(own).load
    problem = _problem(spec, evaluator.layout, name, by_duration, traffic, effect, scale)
    carryover = spec.planning.carryover
    return replace(
        problem,
        effective=whole.effective / whole.units,
        recovered=1.0 if carryover is None else evaluated.recovered[carryover],
    )


def measured_problem(
    evaluator: DesignEvaluator, name: str, design: WindowDesign, effect: float | None
) -> WindowPowerProblem:
    """The power problem with the variance measured at each length."""
    problem, typical = (
        approximate_problem(evaluator, name, design, effect),
        evaluator.lengths(name, design).typical,
    )
    variances = variance_by_length(typical, traffic_of(design, evaluator.slices.regions).reach)
    lengths = np.ones(len(variances)), variances / typical[-1].variance
    return replace(problem, by_duration=replace(problem.by_duration, lengths=lengths))


def stated_problem(
    spec: ExperimentSpec, layout: ArmLayout, name: str, design: WindowDesign, effect: float | None
) -> WindowPowerProblem:
    """Without a history: equal units, with rows spread evenly over them."""
    metric = spec.metrics[name]
    if not metric.std_dev:
        raise ArmwiseError(
            f"The noise in metrics.{name} is unknown, and in a switchback a baseline does not tell "
            'it. Under [data], set history = "table.csv", or give the metric a std_dev: that of '
            "its value from one region and window to another."
        )
    traffic = traffic_of(design, stated_regions(spec))
    by_duration = VarianceByDuration(stated_noise(name, metric, None))
    measured = design.window - design.burn_in - spec.switchback.burn_out
    late = ((spec.planning.carryover or timedelta(0)) - design.burn_in) / measured
    missed = spec.planning.carryover_share * min(max(late, 0), 1)
    return replace(_problem(spec, layout, name, by_duration, traffic, effect), recovered=1 - missed)


def stated_regions(spec: ExperimentSpec) -> int:
    settings = spec.switchback
    if spec.data.region and not (settings.regions or settings.together):
        raise ArmwiseError(
            'The regions are unknown. Under [switchback], set regions = ["A", "B"], or set '
            "data.history."
        )
    return 1 if settings.together or not settings.regions else len(settings.regions)


def _problem(
    spec: ExperimentSpec,
    layout: ArmLayout,
    name: str,
    by_duration: VarianceByDuration,
    traffic: Traffic,
    effect: float | None,
    scale: float = 1.0,
) -> WindowPowerProblem:
    (problem,) = power_problems(spec, layout, {name: by_duration}, traffic, effect, scale)
    if spec.analysis.sequential and not spec.analysis.planned_units:
        # The boundary is tuned to switchback.days, so the last look is at its narrowest.
        level = sequential_level(Boundary(spec.analysis.alpha, 1), problem.alpha)(1)
        problem = replace(problem, level=lambda _: level)
    return WindowPowerProblem(**vars(problem))
