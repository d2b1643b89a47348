"""The methods of `analyze`, applied to a simulated run."""

from collections.abc import Callable
from functools import partial

import numpy as np

from armwise.ab.effects import CONTROL, METHODS, WITHOUT_COVARIATES
from armwise.common.effects import DEFAULT
from armwise.planning.layout import Comparison, Layout
from armwise.planning.trials import Estimate, Estimator, Run
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.stats.cells import Cells
from armwise.stats.inference import Inference, NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import fit
from armwise.stats.quantile_shares import compare_quantiles
from armwise.stats.resampling.adjustment import adjustments
from armwise.stats.resampling.bootstrap import FEWEST_UNITS, Bootstrap, ratio_draws
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.resampling.quantile import quantile_draws
from armwise.stats.sample_methods import Shares, block_totals, blocks_of


def estimator_of(
    spec: ExperimentSpec, metric: Metric, layout: Layout, comparison: Comparison, method: str
) -> Estimator:
    if layout.terms is not None:
        return partial(_factorial, layout.terms, comparison.position)
    pair = comparison.position, CONTROL
    if metric.q:
        return partial(_quantile, spec, method, pair, metric.q, len(layout.shares))
    if method in METHODS:
        return lambda run: METHODS[method](run.summary, comparison.position).difference
    return partial(_bootstrap, spec, method, pair)


def _factorial(terms: Floats, position: int, run: Run) -> Estimate:
    summary, unit = run.summary, np.eye(terms.shape[1])
    (contrast,) = contrasts(fit(summary.cells, terms, summary.skew_from), unit[[position]], unit[0])
    if contrast is None:
        raise NotEstimableError("There is no estimate: the effect has no variance.")
    return contrast


def _bootstrap(spec: ExperimentSpec, method: str, pair: tuple[int, int], run: Run) -> Estimate:
    sample, cells = run.world.sample, run.summary.cells
    guard = METHODS[DEFAULT](run.summary, pair[0]).difference

    def draws(side: int) -> Floats:
        own = run.units[(run.arm == pair[side]) & sample.present[run.units]]
        block, resampler = _resampling(spec, method, run, pair[side], len(own))
        adjustment = adjustments(cells, *pair)[side]
        totals = block_totals(sample, own, block, adjustment)
        return ratio_draws(adjustment.value, totals[:, :2], resampler)

    return _resampled(guard, cells, pair, draws)


def _quantile(
    spec: ExperimentSpec, method: str, pair: tuple[int, int], q: float, arms: int, run: Run
) -> Estimate:
    sample, rows = run.world.sample, run.world.rows
    sample = sample.adjusted_for(set()) if method in WITHOUT_COVARIATES else sample
    shares = Shares.of(sample.take(run.units, run.copies), rows, run.units, run.arm, q, arms)
    guard, _ = compare_quantiles(
        q,
        [own.cut for own in shares.arms],
        shares.cells,
        pair,
        lambda arm, count: shares.arms[arm].near(count),
        spec.analysis.alpha,
    )

    def draws(side: int) -> Floats:
        own = np.flatnonzero((run.arm == pair[side]) & shares.sample.present)
        block, resampler = _resampling(spec, method, run, pair[side], len(own))
        adjustment = adjustments(shares.cells, *pair)[side]
        near = (guard.treated, guard.control)[side].near
        totals = block_totals(shares.sample, own, block, adjustment)
        in_blocks = rows.in_blocks(run.units[own], block, near)
        return quantile_draws(q, near, in_blocks, totals, adjustment.value, resampler)

    return guard if method in METHODS else _resampled(guard, shares.cells, pair, draws)


def _resampling(
    spec: ExperimentSpec, method: str, run: Run, arm: int, units: int
) -> tuple[Indices, Resampler]:
    hashes = np.random.default_rng([*run.seed, arm, 5]) if method == "buckets" else None
    return blocks_of(units, hashes), Resampler(spec.bootstrap.resamples, run.seed).branch(arm)


def _resampled(
    guard: Inference, cells: Cells, pair: tuple[int, int], draws: Callable[[int], Floats]
) -> Estimate:
    """Where resampling breaks down, the guard stands in, as it does in an analysis."""
    if min(map(cells.units, pair)) < FEWEST_UNITS:
        return guard
    bootstrap = Bootstrap(guard, draws(0), draws(1))
    return bootstrap if bootstrap.is_usable else guard
