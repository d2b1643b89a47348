"""Effects that need more than moments: the bootstrap, quantiles and users' own statistics."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from armwise.ab.inferred import resampled_or_not, resampler_of
from armwise.ab.quantiles import quantile_effects
from armwise.ab.statistics import statistic_effects
from armwise.common.effects import (
    blank_effect,
    declined,
    with_covariates,
)
from armwise.common.units import Population
from armwise.data.blocks import Resampled
from armwise.data.summaries import summarize
from armwise.results.records import Arm, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.adjusted import adjusted
from armwise.stats.comparison import plain_value
from armwise.stats.inference import Difference, NotEstimableError
from armwise.stats.resampling.adjustment import adjustments
from armwise.stats.resampling.bootstrap import Bootstrap
from armwise.stats.resampling.parts import summed
from armwise.stats.resampling.poisson import quotients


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
