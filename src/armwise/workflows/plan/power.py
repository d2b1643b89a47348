"""Power of one comparison on one metric, as a function of the test's size."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from armwise.errors import ArmwiseError
from armwise.io.clock import DAY
from armwise.metrics import Metric
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.sections import AnalysisSettings
from armwise.stats.durations import Lengths
from armwise.stats.moments import Mask
from armwise.stats.power import ContrastCost, Noise, PowerFunction, sequential_level
from armwise.stats.sequential import Boundary
from armwise.stats.series.anomalies import WEEK
from armwise.workflows.plan.traffic import LONGEST, YEAR, Traffic


@dataclass(frozen=True)
class PlannedComparison:
    """An arm against the control, a factor's level against its baseline, or an interaction."""

    factor: str | None
    arm: str
    position: int  # among the arms, or among the model's terms
    treated: Mask  # the arms that an effect would reach
    contrast: ContrastCost
    mde: float | None = None  # its own, on a primary metric
    decides_size: bool = True

    def effect_on(self, metric: Metric) -> float | None:
        return self.mde and metric.direction * self.mde if metric.role == "primary" else None

    @property
    def cost(self) -> float:
        return self.contrast.treated + self.contrast.control


@dataclass(frozen=True)
class ArmLayout:
    """A design's arms, and the comparisons that its analysis will make."""

    shares: dict[str, float]
    # The hardest of each factor and interaction, or of an A/B test.
    comparisons: tuple[PlannedComparison, ...]
    effects: int  # that each metric adds to its family of tests


def split_layout(shares: dict[str, float]) -> ArmLayout:
    """Each arm against the control, which comes first."""
    control, *others = names = list(shares)
    smallest = min(others, key=shares.__getitem__)
    contrast = ContrastCost(1 / shares[smallest], 1 / shares[control])
    hardest = PlannedComparison(
        None, smallest, names.index(smallest), np.arange(len(names)) > 0, contrast
    )
    return ArmLayout(shares, (hardest,), len(others))


@dataclass(frozen=True)
class VarianceByDuration:
    """A metric's level and variance per unit, in a test of any length."""

    noise: Noise  # over the whole history
    lengths: Lengths | None = None

    def at(self, days: float | None) -> Noise:
        if days is None or self.lengths is None:
            return self.noise
        level, variance = (float(np.interp(days, np.arange(len(x)), x)) for x in self.lengths)
        level *= self.noise.level
        # A total that happened to be 0 or 1 in the history need not stay so.
        outgrown = self.noise.growth == "rate" and not 0 < level < 1
        growth = "count" if outgrown else self.noise.growth
        return replace(
            self.noise, level=level, variance=variance * self.noise.variance, growth=growth
        )


def stated_noise(name: str, metric: Metric, measured: Noise | None) -> Noise:
    """The history's noise, with what the metric itself states in its place."""
    level = measured.level if measured and metric.baseline is None else metric.baseline
    is_rate = measured.growth == "rate" if measured else metric.is_indicator or not metric.std_dev
    _require_known(name, metric, measured, level)
    if is_rate and level is not None and not 0 < level < 1:
        raise ArmwiseError(
            f"metrics.{name} is a rate, but its baseline is {level:g}. Use a share, such as 0.05."
        )
    if measured and measured.growth == "buyers" and (level or 0) <= 0:
        raise ArmwiseError(
            f"metrics.{name} is never negative in the history, but its baseline is {level:g}. "
            "Use a positive one, or remove it."
        )
    level = level or 0.0
    if metric.std_dev:
        noise = Noise(level, metric.std_dev**2)
    elif measured:
        noise = replace(
            measured, variance=measured.variance * measured.change(level - measured.level)
        )
    else:
        noise = Noise(level, level * (1 - level))
    if metric.quantile_level:
        noise = replace(noise, skewness=0.0)  # a quantile's interval allows for it in its own way
    if is_rate and level:
        return replace(noise, level=level, growth="rate")
    if measured and measured.growth == "buyers":
        return replace(noise, level=level, growth="buyers")
    if level > 0 and (metric.is_count or metric.relative_mde):
        return replace(noise, level=level, growth="count" if metric.is_count else "scale")
    return replace(noise, level=level)


