"""Effects that need more than moments: the bootstrap, quantiles and users' own statistics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from armwise.designs.ab.bootstrap import RESAMPLING, resampled, resampled_or_not, resampler_of
from armwise.designs.ab.estimators import WITHOUT_COVARIATES
from armwise.designs.ab.metric_rows import MetricRows, Resampled
from armwise.designs.units.population import Population
from armwise.errors import ArmwiseError
from armwise.reduce import sampling
from armwise.reduce.summaries import summarize
from armwise.reduce.units import Units
from armwise.results.analysis import Arm, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.adjusted import adjusted
from armwise.stats.cells import Cells
from armwise.stats.comparison import plain_value
from armwise.stats.inference import Difference, NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.quantiles import (
    ArmQuantile,
    Cut,
    Neighbourhood,
    QuantileDifference,
    compare_quantiles,
)
from armwise.stats.resampling.adjustment import (
    Adjustment,
    adjustments,
    quantile_totals,
    quantiles_from,
)
from armwise.stats.resampling.bootstrap import Bootstrap
from armwise.stats.resampling.poisson import quotients
from armwise.stats.resampling.statistic import (
    ArmRows,
    InParts,
    Resamplable,
    statistic_bootstrap,
    summed,
)
from armwise.text import quoted
from armwise.workflows.effects import blank_effect, declined, estimated, with_covariates, with_notes


def quantile_effects(
    name: str,
    q: float,
    spec: ExperimentSpec,
    population: Population,
    arms: Sequence[Arm],
    method: str,
) -> list[Effect]:
    units, labels = population.units, [arm.arm for arm in arms]
    covariates = population.covariates.get(name)
    if method in WITHOUT_COVARIATES:
        method, covariates = "unadjusted", []
    elif covariates is None:
        covariates = units.covariates.usable_for(spec.metrics[name], spec)
    if method not in (*RESAMPLING, "unadjusted"):
        method = "adjusted"
    rows = MetricRows.of(units, units.row_values[name])
    cuts = rows.cuts(q, labels)
    shares = rows.shares(units, name, q, cuts, labels)
    cells = summarize(shares, labels, {name: covariates})[name].cells
    source = Resampled.by(method, spec.seed, shares, shares.outcomes[name], covariates)
    metric = _Quantile(name, q, spec, method, labels, rows, cuts, cells, source)
    return [metric.effect((arm, 0)) for arm in range(1, len(arms))]


@dataclass(frozen=True)
class _Quantile:
    name: str
    q: float
    spec: ExperimentSpec
    method: str
    labels: list[str]
    rows: MetricRows
    cuts: list[Cut]
    cells: Cells  # of the share of rows below each arm's cut
    source: Resampled

    def effect(self, pair: tuple[int, int]) -> Effect:
        alpha, sizes = self.spec.analysis.alpha, list(map(self.cells.units, pair))
        label = self.labels[pair[0]]
        effect = blank_effect(self.name, self.spec.metrics[self.name], label, self.method, sizes)
        try:
            found, shares = compare_quantiles(
                self.q, self.cuts, self.cells, pair, self._near, alpha
            )
        except NotEstimableError as error:
            treated, control = map(self._plain_value, pair)
            return declined(replace(effect, arm_value=treated, control_value=control), error)
        effect = with_notes(with_covariates(effect, shares), _note_on_ties(found))
        if self.method in RESAMPLING:
            return resampled_or_not(effect, found, lambda: self._resample(found, pair), alpha)
        return estimated(replace(effect, df=found.df), found, alpha)

    def _near(self, arm: int, rows: int) -> Neighbourhood:
        return self.rows.near(self.labels[arm], self.cuts[arm], rows)

    def _plain_value(self, arm: int) -> float | None:
        return ArmQuantile(self._near(arm, 2), self.q, 0, 0).value if self.cuts[arm].rows else None

    def _resample(self, guard: QuantileDifference, pair: tuple[int, int]) -> Bootstrap:
        fits, sides = adjustments(self.cells, *pair), (guard.treated.near, guard.control.near)
        return Bootstrap(guard, *map(self._draws, pair, fits, sides))

    def _draws(self, arm: int, fit: Adjustment, near: Neighbourhood) -> Floats:
        outcome, unit = self.source.outcome, self.rows.id and self.source.units.id
        blocks = self.source.blocks(
            self.labels[arm],
            fit,
            also=[outcome.numerator, outcome.bottom],
            carry=[unit] if unit else self.rows.values,
        )
        parts, resampler = self.rows.in_blocks(blocks, near), resampler_of(self.spec, arm)
        totals = summed(lambda part, own: quantile_totals(near, *part, own), parts, resampler)
        return quantiles_from(self.q, near, fit.value, totals)


def _note_on_ties(difference: QuantileDifference) -> str | None:
    """Say so where the tie at the control's quantile is wider than the noise."""
    control = difference.control
    share = control.near.rows_at(control.value) / control.near.rows
    if share < max(2 * control.share_error, 0.01):
        return None
    return (
        f"{share:.0%} of the control's rows equal {control.value:.10g}, so this quantile moves in "
        "steps and can miss a change that a mean would show."
    )


