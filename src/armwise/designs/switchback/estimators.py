"""The methods, as `analyze` and `simulate` both run them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from armwise.designs.switchback.observed import Observed
from armwise.designs.switchback.stats import regression
from armwise.designs.switchback.stats.design_based import DesignBased
from armwise.designs.switchback.stats.estimates import Estimates
from armwise.designs.switchback.stats.mixed_models import BuildUp, build_up, mlm
from armwise.designs.switchback.stats.panel import Measure, Runs, per_row, per_unit
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.designs.switchback.stats.regression import UnitAdjusted, unit
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import ROUNDING, Mask
from armwise.workflows.effects import row_estimand

Weighting = Literal["row", "unit", "between"]

WEIGHTING: dict[str, Weighting] = {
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


def measure_of(observed: Observed, name: str, metric: Metric, known: Mask) -> Measure:
    item, layout, active = observed.metrics[name], observed.grid.layout, observed.active
    if metric.is_total:
        _require_known_zeros(observed, known)
        # A unit whose every outcome was dropped is unknown, not zero.
        counted = active & known & ((item.moments.count > 0) | (observed.rows == 0))
        return per_unit(item.moments, item.offset, layout, active, counted)
    return per_row(item.moments, item.offset, layout, active)


def _require_known_zeros(observed: Observed, known: Mask) -> None:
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
    measure: Measure
    known: Mask
    randomizer: Randomizer

    @cached_property
    def default(self) -> DesignBased:
        return DesignBased(self.measure, self.known, self.randomizer)

    @cached_property
    def plain(self) -> DesignBased:
        return DesignBased(self.measure, self.known, self.randomizer, without=None)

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
            "unit": lambda: unit(panel, runs),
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

    def build_up(self, run: Runs) -> BuildUp:
        settings, panel = self.spec.switchback, self.measure.panel
        if (
            settings.region_effects
            and len(set(panel.layout.region[panel.filled])) < _FEWEST_REGIONS
        ):
            raise ArmwiseError(
                f"switchback.region_effects needs {_FEWEST_REGIONS} or more regions that switch "
                "apart. Remove it."
            )
        return build_up(panel, run, settings.arm_variances, settings.region_effects)

    def _richest_mlm(self, runs: Runs) -> list[Estimates]:
        fits = [self.build_up(runs.single(run)).estimates for run in range(len(runs.arms))]
        return [
            Estimates(*np.hstack([(fit.value, fit.std_error, fit.df) for fit in arm]))
            for arm in zip(*fits, strict=True)
        ]

    @cached_property
    def _unit_adjusted(self) -> UnitAdjusted:
        return UnitAdjusted(self.measure.panel)
