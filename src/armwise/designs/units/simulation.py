"""Scoring the methods of an A/B or factorial test on the user's own history."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from armwise.designs.ab.bootstrap import RESAMPLING
from armwise.designs.ab.estimators import CONTROL, METHODS, WITHOUT_COVARIATES
from armwise.designs.factorial.stats.contrasts import contrasts
from armwise.designs.factorial.stats.regression import fit
from armwise.designs.units.population import EVERYONE, open_history
from armwise.designs.units.samples import Observed, observe_all, on_samples
from armwise.errors import ArmwiseError
from armwise.reduce.summaries import Summary
from armwise.results.simulation import Score, Simulation
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, whole_number
from armwise.spec.metric import Metric
from armwise.stats.cells import Cells
from armwise.stats.inference import Inference, NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.stats.power import FEWEST_IN_ARM
from armwise.stats.quantiles import compare_quantiles
from armwise.stats.resampling.adjustment import adjustments, quantile_draws
from armwise.stats.resampling.bootstrap import FEWEST_UNITS, Bootstrap, ratio_draws
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.sample_methods import Shares, SortedRows, block_totals, blocks_of
from armwise.stats.samples import SHAPES, Reducer, Sample, stacked, treated, treated_rows
from armwise.text import counted, joined
from armwise.workflows.effects import DEFAULT, row_estimand
from armwise.workflows.plan.comparisons import ArmLayout, PlannedComparison, layout_of
from armwise.workflows.plan.power import corrected_alpha, level_of, stated_effect
from armwise.workflows.simulate import ONE_LOOK, SimulationOptions, checked, planned_effect, scored


class Estimate(Protocol):
    @property
    def estimate(self) -> float: ...

    @property
    def p_value(self) -> float: ...

    def interval(self, alpha: float) -> tuple[float, float]: ...


@dataclass(frozen=True)
class PotentialOutcomes:
    """The history's units without the effect, followed by the same units with it."""

    observed: Observed

    @property
    def sample(self) -> Sample:
        return self.observed.sample

    @cached_property
    def reducer(self) -> Reducer:
        return Reducer(self.sample)

    @cached_property
    def rows(self) -> SortedRows:
        assert self.observed.unit is not None
        return SortedRows(self.observed.values, self.observed.unit, len(self.sample))


@dataclass(frozen=True)
class Run:
    """One experiment."""

    world: PotentialOutcomes
    units: Indices
    arm: Indices
    seed: tuple[int, ...]
    copies: Indices | None = None  # of each of `units` in that arm; None for one

    @cached_property
    def summary(self) -> Summary:
        reducer, drawn = self.world.reducer, (self.units, self.arm, self.copies)
        cells = reducer.cells(*drawn)
        return Summary(cells, cells, reducer.skew_from(cells, *drawn))


Estimator = Callable[[Run], Estimate]


@dataclass(frozen=True)
class Trials:
    layout: ArmLayout
    comparison: PlannedComparison
    units: int | None  # drawn with replacement; None takes each unit of the history once
    seed: int
    alpha: float  # of a run's intervals

    def outcomes(
        self, observed: Observed, estimators: Mapping[str, Estimator], options: SimulationOptions
    ) -> tuple[dict[str, Floats], dict[str, float]]:
        """Per method, the outcomes that `scored` takes, and the seconds that they took."""
        size, truths = len(observed.sample), [0.0, options.effect] if options.effect else [0.0]
        world = self._world(observed, options)
        draws = self._draws(observed.sample)
        found = {name: np.full((len(truths), 3, options.runs), np.nan) for name in estimators}
        seconds = dict.fromkeys(estimators, 0.0)
        for number in range(options.runs):
            units, arm, copies = next(draws)
            for scenario, truth in enumerate(truths):
                shown = units + size * self.comparison.treated[arm] if truth else units
                run = Run(world, shown, arm, (self.seed, number), copies)
                for name, estimator in estimators.items():
                    began = time.perf_counter()
                    found[name][scenario, :, number] = self._outcome(estimator, run, truth)
                    seconds[name] += time.perf_counter() - began
            options.progress((number + 1) / options.runs)
        return found, seconds

    def _draws(self, sample: Sample) -> Iterator[tuple[Indices, Indices, Indices | None]]:
        """Each run's units, their arms and their copies."""
        rng, everyone = np.random.default_rng([self.seed, 3]), np.arange(len(sample))
        bounds, ends = np.cumsum(list(self.layout.shares.values()))[:-1], sample.weights.cumsum()
        shares = np.diff(bounds, prepend=0, append=1)
        while True:
            if self.units is not None:
                sizes = rng.multinomial(self.units, shares)
                units = rng.integers(sample.units, size=self.units)
                if sample.copies is not None:
                    units = np.searchsorted(ends, units, side="right")
                yield units, np.repeat(np.arange(len(sizes)), sizes), None
            elif sample.copies is None:
                yield everyone, np.searchsorted(bounds, rng.random(len(sample))), None
            else:
                # Each copy draws its own arm, so the run has the size of the whole history.
                copies = rng.multinomial(sample.copies, shares)
                units, arm = np.nonzero(copies)
                yield units, arm, copies[units, arm]

    def _outcome(self, estimator: Estimator, run: Run, truth: float) -> tuple[float, float, float]:
        try:
            result = estimator(run)
        except NotEstimableError:
            return np.nan, np.nan, np.nan
        low, high = result.interval(self.alpha)
        return result.estimate, result.p_value, float(low <= truth <= high)

    def _world(self, observed: Observed, options: SimulationOptions) -> PotentialOutcomes:
        sample, effect = observed.sample, options.effect
        if not effect:
            return PotentialOutcomes(observed)
        if observed.unit is None:
            changed = treated(sample, effect, options.shape, np.random.default_rng([self.seed, 4]))
            return PotentialOutcomes(Observed(stacked(sample, changed), observed.values))
        rows = treated_rows(observed.values, sample.level, effect, options.shape)
        values = np.concatenate([observed.values, rows])
        unit = np.concatenate([observed.unit, observed.unit + len(sample)])
        order = np.argsort(values, kind="stable")
        return PotentialOutcomes(Observed(stacked(sample, sample), values[order], unit[order]))


