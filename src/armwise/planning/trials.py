"""Drawing experiments from the history's units, and analysing each as `analyze` would."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from armwise.common.scoring import Options
from armwise.data.summaries import Summary
from armwise.planning.layout import Comparison, Layout
from armwise.planning.samples import Observed
from armwise.stats.inference import NotEstimableError
from armwise.stats.injection import treated, treated_rows
from armwise.stats.moments import Floats, Indices
from armwise.stats.sample_methods import SortedRows
from armwise.stats.samples import Reducer, Sample, stacked


class Estimate(Protocol):
    @property
    def estimate(self) -> float: ...

    @property
    def p_value(self) -> float: ...

    def interval(self, alpha: float) -> tuple[float, float]: ...


@dataclass(frozen=True)
class World:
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

    world: World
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
    layout: Layout
    comparison: Comparison
    units: int | None  # drawn with replacement; None takes each unit of the history once
    seed: int
    alpha: float  # of a run's intervals

    def outcomes(
        self, observed: Observed, estimators: Mapping[str, Estimator], options: Options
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

    def _world(self, observed: Observed, options: Options) -> World:
        sample, effect = observed.sample, options.effect
        if not effect:
            return World(observed)
        if observed.unit is None:
            changed = treated(sample, effect, options.shape, np.random.default_rng([self.seed, 4]))
            return World(Observed(stacked(sample, changed), observed.values))
        rows = treated_rows(observed.values, sample.level, effect, options.shape)
        values = np.concatenate([observed.values, rows])
        unit = np.concatenate([observed.unit, observed.unit + len(sample)])
        order = np.argsort(values, kind="stable")
        return World(Observed(stacked(sample, sample), values[order], unit[order]))
