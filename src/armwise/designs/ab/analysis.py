"""The analysis of an A/B test from its rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime

from armwise.designs.ab import resampled
from armwise.designs.ab.estimators import METHODS, RESAMPLING, WITHOUT_COVARIATES, estimates_from
from armwise.designs.units.analysis import UnitAnalysis, left_out_note
from armwise.designs.units.population import Population, arms_of, open_experiment, size_of
from armwise.results.analysis import Arm
from armwise.workflows.analyze import Fitted
from armwise.workflows.effects import DEFAULT, Estimate


@dataclass(frozen=True)
class ABEstimator:
    """Compares each arm with the control by one method: from moments wherever those suffice."""

    method: str

    def fit(self, population: Population, name: str) -> Sequence[Estimate]:
        metric = population.spec.metrics[name]
        if metric.function:
            return resampled.statistic_estimates(population, name, metric.function)
        if metric.quantile_level:
            return resampled.quantile_estimates(
                population, name, metric.quantile_level, self.method
            )
        if self.method in RESAMPLING:
            return resampled.ratio_estimates(population, name, self.method)
        summary, strata = population.summaries[name], population.spec.data.strata
        return estimates_from(summary, list(population.shares), self.method, strata)


class ABAnalysis(UnitAnalysis):
    method_kind = "an A/B method"
    if_split_changed = "If that was meant, give each split its start under [[phases]]."

    @property
    def estimators(self) -> Mapping[str, ABEstimator]:
        return {method: ABEstimator(method) for method in (*METHODS, *RESAMPLING)}

    @property
    def arm_columns(self) -> Sequence[str]:
        return [str(self.spec.data.arm)]

    def read(self) -> AbstractContextManager[Population]:
        return open_experiment(self.inputs)

    def arms(self, data: Population) -> Sequence[Arm]:
        """Each arm's planned share is that of its phases, weighted by their units."""
        phases, units = data.by_phase().values(), size_of(data)

        def share(arm: str) -> float:
            return sum(size_of(phase) / units * phase.shares[arm] for phase in phases)

        return [replace(arm, planned_share=share(arm.arm)) for arm in arms_of(data)]

    def by_phase(self, data: Population) -> Mapping[datetime | None, Population]:
        return data.by_phase() if self.spec.phases else {}

    def cumulative_method(self, method: str) -> str:
        return DEFAULT if method in RESAMPLING else method

    def metric_note(
        self, data: Population, metric: str, estimates: Sequence[Estimate]
    ) -> str | None:
        if self.spec.metrics[metric].function:  # it counts only the units that have rows
            return None
        kept = estimates[0].units[1] + sum(estimate.units[0] for estimate in estimates)
        return left_out_note(data, metric, kept)

    def notes(self, fitted: Fitted[Population]) -> Iterator[str]:
        yield from super().notes(fitted)
        if any(fitted.data.covariates.values()) and fitted.method in WITHOUT_COVARIATES:
            yield f"The method {fitted.method} does not adjust for covariates or strata."
