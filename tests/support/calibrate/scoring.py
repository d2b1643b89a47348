"""From a setting's simulated runs to each method's error rates."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from armwise.stats.inference import NotEstimableError

ALPHA, RUNS = 0.05, 2_000
MOST_FALSE_POSITIVES, LEAST_COVERAGE = 0.065, 0.93


@dataclass(frozen=True)
class Outcome:
    """One method on one independent draw. A field is an array if the draw holds several results."""

    erred: object = np.nan  # a false positive, or an interval that missed; NaN if it declined
    lift_missed: object = None
    textbook_erred: object = None  # the same data by the uncorrected method
    bias: object = None  # in standard errors
    textbook_bias: object = None


@dataclass(frozen=True)
class Study:
    """`simulate(rng, has_effect, runs)` gives each draw's outcomes, by method."""

    title: str
    simulate: Callable[[np.random.Generator, bool, int], Iterable[Mapping[str, Outcome]]]

    @classmethod
    def of_runs(cls, title, run):
        """From `run(rng, has_effect)`, which draws one experiment."""
        return cls(title, lambda rng, has_effect, runs: (run(rng, has_effect) for _ in range(runs)))

    def rates(self, has_effect, runs=RUNS):
        rng = np.random.default_rng([zlib.crc32(self.title.encode()), has_effect])
        outcomes = defaultdict(list)
        for draw in self.simulate(rng, has_effect, runs):
            for method, outcome in draw.items():
                outcomes[method].append(outcome)
        return {method: Rates.of(own) for method, own in outcomes.items()}

    def scores(self, runs=RUNS):
        null, real = (self.rates(has_effect, runs) for has_effect in (False, True))
        return {method: Score(self.title, own, real.get(method)) for method, own in null.items()}


@dataclass(frozen=True)
class Mean:
    value: float
    error: float  # Monte Carlo

    @classmethod
    def of(cls, draws):
        """Results of one draw are not independent, so the error comes from the draws' totals."""
        draws = [np.asarray(draw, dtype=float) for draw in draws if draw is not None]
        totals = np.array([np.nansum(draw) for draw in draws])
        counts = np.array([np.isfinite(draw).sum() for draw in draws])
        if not counts.any():
            return None
        value = totals.sum() / counts.sum()
        return cls(value, np.linalg.norm(totals - value * counts) / counts.sum())


@dataclass(frozen=True)
class Rates:
    """The means of `Outcome`'s fields, among the runs that gave a number."""

    declined: float
    erred: Mean | None
    lift_missed: Mean | None
    textbook_erred: Mean | None
    bias: Mean | None
    textbook_bias: Mean | None

    @classmethod
    def of(cls, outcomes):
        declined = np.mean([np.isnan(np.asarray(own.erred, float)).mean() for own in outcomes])
        fields = zip(*(vars(outcome).values() for outcome in outcomes), strict=True)
        return cls(declined, *map(Mean.of, fields))


@dataclass(frozen=True)
class Score:
    """A method in a setting. A check has no interval, and so no runs with an effect."""

    title: str
    null: Rates
    real: Rates | None

    @property
    def is_fault(self):
        misses = (self.real.erred, self.real.lift_missed) if self.real else ()
        return any(1 - miss.value < LEAST_COVERAGE for miss in misses if miss) or bool(
            self.null.erred and self.null.erred.value > MOST_FALSE_POSITIVES
        )


def misses(interval, truth):
    """An end that is None is open. Multiples of a step differ from the truth in the last digits."""
    low, high = interval
    return (low is not None and truth < low - 1e-9) or (high is not None and truth > high + 1e-9)


def judged(estimate, effect, lift, textbook=None):
    """The outcome of `estimate()`, an arm against the control; `textbook` maps it to a rival."""
    try:
        found = estimate()
    except NotEstimableError:
        return Outcome()
    return Outcome(
        misses(found.interval(ALPHA), effect),
        misses(found.lift_interval(ALPHA), lift) if lift else None,
        misses(textbook(found).interval(ALPHA), effect) if textbook and not effect else None,
    )