def _require_known(name: str, metric: Metric, measured: Noise | None, level: float | None) -> None:
    remedy = 'Under [data], set history = "table.csv"'
    if metric.quantile_level and (measured is None or metric.std_dev):
        raise ArmwiseError(
            f"metrics.{name} is a quantile, whose error no std_dev can give. {remedy}, and state "
            "no std_dev."
        )
    # A total or a ratio under 1 is no share of units, and its variance may be anything.
    may_be_rate = metric.is_indicator or (metric.is_row_mean and not metric.events)
    if not (measured or metric.std_dev or (may_be_rate and 0 < (level or 0) < 1)):
        raise ArmwiseError(
            f"The noise in metrics.{name} is unknown. {remedy}, or give the metric a baseline and "
            "a std_dev. Only a share of units (any, or the mean of a column of 0 and 1) needs just "
            "a baseline between 0 and 1."
        )
    if level is None and (metric.relative_mde or metric.relative_margin):
        key = "relative_mde" if metric.relative_mde else "relative_margin"
        raise ArmwiseError(f"metrics.{name} has a {key}, but no baseline. Give it one.")
    if any(own.after and not own.within for own in metric.sources):
        raise ArmwiseError(
            f"The window of metrics.{name} has an after but no end, so a plan cannot tell how "
            "long to wait for it. Add a within."
        )


def variance_by_duration(
    name: str, metric: Metric, measured: Noise | None, lengths: Lengths | None
) -> VarianceByDuration:
    """The noise by the test's length. What the metric states holds at any length."""
    noise = stated_noise(name, metric, measured)
    if measured is None or lengths is None or (metric.std_dev and metric.baseline is not None):
        return VarianceByDuration(noise)
    level, variance = lengths
    if metric.std_dev:
        variance = np.ones(len(variance))
    elif metric.baseline is not None:
        # The part of the variance that follows the level stays with it.
        variance = variance / [measured.change((x - 1) * measured.level) or 1.0 for x in level]
        level = np.ones(len(level))
    return VarianceByDuration(noise, (level, variance))


def wait_days(metric: Metric) -> int:
    """From the last exposure that counts until its window closes."""
    return math.ceil(metric.wait.total_seconds() / DAY) if metric.wait else 0


@dataclass(frozen=True)
class PlanSize:
    """The size of a test: its units, its days, or both."""

    units: float | None = None
    days: int | None = None


@dataclass(frozen=True)
class PowerProblem:
    """Relates one comparison's effect, power and size: any two give the third."""

    name: str
    metric: Metric
    comparison: PlannedComparison
    by_duration: VarianceByDuration
    traffic: Traffic | None
    alpha: float
    level: Callable[[float], float]
    target: float  # power
    stated_effect: float | None  # in place of the metric's own
    stated_lift: float | None = field(default=None, kw_only=True)  # likewise, as a share
    scale: float = field(default=1.0, kw_only=True)  # of the metric, over that which its mde is for

    @property
    def mde(self) -> float | None:
        return self.metric.mde and self.metric.mde * self.scale

    @property
    def margin(self) -> float | None:
        return self.metric.margin and self.metric.margin * self.scale

    @property
    def wait(self) -> int:
        return wait_days(self.metric)

    @property
    def is_margin(self) -> bool:
        return self.metric.has_margin

    @property
    def is_binding(self) -> bool:
        """Whether the plan must be large enough for it."""
        return self.metric.role != "secondary" and self.comparison.decides_size

    @property
    def is_too_fine(self) -> bool:
        return 0 < abs(self.effect(None) or 0) < self.by_duration.noise.finest

    @property
    def ties(self) -> str:
        noise = self.by_duration.noise
        return (
            f"Ties make this quantile move in steps of about {noise.step:.2g}, so no size is known "
            f"for a change under {noise.finest:.2g}."
        )

    @property
    def direction(self) -> int:
        """Of the effect that matters: a gain, or for a guardrail a harm."""
        if self.stated_effect:
            return 1 if self.stated_effect > 0 else -1
        return self.metric.direction * (-1 if self.metric.role == "guardrail" else 1)

    def power_function(self, days: float | None) -> PowerFunction:
        noise = self.by_duration.at(days and days - self.wait)
        contrast = self.comparison.contrast
        if share := self.metric.relative_margin:
            # The lift clears its margin where the arm beats this multiple of the control.
            multiple = 1 - self.metric.direction * math.copysign(share, noise.level)
            contrast = replace(contrast, control=contrast.control * multiple**2)
        if self.is_margin:
            # Passing a margin when nothing has changed is like detecting a shift the other way.
            noise = replace(
                noise, growth="none", skewness=-noise.tilt(0) / math.sqrt(noise.variance)
            )
        return PowerFunction(noise, contrast, self.level)

    def effect(self, days: float | None) -> float | None:
        absolute, lift = self.mde, self.stated_lift or self.metric.relative_mde
        if self.is_margin:
            absolute, lift = self.margin, self.metric.relative_margin
        own = absolute or (lift and lift * self.power_function(days).noise.level)
        size = self.stated_effect or own
        return self.direction * abs(size) if size else None

    def units_in(self, size: PlanSize) -> float:
        if self.traffic and size.units is None:
            return self.traffic.units((size.days or 0) - self.wait)
        return size.units or 0.0

    def power(self, size: PlanSize) -> float | None:
        effect = None if self.is_too_fine else self.effect(size.days)
        return effect and self.power_function(size.days).power(effect, self.units_in(size))

    def detectable(self, size: PlanSize) -> float | None:
        return self.power_function(size.days).detectable(
            self.units_in(size), self.target, self.direction
        )

    def units(self, days: float | None) -> int | None:
        """The sample size for the effect, at the variance of a test of this length."""
        effect = self.effect(days)
        units = effect and self.power_function(days).units(effect, self.target)
        return math.ceil(units) if units else None

    def needed(self, days: int | None) -> int | None:
        """As `units`, in a test of the fewest weeks that are enough.

        Where noise falls with time, fewer units would do at that length. But they are met on an
        earlier day, when they are not yet enough.
        """
        units = self.units(days)
        if (
            units
            and days
            and self.traffic
            and self.by_duration.lengths
            and (exact := self.exact_days())
        ):
            return max(units, math.ceil(self.traffic.units(exact - self.wait)))
        return units

    def weeks(self) -> int | None:
        """The days of the fewest whole weeks that are enough, a week of exposure at least."""
        lengths = range(WEEK, YEAR + 1, WEEK)
        return next((d for d in lengths if d >= self.wait + WEEK and self._is_enough(d)), None)

    def exact_days(self) -> float | None:
        days = next((d for d in range(self.wait + 1, LONGEST + 1) if self._is_enough(d)), None)
        if days is None or self.traffic is None:
            return None
        before, after = (self.traffic.units(d - self.wait) for d in (days - 1, days))
        spare = (after - (self.units(days) or after)) / max(after - before, 1e-9)
        return days - min(spare, 1)

    def with_variance(
        self, factor: float, slopes: int | None = None, skewness: float | None = None
    ) -> "PowerProblem":
        noise = self.by_duration.noise
        slopes = noise.slopes if slopes is None else slopes
        skewness = noise.skewness if skewness is None or self.metric.quantile_level else skewness
        noise = replace(noise, variance=noise.variance * factor, slopes=slopes, skewness=skewness)
        return replace(self, by_duration=replace(self.by_duration, noise=noise))

    def _is_enough(self, days: int) -> bool:
        return (self.power(PlanSize(days=days)) or 0) >= self.target


