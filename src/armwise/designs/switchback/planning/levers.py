"""What covariates, a cap and balance save in a switchback, or would save."""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta

import numpy as np

from armwise.designs.switchback.log import open_log
from armwise.designs.switchback.planning.candidates import WindowDesign, rebalanced
from armwise.designs.switchback.planning.evaluator import DesignEvaluator
from armwise.designs.switchback.planning.history import Past, read_slices
from armwise.designs.switchback.planning.power import WindowPowerProblem
from armwise.designs.switchback.planning.result import Stretch
from armwise.designs.switchback.planning.search import estimable
from armwise.designs.switchback.stats.precision import pooled
from armwise.designs.units.alternatives import USUAL_CAP, unused_columns
from armwise.designs.units.history import days_of, distribution_of
from armwise.designs.units.levers import lever_of
from armwise.designs.units.samples import Observed
from armwise.errors import ArmwiseError
from armwise.io.sources import column_names
from armwise.reduce.rows import wanted_columns
from armwise.results.plan import CandidateCovariate, History, Lever, MetricDistribution
from armwise.spec.fields import FrozenMap
from armwise.spec.inputs import Inputs
from armwise.spec.metric import Metric
from armwise.stats.cells import FIRST_COVARIATE
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Moments
from armwise.stats.samples import Sample
from armwise.text import joined
from armwise.workflows.plan.power import PowerProblem
from armwise.workflows.plan.sizing import Solution, held_at

_LEAST_SUGGESTED, _MOST_NAMED = 0.05, 5
# Refitting the predictor moves the variance by less; nothing known beforehand removes more.
_LEAST_REMOVED, _COPY = 0.03, 0.98
_UNITS_FITTED, _FEWEST_COLUMNS = 200_000, 3


@dataclass(frozen=True)
class Alternatives:
    """Of one metric. Each factor is the variance with the other choice, over the present one."""

    candidates: tuple[CandidateCovariate, ...] = ()  # the best first
    other_cap: float | None = None


