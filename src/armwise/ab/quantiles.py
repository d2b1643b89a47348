"""Each arm's effect on a quantile."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from armwise.ab.effects import WITHOUT_COVARIATES
from armwise.ab.inferred import RESAMPLING, resampled_or_not, resampler_of
from armwise.common.effects import (
    blank_effect,
    declined,
    estimated,
    with_covariates,
    with_notes,
)
from armwise.common.units import Population
from armwise.data.arm_rows import MetricRows
from armwise.data.blocks import Resampled
from armwise.data.summaries import summarize
from armwise.results.records import Arm, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.cells import Cells
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.quantile_shares import Cut, compare_quantiles
from armwise.stats.quantiles import ArmQuantile, Neighbourhood, QuantileDifference
from armwise.stats.resampling.adjustment import Adjustment, adjustments
from armwise.stats.resampling.bootstrap import Bootstrap
from armwise.stats.resampling.parts import summed
from armwise.stats.resampling.quantile import quantile_totals, quantiles_from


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
