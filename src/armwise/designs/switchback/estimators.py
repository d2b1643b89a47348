"""The switchback's estimators, which `analyze`, `simulate` and `plan` all run."""
# ruff: noqa: E402, ANN001

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from armwise.designs.switchback.data import OutcomeModel, SwitchbackData
from armwise.designs.switchback.effects import (
    BY_PRECISION,
    BY_ROW,
    BY_UNIT,
    SwitchbackEstimate,
    Weighting,
    inferences,
    with_plain_values,
)
from armwise.designs.switchback.result import ModelComparison
from armwise.designs.switchback.stats import regression
from armwise.designs.switchback.stats.design_based import DesignBasedModel
from armwise.designs.switchback.stats.estimates import Estimates
from armwise.designs.switchback.stats.mixed_models import NestedModels, fit_nested_models, mlm
from armwise.designs.switchback.stats.panel import PanelOutcome, Runs
from armwise.designs.switchback.stats.randomizer import FEWEST_UNITS, Randomizer
from armwise.errors import ArmwiseError
from armwise.metrics import Metric
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import ROUNDING, Mask
from armwise.text import counted
from armwise.workflows.effects import row_estimand

_FEWEST_REGIONS = 3
_TOO_FEW = f"There is no estimate: an arm has under {FEWEST_UNITS} units with a value."
_NOT_RANDOM = "This is the plain difference. Without a random schedule it has no error or p-value."
_NO_FIT = (
    "There is no estimate: the arms cannot be told apart from the method's other terms, or those "
    "leave no noise to measure."
)

# Each arm's estimates in one run, with any further fields of its `SwitchbackEstimate`.
DetailedFits = list[tuple[Estimates, dict[str, Any]]]