@dataclass(frozen=True)
class Tried:
    metrics: dict[str, Alternatives] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def alternatives_of(
    inputs: Inputs, past: Past, bench: DesignEvaluator, design: WindowDesign, names: Collection[str]
) -> Tried:
    """A second pass over the rows. Advice must not cost the user the plan, so it may fail alone."""
    spec, where = inputs.spec, inputs.history
    try:
        header = column_names(where.source, wanted_columns(spec, {}), where.folder, where.key)
        if not header:  # a stream, which may not bear a second reading
            return Tried()
        units = bench.trial(next(iter(names)), design).precision.units * len(names)
        unused = unused_columns(inputs, header)
        columns = unused[: max(_UNITS_FITTED // units, _FEWEST_COLUMNS)]
        twins = {
            f"{name}, {change}": twin
            for name in names
            for change, twin in _twins(spec.metrics[name], columns).items()
        }
        wider = spec.model_copy(update={"metrics": FrozenMap(twins)})
        with open_log(wider, where) as log:
            slices = read_slices(wider, log, past.regions, past.slices.period, [design])
    except ArmwiseError as error:
        return Tried(notes=(f"No other covariates or caps were tried. {error.args[0]}",))
    other, cut, variances = DesignEvaluator(wider, bench.layout, slices), slices.cut(design), {}
    for title in twins:
        with suppress(NotEstimableError):
            variances[title] = other.precision(title, design, cut).variance
    found = {name: _compared(name, variances, columns) for name in names}
    few = f"Only the first {len(columns)} unused columns were tried as covariates."
    return Tried(found, (few,) * (len(columns) < len(unused)))


def _twins(metric: Metric, columns: list[str]) -> dict[str, Metric]:
    """A model of predictors is too slow to train once for each column, so all go without."""
    plain = metric.model_copy(update={"predictors": ()})
    twins = {"as it is": plain} | {
        f"with {column}": plain.model_copy(update={"covariates": (*metric.covariates, column)})
        for column in columns
        if not metric.predictors
    }
    if not metric.count:
        twins["other cap"] = plain.model_copy(update={"cap": None if metric.cap else USUAL_CAP})
    return twins


def _compared(name: str, variances: dict[str, float], columns: list[str]) -> Alternatives:
    if not (present := variances.get(f"{name}, as it is")):
        return Alternatives()
    removed = {c: 1 - variances.get(f"{name}, with {c}", present) / present for c in columns}
    candidates = [
        CandidateCovariate(column=column, variance_removed=removed[column])
        for column in sorted(columns, key=lambda column: -removed[column])
        if _LEAST_REMOVED <= removed[column] < _COPY
    ]
    other = variances.get(f"{name}, other cap")
    return Alternatives(tuple(candidates[:_MOST_NAMED]), other and other / present)


def levers_of(
    bench: DesignEvaluator,
    design: WindowDesign,
    question: PowerProblem,
    found: Alternatives,
    solution: Solution,
) -> list[Lever]:
    aimed = held_at(question, solution)
    levers = [
        lever_of(lever, detail, in_use, aimed, aimed.with_variance(factor), solution)
        for lever, detail, in_use, factor in _choices(bench, design, question.name, found)
        if aimed
    ]
    return [one for one in levers if one and (one.in_use or one.share_saved >= _LEAST_SUGGESTED)]


def _choices(
    bench: DesignEvaluator, design: WindowDesign, name: str, found: Alternatives
) -> Iterator[tuple[str, str, bool, float]]:
    """Each lever, whether it is in use, and what reversing that choice does to the variance."""
    spec, present = bench.spec, bench.trial(name, design).precision.variance
    used = set(bench.slices.observed.metrics[name].covariates)
    strata = used & set(spec.data.strata)
    for lever, names in (("covariates", used - strata), ("strata", strata)):
        with suppress(NotEstimableError):
            if names:
                without = _variance_without(bench, design, name, names)
                yield lever, joined(sorted(names)), True, without / present
    for best in found.candidates[:1]:
        yield "covariates", best.column, False, 1 - best.variance_removed
    if found.other_cap:
        cap = spec.metrics[name].cap
        yield "cap", f"{cap or USUAL_CAP:g}", cap is not None, found.other_cap
    # With a carryover, the search has weighed balance already, and its bias too.
    is_balanced = design.balance != "none"
    others = [replace(design, balance="none")] if is_balanced else []
    if spec.planning.carryover is None and not is_balanced:
        others = rebalanced(design, bench.slices.regions)
    for other in estimable(bench, name, others):
        factor = bench.trial(name, other).precision.variance / present
        yield "balance", (design if is_balanced else other).balance, is_balanced, factor


def _variance_without(
    bench: DesignEvaluator, design: WindowDesign, name: str, dropped: set[str]
) -> float:
    cut = bench.slices.cut(design)
    item = cut.observed.metrics[name]
    kept = np.array([True] * FIRST_COVARIATE + [one not in dropped for one in item.covariates])
    whole = item.moments
    moments = Moments(whole.count, whole.mean[:, kept], whole.cross[:, kept][:, :, kept], None)
    observed = replace(cut.observed, metrics={name: replace(item, moments=moments)})
    return bench.precision(name, design, replace(cut, observed=observed)).variance


_HEAVY_TAIL = 0.4  # of the variance, in 1% of units


def history_of(
    past: Past, bench: DesignEvaluator, design: WindowDesign, names: list[str], tried: Tried
) -> History:
    cut = bench.slices.cut(design)

    def distributions() -> Iterator[MetricDistribution]:
        for name in names:
            measure = bench.measure(name, cut)
            size = measure.panel.size[measure.panel.filled]
            total = measure.total[measure.panel.filled] + measure.level * size
            # Totals were centred for the estimator, which leaves rounding where there were zeros.
            total[np.abs(total) < 1e-9 * abs(measure.level) * size] = 0
            observed = Observed(Sample(total, size, size > 0), total / size)
            found = tried.metrics.get(name, Alternatives())
            yield distribution_of(name, observed, found.candidates)

    weekdays, daily = days_of(past.calendar)
    return History(
        rows=int(cut.observed.rows.sum()),
        units=int(cut.observed.active.sum()),
        days=bench.slices.period.days,
        metrics=tuple(distributions()),
        weekdays=weekdays,
        daily=daily,
    )


def tails(history: History, names: list[str]) -> Iterator[str]:
    for one in history.metrics:
        if one.metric in names and one.tail_share > _HEAVY_TAIL:
            yield (
                f"1% of units hold {one.tail_share:.0%} of the variance of {one.metric}. One "
                "extreme row can take such a test far outside the ranges; a cap gives a surer plan."
            )


def stretches_of(
    bench: DesignEvaluator, design: WindowDesign, question: WindowPowerProblem, days: int
) -> Iterator[Stretch]:
    weeks, first = bench.lengths(question.name, design).weeks, bench.slices.period.origin.date()
    for stretch, own in weeks.items():
        factor = own.variance / pooled(list(weeks.values())).variance
        yield Stretch(
            start=(first + timedelta(days=stretch[0])).isoformat(),
            end=(first + timedelta(days=stretch[-1])).isoformat(),
            std_error=question.std_error(days) * math.sqrt(factor),
        )