def statistic_effects(
    name: str,
    function: Callable[..., float],
    spec: ExperimentSpec,
    units: Units,
    arms: Sequence[Arm],
) -> list[Effect]:
    rows = MetricRows.of(units, units.row_values[name])
    samples = [_sample(_checked(name, function), rows, arm.arm, spec.seed) for arm in arms]
    values = [_value(name, sample) for sample in samples]

    def effect_of(arm: int) -> Effect:
        pair = samples[arm], samples[0]
        sizes = [sample.units for sample in pair]
        effect = blank_effect(
            name, spec.metrics[name], arms[arm].arm, "bootstrap", sizes, [values[arm], values[0]]
        )
        try:
            bootstrap = statistic_bootstrap(pair, [resampler_of(spec, arm), resampler_of(spec, 0)])
        except NotEstimableError as error:
            return declined(effect, error)
        return resampled(effect, bootstrap, spec.analysis.alpha)

    notes = ["A statistic is not adjusted for strata."] * bool(spec.data.strata)
    if any(isinstance(sample, InParts) for sample in samples):
        notes.append(
            f"An arm has more than {sampling.MOST_UNITS:,} rows, so its value is the mean of the "
            "statistic over random parts that together hold all its units."
        )
    return [with_notes(effect_of(arm), *notes) for arm in range(1, len(arms))]


def _sample(function: Callable[..., float], rows: MetricRows, arm: str, seed: int) -> Resamplable:
    count, units = rows.size(arm)
    most = sampling.MOST_UNITS
    parts = min(math.ceil(count / most), units // (sampling.LEAST_SHARE * most))
    if parts > 1:
        return InParts(function, units, partial(rows.parts, arm, units / parts, f"part:{seed}"))
    nothing = (np.empty(0),) * len(rows.values), np.empty(0, np.intp)
    return ArmRows(function, *next(rows.parts(arm, units, None), nothing))


def _value(name: str, sample: Resamplable) -> float | None:
    if sample.units < 2 or not math.isfinite(value := sample.value()):
        return None
    if value and math.isclose(sample.value(copies=2), 2 * value):
        raise ArmwiseError(
            f"The function of metrics.{name} doubles when the rows do, so the larger arm would "
            "win. Return an average, or use armwise.sum for a total per unit."
        )
    return value


def _checked(name: str, function: Callable[..., float]) -> Callable[..., float]:
    def checked(*columns: Floats) -> float:
        try:
            # An undefined value is counted and reported, so NumPy need not warn of each.
            with np.errstate(all="ignore"):
                return float(function(*columns))
        except ZeroDivisionError:
            return math.nan
        except Exception as error:
            raise ArmwiseError(
                f"The function of metrics.{name} failed with {type(error).__name__}: "
                f"{quoted(error)}. It must take an array for each column and return one number."
            ) from error

    return checked


def effects_on(
    name: str, spec: ExperimentSpec, population: Population, arms: Sequence[Arm], method: str
) -> list[Effect]:
    """Each arm against the control, which comes first, before any correction for their number."""
    metric = spec.metrics[name]
    if metric.statistic:
        return statistic_effects(name, metric.statistic, spec, population.units, arms)
    if metric.q:
        return quantile_effects(name, metric.q, spec, population, arms, method)
    return _ratio_effects(name, spec, population, arms, method)


def _ratio_effects(
    name: str, spec: ExperimentSpec, population: Population, arms: Sequence[Arm], method: str
) -> list[Effect]:
    units, covariates = population.units, population.covariates[name]
    labels, outcome = [arm.arm for arm in arms], units.outcomes[name]
    summary = summarize(units, labels, {name: covariates})[name]
    cells = summary.cells
    source = Resampled.by(method, spec.seed, units, outcome, covariates)

    def resample(guard: Difference, pair: tuple[int, int]) -> Bootstrap:
        draws = []
        for arm, fit in zip(pair, adjustments(cells, *pair), strict=True):
            parts, resampler = source.blocks(labels[arm], fit).parts(), resampler_of(spec, arm)
            totals = summed(lambda part, own: own.totals(part), parts, resampler)
            draws.append(fit.value + quotients(*np.hstack(list(totals))))
        return Bootstrap(guard, *draws)

    def effect_of(pair: tuple[int, int]) -> Effect:
        sizes, values = list(map(cells.units, pair)), [plain_value(cells, arm) for arm in pair]
        effect = blank_effect(name, spec.metrics[name], labels[pair[0]], method, sizes, values)
        try:
            comparison = adjusted(cells, *pair, summary.skew_from)
        except NotEstimableError as error:
            return declined(effect, error)
        effect, guard = with_covariates(effect, comparison), comparison.difference
        return resampled_or_not(effect, guard, partial(resample, guard, pair), spec.analysis.alpha)

    return [effect_of((arm, 0)) for arm in range(1, len(arms))]
