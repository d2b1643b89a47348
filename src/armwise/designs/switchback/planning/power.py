"""A plan's questions for a switchback, whose units differ in size and miss some of an effect."""

from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import fmean

import numpy as np

from armwise.designs.switchback.planning.candidates import WindowDesign, own_design
from armwise.designs.switchback.planning.evaluator import DesignEvaluator
from armwise.designs.switchback.stats.precision import levels_in_effect, variance_by_length
from armwise.designs.units.traffic import LONGEST, Traffic
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.power import Growth, Noise, Test, sequential_level
from armwise.stats.sequential import Boundary
from armwise.workflows.plan.comparisons import ArmLayout
from armwise.workflows.plan.power import (
    PowerProblem,
    VarianceByDuration,
    questions_of,
    stated_noise,
)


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
    scale: float = 1.0  # of the metric's totals, over those that the file's mde is for

    def test(self, days: float | None) -> Test:
        # A margin is to be passed when nothing has changed, so there is nothing to miss.
        recovered = 1.0 if self.is_margin else self.recovered
        return _WindowTest(
            **vars(super().test(days)), effective=self.effective, recovered=recovered
        )

    def std_error(self, days: int) -> float:
        assert self.traffic is not None
        variance = self.course.at(days).variance * self.comparison.cost
        return float(np.sqrt(variance / self.traffic.units(days)))


def traffic_of(design: WindowDesign, regions: int) -> Traffic:
    reach = np.arange(LONGEST + 1) * design.per_day * regions
    return Traffic(reach, np.zeros(len(reach)), None)


def rough_question(
    bench: DesignEvaluator, name: str, design: WindowDesign, effect: float | None
) -> WindowPowerProblem:
    """As if a unit were as noisy in a test of any length as in the whole history."""
    spec, trial = bench.spec, bench.trial(name, design)
    metric, whole = spec.metrics[name], trial.precision
    traffic, cost = traffic_of(design, bench.slices.regions), bench.layout.comparisons[0].cost
    growth: Growth = "rate" if bench.is_rate(name) else "none"
    noise = Noise(trial.level, bench.variance(name, design) / cost, growth)
    course = VarianceByDuration(stated_noise(name, metric, noise))

    # The file's mde of a total is for the file's own window.
    scale, own = 1.0, own_design(spec)
    if metric.is_total and own:
        scale = trial.scale / bench.slices.cut(own).load
    sizes = {key: value * scale for key in ("mde", "margin") if (value := getattr(metric, key))}
    metrics = {**spec.metrics, name: metric.model_copy(update=sizes)}
    spec = spec.model_copy(update={"metrics": metrics})
    question = _question(spec, bench.layout, name, course, traffic, effect and effect * scale)
    carryover = spec.planning.carryover
    return replace(
        question,
        effective=whole.effective / whole.units,
        recovered=1.0 if carryover is None else trial.recovered[carryover],
        scale=scale,
    )


def measured_question(
    bench: DesignEvaluator, name: str, design: WindowDesign, effect: float | None
) -> WindowPowerProblem:
    question, typical = (
        rough_question(bench, name, design, effect),
        bench.lengths(name, design).typical,
    )
    variances = variance_by_length(typical, traffic_of(design, bench.slices.regions).reach)
    lengths = np.ones(len(variances)), variances / typical[-1].variance
    return replace(question, course=replace(question.course, lengths=lengths))


def stated_question(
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
    course = VarianceByDuration(stated_noise(name, metric, None))
    measured = design.window - design.burn_in - spec.switchback.burn_out
    late = ((spec.planning.carryover or timedelta(0)) - design.burn_in) / measured
    missed = spec.planning.carryover_share * min(max(late, 0), 1)
    return replace(_question(spec, layout, name, course, traffic, effect), recovered=1 - missed)


def stated_regions(spec: ExperimentSpec) -> int:
    settings = spec.switchback
    if spec.data.region and not (settings.regions or settings.together):
        raise ArmwiseError(
            'The regions are unknown. Under [switchback], set regions = ["A", "B"], or set '
            "data.history."
        )
    return 1 if settings.together or not settings.regions else len(settings.regions)


def _question(
    spec: ExperimentSpec,
    layout: ArmLayout,
    name: str,
    course: VarianceByDuration,
    traffic: Traffic,
    effect: float | None,
) -> WindowPowerProblem:
    (question,) = questions_of(spec, layout, {name: course}, traffic, effect)
    if spec.analysis.sequential and not spec.analysis.planned_units:
        # The boundary is tuned to switchback.days, so the last look is at its narrowest.
        level = sequential_level(Boundary(spec.analysis.alpha, 1), question.alpha)(1)
        question = replace(question, level=lambda _: level)
    return WindowPowerProblem(**vars(question))