def power_problems(
    spec: ExperimentSpec,
    layout: ArmLayout,
    variances: Mapping[str, VarianceByDuration],
    traffic: Traffic | None,
    effect: float | None,
    scale: float = 1.0,
) -> list[PowerProblem]:
    """One for each comparison on each metric of `variances`. `effect` is for the primary ones."""
    problems = []
    for name, variance in variances.items():
        metric, power = spec.metrics[name], spec.analysis.power
        alpha = corrected_alpha(spec, metric, layout.effects)
        level = level_of(spec.analysis, alpha)
        passed = effect and effect * scale if metric.role == "primary" else None
        for comparison in layout.comparisons:
            stated = passed or comparison.effect_on(metric)
            problem = PowerProblem(
                name,
                metric,
                comparison,
                variance,
                traffic,
                alpha,
                level,
                power,
                stated,
                scale=scale,
            )
            _require_room(problem)
            problems.append(problem)
    return problems


def corrected_alpha(spec: ExperimentSpec, metric: Metric, effects: int) -> float:
    """The level that the multiplicity correction leaves an effect that is the only real one."""
    family = effects * sum(other.role == metric.role for other in spec.metrics.values())
    return spec.analysis.alpha / (1 if metric.role == "guardrail" else family)


def level_of(analysis: AnalysisSettings, alpha: float) -> Callable[[float], float]:
    """The significance level of a look, as a function of its units."""
    if analysis.sequential:
        return sequential_level(Boundary(analysis.alpha, analysis.planned_units), alpha)
    return lambda units: alpha


def _require_room(problem: PowerProblem) -> None:
    effect, noise = problem.effect(None), problem.power_function(None).noise
    if problem.is_too_fine and problem.is_binding:
        raise ArmwiseError(
            f"metrics.{problem.name} cannot be planned for {effect:+.3g}. {problem.ties} Record "
            "the values more finely, use a capped mean or the share of rows beyond a threshold, "
            "or try sizes with armwise simulate --units N."
        )
    if effect and abs(effect) > noise.room(problem.direction):
        raise ArmwiseError(
            f"metrics.{problem.name} is {noise.level:.3g}, so it cannot change by {effect:+g}. "
            "An mde is in the metric's units; for a change of 5%, set relative_mde = 0.05."
        )
