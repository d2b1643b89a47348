"""What covariates, a cap and balance save in a switchback, or would save."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from armwise.designs.switchback.planning.candidates import WindowDesign, rebalanced
from armwise.designs.switchback.planning.evaluator import DesignEvaluator
from armwise.designs.switchback.planning.history import SlicedHistory, read_slices
from armwise.designs.switchback.planning.search import estimable
from armwise.designs.switchback.timed_rows import open_timed_rows
from armwise.metrics import Metric
from armwise.spec.inputs import Inputs
from armwise.stats.cells import FIRST_COVARIATE
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Moments
from armwise.workflows.plan.levers import (
    USUAL_CAP,
    Alternatives,
    TriedAlternatives,
    VarianceChoice,
    best_candidates,
    try_alternatives,
    usual_choices,
)
from armwise.workflows.plan.power import PowerProblem

# Refitting the predictor moves the variance by less than this.
_LEAST_REMOVED = 0.03
_UNITS_FITTED, _FEWEST_COLUMNS = 200_000, 3


def alternatives_of(
    inputs: Inputs,
    history: SlicedHistory,
    evaluator: DesignEvaluator,
    design: WindowDesign,
    names: Sequence[str],
) -> TriedAlternatives:
    """Try unused columns as covariates, and the other cap, in a second pass over the rows."""

    def attempt(unused: list[str]) -> TriedAlternatives:
        units = evaluator.evaluate(names[0], design).precision.units * len(names)
        columns = unused[: max(_UNITS_FITTED // units, _FEWEST_COLUMNS)]
        variants = {
            f"{name}, {change}": variant
            for name in names
            for change, variant in _variants(inputs.spec.metrics[name], columns).items()
        }
        wider = inputs.spec.variant(metrics=variants)
        with open_timed_rows(wider, inputs.history) as table:
            slices = read_slices(
                wider, inputs.home, table, history.regions, history.slices.period, [design]
            )
        other, cut = DesignEvaluator(wider, evaluator.layout, slices), slices.cut(design)
        variances = {}
        for title in variants:
            with suppress(NotEstimableError):
                variances[title] = other.precision(title, design, cut).variance
        found = {name: _compared(name, variances, columns) for name in names}
        few = f"Only the first {len(columns)} unused columns were tried as covariates."
        return found, [few] * (len(columns) < len(unused))

    return try_alternatives(inputs, attempt)


def _variants(metric: Metric, columns: list[str]) -> dict[str, Metric]:
    """A model of predictors is too slow to train once for each column, so all go without."""
    plain = metric.replace(predictors=())
    variants = {"as it is": plain} | {
        f"with {column}": plain.replace(covariates=(*metric.covariates, column))
        for column in columns
        if not metric.predictors
    }
    if not (metric.is_count or metric.needs_rows):
        variants["other cap"] = plain.replace(cap=None if metric.cap else USUAL_CAP)
    return variants


def _compared(name: str, variances: dict[str, float], columns: list[str]) -> Alternatives:
    if not (present := variances.get(f"{name}, as it is")):
        return Alternatives()
    removed = {c: 1 - variances.get(f"{name}, with {c}", present) / present for c in columns}
    other = variances.get(f"{name}, other cap")
    return Alternatives(best_candidates(removed, _LEAST_REMOVED), other and other / present)


def choices_of(
    evaluator: DesignEvaluator, design: WindowDesign, problem: PowerProblem, tried: Alternatives
) -> Iterator[VarianceChoice]:
    """The usual choices, and the schedule's balance."""
    spec, name = evaluator.spec, problem.name
    present = evaluator.evaluate(name, design).precision.variance

    def without(names: set[str]) -> PowerProblem:
        return problem.with_variance(_variance_without(evaluator, design, name, names) / present)

    used = set(evaluator.slices.summaries.metrics[name].covariates)
    yield from usual_choices(problem, used, spec.data.strata, without, tried)
    # With a carryover, the search has weighed balance already.
    is_balanced = design.balance != "none"
    others = [replace(design, balance="none")] if is_balanced else []
    if spec.planning.carryover is None and not is_balanced:
        others = rebalanced(design, evaluator.slices.regions)
    for other in estimable(evaluator, name, others):
        factor = evaluator.evaluate(name, other).precision.variance / present
        balance = (design if is_balanced else other).balance
        yield VarianceChoice("balance", balance, is_balanced, problem.with_variance(factor))


def _variance_without(
    evaluator: DesignEvaluator, design: WindowDesign, name: str, dropped: set[str]
) -> float:
    cut = evaluator.slices.cut(design)
    item = cut.summaries.metrics[name]
    kept = np.array([True] * FIRST_COVARIATE + [one not in dropped for one in item.covariates])
    whole = item.moments
    moments = Moments(whole.count, whole.mean[:, kept], whole.cross[:, kept][:, :, kept], None)
    slices = item.slices and replace(item.slices, sums=item.slices.sums[..., kept])
    fewer = replace(item, moments=moments, slices=slices)
    summaries = replace(cut.summaries, metrics={name: fewer})
    return evaluator.precision(name, design, replace(cut, summaries=summaries)).variance