class SwitchbackEstimator(ABC):
    """A method of estimating each arm's effect from the units' summaries."""

    name: ClassVar[str]
    weighting: ClassVar[Weighting] = BY_ROW

    @abstractmethod
    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]: ...

    def estimand(self, metric: Metric) -> str:
        """What the method estimates, in words."""
        return self.weighting.estimand(metric)

    def fit(self, data: SwitchbackData, metric: str) -> list[SwitchbackEstimate]:
        """Estimate each arm's effect on a metric in the real run."""
        plain = [SwitchbackEstimate(arm=arm, weighting=self.weighting) for arm in data.shares][1:]
        try:
            model = data.model(metric)
        except NotEstimableError as error:
            return [estimate.declined(error) for estimate in plain]
        plain = with_plain_values(plain, model.outcome, data.arms)
        if not data.has_enough_units(model):
            return [estimate.with_notes(_TOO_FEW) for estimate in plain]
        if data.period:
            return list(map(_plain_difference, plain))
        run = data.run(model)
        fits, extras = zip(*self._fit_in_detail(model, run, data.seed), strict=True)
        found = inferences(fits, model.outcome, run, self.weighting)
        done = []
        for estimate, fit, extra, inference in zip(plain, fits, extras, found, strict=True):
            if inference is None:
                done.append(estimate.with_notes(_NO_FIT))
                continue
            details = {key: _finite(values[0]) for key, values in fit.details.items()}
            extra["details"] = details | extra.get("details", {})
            done.append(replace(estimate, inference=inference, **extra))
            done[-1] = done[-1].with_notes(self._left_out_note(model.outcome))
        return done

    def fit_runs(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        """Estimates in a batch of runs, with an entry for each arm but the control."""
        # Where the arms and covariates explain everything, what is left is rounding error.
        means = runs.means(model.outcome.panel)
        rounding = ROUNDING * np.linalg.norm(means, axis=1) / means.shape[1]
        return [
            replace(fit, std_error=np.where(fit.std_error > rounding, fit.std_error, np.nan))
            for fit in self._fit(model, runs, seed)
        ]

    def _fit_in_detail(self, model: OutcomeModel, run: Runs, seed: int) -> DetailedFits:
        return [(fit, {}) for fit in self.fit_runs(model, run, seed)]

    def _left_out_note(self, outcome: PanelOutcome) -> str | None:
        lacking = len(outcome.with_every_total.filled) - len(outcome.panel.filled)
        if self.weighting is BY_ROW or not lacking:
            return None
        return f"Left out: {counted(lacking, 'unit')} with a numerator but no denominator."


def _plain_difference(estimate: SwitchbackEstimate) -> SwitchbackEstimate:
    treated, control = (value or 0.0 for value in estimate.values)
    return replace(estimate, details={"estimate": treated - control}).with_notes(_NOT_RANDOM)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Adjusted(SwitchbackEstimator):
    """The default: a multilevel prediction is subtracted, and inference is design-based."""

    name = "adjusted"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return model.adjusted.effects(runs, seed)

    def _fit_in_detail(self, model: OutcomeModel, run: Runs, seed: int) -> DetailedFits:
        """With the variance removed from the plain difference, and the effect with carryover."""
        fits, panel = super()._fit_in_detail(model, run, seed), model.outcome.with_every_total
        bare = panel.with_covariates(np.zeros(panel.covariates.shape[1], dtype=bool))
        for (fit, extra), plain in zip(fits, regression.wls(bare, run), strict=True):
            extra["variance_removed"] = _finite(1 - (fit.std_error[0] / plain.std_error[0]) ** 2)
        if model.adjusted.sees_carryover:
            totals = inferences(model.adjusted.totals(run, seed), model.outcome, run, BY_ROW)
            for (_, extra), total in zip(fits, totals, strict=True):
                extra["with_carryover"] = total
        return fits


class AdjustedWithCarryover(SwitchbackEstimator):
    """The default's effect on a window and the next together."""

    name = "adjusted+carryover"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return model.adjusted.totals(runs, seed)


@dataclass(frozen=True)
class Multilevel(SwitchbackEstimator):
    """A random intercept per unit; on request also a variance per arm, and an effect per region."""

    name = "mlm"
    weighting = BY_PRECISION

    arm_variances: bool = False
    region_effects: bool = False

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        if not (self.arm_variances or self.region_effects):
            return mlm(model.outcome.panel, runs)
        fits = [self._nested(model, runs.single(run)).estimates for run in range(len(runs.arms))]
        return [
            Estimates(*np.hstack([(fit.value, fit.std_error, fit.df) for fit in arm]))
            for arm in zip(*fits, strict=True)
        ]

    def _fit_in_detail(self, model: OutcomeModel, run: Runs, seed: int) -> DetailedFits:
        """With the likelihood-ratio tests of the nested models, and their variance components."""
        if not (self.arm_variances or self.region_effects):
            return super()._fit_in_detail(model, run, seed)
        nested, fits = self._nested(model, run), []
        models = tuple(ModelComparison(*astuple(test)) for test in nested.tests)
        for arm, fit in enumerate(nested.estimates, 1):
            details: dict[str, Any] = {"models": models}
            if self.arm_variances:
                details["arm_unit_variance"] = float(nested.unit_variances[arm])
            if nested.effect_spreads is not None:
                details["effect_spread"] = float(nested.effect_spreads[arm - 1])
            fits.append((fit, {"details": details}))
        return fits

    def _nested(self, model: OutcomeModel, run: Runs) -> NestedModels:
        panel = model.outcome.panel
        if self.region_effects and len(set(panel.layout.region[panel.filled])) < _FEWEST_REGIONS:
            raise ArmwiseError(
                f"switchback.region_effects needs {_FEWEST_REGIONS} or more regions that switch "
                "apart. Remove it."
            )
        return fit_nested_models(panel, run, self.arm_variances, self.region_effects)


class ClusterRobust(SwitchbackEstimator):
    """Least squares on rows, with CR2 errors clustered by unit."""

    name = "cluster"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return regression.cluster(model.outcome.with_every_total, runs)


class UnitMeans(SwitchbackEstimator):
    """Welch's test on the units' means."""

    name = "unit"
    weighting = BY_UNIT

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return regression.unit(model.outcome.panel, runs)


class FixedEffects(SwitchbackEstimator):
    """Least squares on the units' means, with effects of region, time of day and week."""

    name = "unit-adjusted"
    weighting = BY_UNIT

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return model.fixed_effects(runs)


class WeightedLeastSquares(SwitchbackEstimator):
    """The units' means weighted by their rows, with HC2 errors."""

    name = "wls"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return regression.wls(model.outcome.with_every_total, runs)


class EstimatingEquations(SwitchbackEstimator):
    """GEE with exchangeable correlation within units."""

    name = "gee"
    weighting = BY_PRECISION

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return regression.gee(model.outcome.panel, runs)


class BlockBootstrap(SwitchbackEstimator):
    """Least squares on rows, with errors from resampled blocks of time."""

    name = "block-bootstrap"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return regression.block_bootstrap(model.outcome.with_every_total, runs, seed)


class RandomizationTest(SwitchbackEstimator):
    """The difference over rows, ranked among redrawn schedules."""

    name = "randomization"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return model.unadjusted.effects(runs, seed)


class IndependentRows(SwitchbackEstimator):
    """A t-test that takes rows for independent. It is invalid, and only `simulate` offers it."""

    name = "row"

    def _fit(self, model: OutcomeModel, runs: Runs, seed: int) -> list[Estimates]:
        return regression.row(model.outcome.panel, runs)


def switchback_estimators(
    arm_variances: bool = False, region_effects: bool = False
) -> dict[str, SwitchbackEstimator]:
    """The methods of `analyze` by name, the default first. The arguments extend `mlm`."""
    estimators = (
        Adjusted(),
        Multilevel(arm_variances, region_effects),
        ClusterRobust(),
        UnitMeans(),
        FixedEffects(),
        WeightedLeastSquares(),
        EstimatingEquations(),
        BlockBootstrap(),
        RandomizationTest(),
    )
    return {estimator.name: estimator for estimator in estimators}


# TRANSITIONAL
from armwise.designs.switchback.stats.panel import per_row, per_unit
from armwise.spec.experiment import ExperimentSpec

WEIGHTING: dict = {
    "adjusted": "row",
    "mlm": "between",
    "cluster": "row",
    "unit": "unit",
    "unit-adjusted": "unit",
    "wls": "row",
    "gee": "between",
    "block-bootstrap": "row",
    "randomization": "row",
}
_MOST_UNKNOWN = 0.1
_FEWEST_REGIONS = 3


def estimand(method: str, metric: Metric) -> str:
    """What a method estimates, in words."""
    if metric.is_total:
        return "per unit: the change in the total of a region in a window"
    weighting = WEIGHTING.get(method, "row")
    if weighting == "unit":
        return "per unit: the change in the average unit's value, quiet and busy units alike"
    if weighting == "between":
        return "per unit, roughly: busy units count for more, but not in proportion to their rows"
    return row_estimand(metric)


def measure_of(observed, name: str, metric: Metric, known: Mask) -> PanelOutcome:
    item, layout, active = observed.metrics[name], observed.grid.layout, observed.active
    if metric.is_total:
        _require_known_zeros(observed, known)
        # A unit whose every outcome was dropped is unknown, not zero.
        counted = active & known & ((item.moments.count > 0) | (observed.rows == 0))
        return per_unit(item.moments, item.offset, layout, active, counted)
    return per_row(item.moments, item.offset, layout, active)


def _require_known_zeros(observed, known: Mask) -> None:
    """Windows that are always empty, such as nights, do no harm; those empty by chance do."""
    layout = observed.grid.layout
    place = layout.region * (layout.slot.max() + 1) + layout.slot
    in_use = np.bincount(place, known)[place] > 0
    unknown = np.count_nonzero(observed.active & in_use & ~known)
    if unknown > _MOST_UNKNOWN * known.sum():
        raise NotEstimableError(
            f"There is no estimate: {unknown:,} windows have no rows, so their arm is unknown. "
            "Set switchback.schedule to count them as zero."
        )


@dataclass(frozen=True)
class Methods:
    """Every method on one metric. What a method tunes on the outcomes, it tunes once."""

    spec: ExperimentSpec
    measure: PanelOutcome
    known: Mask
    randomizer: Randomizer

    @cached_property
    def default(self) -> DesignBasedModel:
        return DesignBasedModel(self.measure, self.known, self.randomizer)

    @cached_property
    def plain(self) -> DesignBasedModel:
        return DesignBasedModel(self.measure, self.known, self.randomizer, without=None)

    @property
    def builds_up(self) -> bool:
        return self.spec.switchback.arm_variances or self.spec.switchback.region_effects

    def run(self, method: str, runs: Runs, seed: int) -> list[Estimates]:
        """An entry for each arm but the control."""
        panel, by_rows = self.measure.panel, self.measure.with_every_total
        methods: dict[str, Callable[[], list[Estimates]]] = {
            "adjusted": lambda: self.default.effects(runs, seed),
            "adjusted+carryover": lambda: self.default.totals(runs, seed),
            "mlm": lambda: self._richest_mlm(runs) if self.builds_up else mlm(panel, runs),
            "cluster": lambda: regression.cluster(by_rows, runs),
            "unit": lambda: regression.unit(panel, runs),
            "unit-adjusted": lambda: self._unit_adjusted(runs),
            "wls": lambda: regression.wls(by_rows, runs),
            "gee": lambda: regression.gee(panel, runs),
            "block-bootstrap": lambda: regression.block_bootstrap(by_rows, runs, seed),
            "randomization": lambda: self.plain.effects(runs, seed),
            "row": lambda: regression.row(panel, runs),
        }
        # Where the arms and covariates explain everything, what is left is rounding error.
        means = runs.means(panel)
        rounding = ROUNDING * np.linalg.norm(means, axis=1) / means.shape[1]
        return [
            replace(fit, std_error=np.where(fit.std_error > rounding, fit.std_error, np.nan))
            for fit in methods[method]()
        ]

    def unadjusted(self, runs: Runs) -> list[Estimates]:
        """The plain difference over rows, which adjustment is measured against."""
        panel = self.measure.with_every_total
        bare = panel.with_covariates(np.zeros(panel.covariates.shape[1], dtype=bool))
        return regression.wls(bare, runs)

    def build_up(self, run: Runs) -> NestedModels:
        settings, panel = self.spec.switchback, self.measure.panel
        if (
            settings.region_effects
            and len(set(panel.layout.region[panel.filled])) < _FEWEST_REGIONS
        ):
            raise ArmwiseError(
                f"switchback.region_effects needs {_FEWEST_REGIONS} or more regions that switch "
                "apart. Remove it."
            )
        return fit_nested_models(panel, run, settings.arm_variances, settings.region_effects)

    def _richest_mlm(self, runs: Runs) -> list[Estimates]:
        fits = [self.build_up(runs.single(run)).estimates for run in range(len(runs.arms))]
        return [
            Estimates(*np.hstack([(fit.value, fit.std_error, fit.df) for fit in arm]))
            for arm in zip(*fits, strict=True)
        ]

    @cached_property
    def _unit_adjusted(self) -> regression.UnitAdjusted:
        return regression.UnitAdjusted(self.measure.panel)