def estimator_of(
    spec: ExperimentSpec,
    metric: Metric,
    layout: ArmLayout,
    comparison: PlannedComparison,
    method: str,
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


_MOST_UNITS = 20_000_000
_PER_UNIT = "per unit: the change in the average unit's value"
_TOO_LARGE = "There is no score: to resample a history this large, give a size with --units."


def simulate(inputs: Inputs, options: SimulationOptions, units: int | None) -> Simulation:
    spec = inputs.spec
    if spec.design == "ab":
        options = checked(options, "an A/B", SHAPES, list(METHODS), RESAMPLING)
    else:
        options = checked(options, "a factorial", SHAPES, [DEFAULT])
    units = None if units is None else whole_number("units", units, 2, _MOST_UNITS)
    layout = layout_of(inputs)
    with open_history(inputs) as population:
        observed, problems = observe_all(spec, population)
        available, notes = population.units.per_arm[EVERYONE], list(population.notes)
    size = units or available
    if min(size * min(layout.shares.values()), available) < FEWEST_IN_ARM:
        raise ArmwiseError(
            f"{counted(min(size, available), 'unit')} are too few to give every arm "
            f"{FEWEST_IN_ARM}. Use more history, or more units."
        )
    alpha = level_of(spec, spec.analysis.alpha)(size)
    steps = [(name, comparison) for name in spec.metrics for comparison in layout.comparisons]
    scores = [
        score
        for done, (name, comparison) in enumerate(steps)
        for score in scores_of(
            spec,
            name,
            observed.get(name) or problems[name],
            Trials(layout, comparison, units, spec.seed, alpha),
            options.part(done, len(steps)),
        )
    ]
    notes += on_samples(observed)
    if units:
        notes.append(f"Units are drawn with replacement from the history's {available:,}.")
    sparse = [name for name, own in observed.items() if own.sample.is_mostly_zero]
    if sparse and options.shape == "constant":
        notes.append(
            f"Most units have a zero in {joined(sparse)}, so the effect changes how many do, as "
            "plan assumes. --shape relative scales the other values instead."
        )
    return Simulation(
        name=spec.name,
        design=spec.design,
        alpha=alpha,
        runs=options.runs,
        shape=options.shape,
        arm=layout.comparisons[0].arm if spec.design == "ab" else None,
        units=size,
        methods=tuple(scores),
        notes=(*notes, *_notes(spec, layout)),
    )


def scores_of(
    spec: ExperimentSpec,
    name: str,
    observed: Observed | str,
    trials: Trials,
    options: SimulationOptions,
) -> list[Score]:
    """`observed` is the metric's history, or why it has none."""
    metric, comparison = spec.metrics[name], trials.comparison
    effect = stated_effect(spec, metric, comparison, options.effect)
    if effect is None and isinstance(observed, Observed):
        effect = planned_effect(metric, observed.sample.level)
    blanks = {
        method: Score(
            metric=name,
            method=method,
            factor=comparison.factor,
            level=comparison.factor and comparison.arm,
            estimand=_PER_UNIT if metric.is_total or metric.any else row_estimand(metric),
            effect=effect,
            runs=0,
        )
        for method in options.methods
    }
    if isinstance(observed, str):
        return [replace(score, note=f"There is no score: {observed}.") for score in blanks.values()]
    # Resampling weighs each unit apart, which the copies of a sampled one do not allow.
    has_copies = observed.sample.copies is not None and trials.units is None
    estimators = {
        method: estimator_of(spec, metric, trials.layout, comparison, method)
        for method in [DEFAULT, *options.methods]
        if not (has_copies and method in RESAMPLING)
    }
    try:
        outcomes, seconds = trials.outcomes(observed, estimators, replace(options, effect=effect))
    except NotEstimableError as error:
        return [replace(score, note=str(error)) for score in blanks.values()]
    return [
        scored(score, outcomes[method], trials.alpha, seconds[method] / seconds[DEFAULT])
        if method in estimators
        else replace(score, note=_TOO_LARGE)
        for method, score in blanks.items()
    ]


def _notes(spec: ExperimentSpec, layout: ArmLayout) -> list[str]:
    notes = []
    if spec.analysis.sequential:
        notes.append(ONE_LOOK)
    alphas = (corrected_alpha(spec, metric, layout.effects) for metric in spec.metrics.values())
    if min(alphas) < spec.analysis.alpha:
        notes.append(
            "Power is that of one comparison alone; plan also allows for the number of them."
        )
    return notes
