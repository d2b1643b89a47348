"""Experiments that are looked at every day. A run errs if any of its looks does."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy.special import ndtr, ndtri

import armwise
from armwise.stats.adjusted import adjusted
from armwise.stats.contrasts import contrasts
from armwise.stats.inference import NotEstimableError
from armwise.workflows.interim import InterimAnalysis

from support.arrays import Sample, cells_of
from support.calibrate.factorial import model_of
from support.calibrate.markets import Market
from support.calibrate.scoring import ALPHA, Outcome, Study, misses
from support.calibrate.switchback import runs_of
from support.promotions import HELD_OUT, TERMS

DAYS, PER_DAY = 30, 300
# Each way of looking: `analysis.sequential`, and whether there is a planned size.
WAYS = {
    "Daily looks, the default": (None, True),
    "Daily looks, `sequential` with a plan": (True, True),
    "Daily looks, `sequential` without one": (True, False),
}
# A look is analysed only if a plain z gets this far toward its boundary. A test checks that.
NEAR = 0.7
_SCHEDULES_PER_MARKET = 250


@cache
def levels(per_day):
    """(ways, days): the alpha at which each look computes its interval."""

    def level(sequential, is_planned, day):
        spec = armwise.Experiment(design="ab", analysis={"sequential": sequential})
        planned = DAYS * per_day if is_planned else None
        return InterimAnalysis.at(spec, day * per_day, planned).level

    return np.array([[level(*way, day) for day in range(1, DAYS + 1)] for way in WAYS.values()])


def _outcomes(erred, naive):
    return {way: Outcome(own, textbook_erred=naive) for way, own in zip(WAYS, erred, strict=True)}


@dataclass(frozen=True)
class Stream:
    """`draw(rng, factor)` gives outcomes with the mean `factor`, or each day's totals so far."""

    draw: object
    shares: tuple = (1, 1)
    lift: float = 0.3
    means: object = 1.0  # by day, where units' totals grow

    def run(self, rng, has_effect, near=NEAR):
        shares, is_factorial = np.divide(self.shares, sum(self.shares)), len(self.shares) > 2
        arm = rng.choice(len(shares), DAYS * PER_DAY, p=shares)
        side = np.where(HELD_OUT, 2, TERMS[:, 3]).astype(int)[arm] if is_factorial else arm
        lift = self.lift * has_effect
        outcome, truth = self.draw(rng, 1 + lift * (side == 1)), lift * self.means * np.ones(DAYS)
        own, pooled = _plain_scores(outcome, side, truth)
        is_near = np.fmax(own, pooled) >= near * -ndtri(levels(PER_DAY) / 2).max(axis=0)
        erred = np.zeros(len(WAYS), dtype=bool)
        for day in np.flatnonzero(is_near):
            units = slice((day + 1) * PER_DAY)
            cells = cells_of(
                Sample(arm[units], (outcome[day] if outcome.ndim > 1 else outcome)[units])
            )
            try:
                found = _level_of(cells) if is_factorial else adjusted(cells, 1, 0).difference
            except NotEstimableError:
                continue
            erred |= [misses(found.interval(own), truth[day]) for own in levels(PER_DAY)[:, day]]
        return _outcomes(erred, (2 * ndtr(-own) < ALPHA).any())


def _level_of(cells):
    return contrasts(model_of(cells), np.eye(6)[3:4], TERMS[0])[0]


def _plain_scores(outcome, side, truth):
    """Each day's distance from the truth in standard errors: Welch's, and with one variance."""
    member = side[:, None] == np.arange(2)

    def so_far(values):
        if values.ndim > 1:
            return values @ member
        return (values[:, None] * member).reshape(DAYS, PER_DAY, 2).sum(axis=1).cumsum(axis=0)

    count = so_far(np.ones(len(side)))
    mean = so_far(outcome) / count
    variance = so_far(outcome**2) / count - mean**2
    pooled = np.average(variance, axis=1, weights=count)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        gap = np.abs(mean[:, 1] - mean[:, 0] - truth)
        return [gap / np.sqrt((own / count).sum(axis=1)) for own in (variance, pooled)]


def _returning(rng, factor):
    """Users return at their own rate, so their totals grow from look to look."""
    days = np.arange(DAYS)[:, None] >= np.arange(len(factor)) // PER_DAY
    orders = rng.poisson(DAYS * rng.gamma(0.5, 0.4, len(factor)) * factor)
    place = rng.integers(DAYS, size=orders.sum()) * len(factor)
    place += np.repeat(np.arange(len(factor)), orders)
    daily = np.bincount(place, minlength=days.size).reshape(days.shape) * days
    return daily.cumsum(axis=0, dtype=float)


def _switchback(market, rng, has_effect, count):
    at_once, day = min(count, _SCHEDULES_PER_MARKET), market.grid.layout.day
    for _ in range(count // at_once):
        rows, arms = market.draw(rng, has_effect), market.randomizer.draw(rng, at_once)
        p_values = []
        for days in range(1, DAYS + 1):
            then, own = replace(market, days=days), rows.take(day[rows.unit] < days)
            own = replace(own, unit=np.cumsum(day < days)[own.unit] - 1)
            tuned = then.tuned(own)
            runs = runs_of(then, own, tuned, arms[:, day < days])
            found = tuned[0].effects(runs, 0)[0].p_value(then.truth(own))
            is_given = then.randomizer.has_enough(runs.arms, tuned[1].panel.filled)
            p_values.append(np.where(is_given, found, 1))
        p_values = np.array(p_values)
        erred = (p_values < levels(1)[:, :, None]).any(axis=1)
        yield _outcomes(erred, (p_values < ALPHA).any(axis=0))


def _spend(rng, factor):
    return (rng.random(len(factor)) < 0.1 * factor) * 10 * rng.lognormal(-0.72, 1.2, len(factor))


STREAMS = {
    "A/B, normal": Stream(lambda rng, factor: rng.normal(factor, 5)),
    "A/B, conversion of 2%": Stream(
        lambda rng, factor: 1.0 * (rng.random(len(factor)) < 0.02 * factor), means=0.02
    ),
    "A/B, heavy-tailed spend at 90/10": Stream(_spend, (9, 1)),
    "A/B, orders of returning users": Stream(_returning, means=0.1 * np.arange(2, DAYS + 2)),
    "Factorial, one level": Stream(lambda rng, factor: rng.exponential(factor), (1,) * 9),
}
STUDIES = [
    *(Study.of_runs(title, stream.run) for title, stream in STREAMS.items()),
    Study("Switchback, 3 regions", partial(_switchback, Market(days=DAYS, hours=6))),
]
