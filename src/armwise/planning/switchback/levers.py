"""What covariates, a cap and balance save in a switchback, or would save."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from armwise.common.inputs import Inputs
from armwise.data.header import column_names
from armwise.data.rows import wanted_columns
from armwise.errors import ArmwiseError
from armwise.planning.alternatives import USUAL_CAP, unused_columns
from armwise.planning.levers import lever_of
from armwise.planning.questions import Question
from armwise.planning.sizing import Solution, held_at
from armwise.planning.switchback.bench import Bench
from armwise.planning.switchback.designs import Design, rebalanced
from armwise.planning.switchback.history import Past
from armwise.planning.switchback.search import estimable
from armwise.planning.switchback.slices import read_slices
from armwise.results.plan import Candidate, Lever
from armwise.spec.fields import FrozenMap
from armwise.spec.metric import Metric
from armwise.stats.cells import FIRST_COVARIATE
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Moments
from armwise.switchback.log import open_log
from armwise.text import joined

_LEAST_SUGGESTED, _MOST_NAMED = 0.05, 5
# Refitting the predictor moves the variance by less; nothing known beforehand removes more.
_LEAST_REMOVED, _COPY = 0.03, 0.98
_UNITS_FITTED, _FEWEST_COLUMNS = 200_000, 3


@dataclass(frozen=True)
class Alternatives:
    """Of one metric. Each factor is the variance with the other choice, over the present one."""

    candidates: tuple[Candidate, ...] = ()  # the best first
    other_cap: float | None = None


@dataclass(frozen=True)
class Tried:
    metrics: dict[str, Alternatives] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def alternatives_of(
    inputs: Inputs, past: Past, bench: Bench, design: Design, names: Collection[str]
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
    other, cut, variances = Bench(wider, bench.layout, slices), slices.cut(design), {}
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
        Candidate(column=column, variance_removed=removed[column])
        for column in sorted(columns, key=lambda column: -removed[column])
        if _LEAST_REMOVED <= removed[column] < _COPY
    ]
    other = variances.get(f"{name}, other cap")
    return Alternatives(tuple(candidates[:_MOST_NAMED]), other and other / present)


def levers_of(
    bench: Bench, design: Design, question: Question, found: Alternatives, solution: Solution
) -> list[Lever]:
    aimed = held_at(question, solution)
    levers = [
        lever_of(lever, detail, in_use, aimed, aimed.with_variance(factor), solution)
        for lever, detail, in_use, factor in _choices(bench, design, question.name, found)
        if aimed
    ]
    return [one for one in levers if one and (one.in_use or one.share_saved >= _LEAST_SUGGESTED)]


def _choices(
    bench: Bench, design: Design, name: str, found: Alternatives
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


def _variance_without(bench: Bench, design: Design, name: str, dropped: set[str]) -> float:
    cut = bench.slices.cut(design)
    item = cut.observed.metrics[name]
    kept = np.array([True] * FIRST_COVARIATE + [one not in dropped for one in item.covariates])
    whole = item.moments
    moments = Moments(whole.count, whole.mean[:, kept], whole.cross[:, kept][:, :, kept], None)
    observed = replace(cut.observed, metrics={name: replace(item, moments=moments)})
    return bench.precision(name, design, replace(cut, observed=observed)).variance
