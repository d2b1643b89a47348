"""Synthetic experiments without an effect that are looked at every day."""

from datetime import UTC, datetime, timedelta

import numpy as np

from armwise.common.look import FINISHED
from armwise.stats.adjusted import adjusted
from armwise.stats.inference import NotEstimableError
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import fit
from armwise.stats.sequential import Boundary
from armwise.stats.windows.design_based import DesignBased
from armwise.stats.windows.randomizer import Randomizer
from armwise.switchback.grid import Grid

from support.arrays import Sample, cells_of
from support.markets import Rush
from support.promotions import HELD_OUT, TERMS

DAYS, ALPHA = 30, 0.05


def _by_day(rng, per_day, draw, shares, test):
    arm = rng.choice(len(shares), DAYS * per_day, p=np.array(shares) / sum(shares))
    # Each day's outcomes so far; a unit adds to its own only where `draw` says so.
    for day, outcome in enumerate(draw(rng, per_day), 1):
        units = day * per_day
        try:
            yield units, test(cells_of(Sample(arm[:units], outcome[:units]))).p_value
        except NotEstimableError:
            yield units, 1.0


def _fixed(draw):
    return lambda rng, per_day: [draw(rng, DAYS * per_day).astype(float)] * DAYS


def _growing(rng, per_day):
    """Users return at their own rate, so their totals grow from look to look."""
    first, rate = np.arange(DAYS * per_day) // per_day, rng.gamma(0.5, 0.4, DAYS * per_day)
    return rng.poisson(rate * (np.arange(DAYS)[:, None] >= first)).cumsum(axis=0).astype(float)


def _ab(draw, shares=(1, 1), per_day=300):
    return lambda rng: _by_day(rng, per_day, draw, shares, lambda c: adjusted(c, 1, 0).difference)


def _factorial(rng):
    def test(cells):
        return contrasts(fit(cells, TERMS * ~HELD_OUT[:, None]), np.eye(6)[3:4], TERMS[0])[0]

    return _by_day(rng, 300, _fixed(lambda rng, n: rng.exponential(size=n)), [1] * 9, test)


def switchback_looks(runs):
    """(runs, days) each: the units and the p-values, when one market is redrawn many times."""
    rng, market, origin = np.random.default_rng(0), Rush(DAYS), datetime(2026, 5, 4, tzinfo=UTC)
    day = market.grid.layout.day
    arms, units, p_values = rng.integers(2, size=(runs, len(day))), [], []
    whole = market.moments(rng, 0 * day, 0, 1)
    for days in range(1, DAYS + 1):
        grid, kept = Grid.regular(["a", "b", "c"], origin, timedelta(hours=2), days), day < days
        measure, known = market.measure_of(whole.take(kept), grid), np.ones(kept.sum(), bool)
        test = DesignBased(measure, known, Randomizer(np.full(2, 0.5), grid.blocks("none")))
        p_values.append(test.effects(measure.under(arms[:, kept], 2), 0)[0].p_value())
        units.append(kept.sum())
    return np.tile(units, (runs, 1)), np.nan_to_num(p_values, nan=1).T


SETTINGS = {
    "A/B, normal": _ab(_fixed(lambda rng, n: rng.normal(size=n))),
    "A/B, conversion of 2%": _ab(_fixed(lambda rng, n: rng.random(n) < 0.02)),
    "A/B, heavy-tailed spend at 90/10": _ab(
        _fixed(lambda rng, n: (rng.random(n) < 0.1) * rng.lognormal(0, 1.2, n)), (9, 1)
    ),
    "A/B, orders of returning users": _ab(_growing),
    "Factorial, one level": _factorial,
}


def looks(setting, runs):
    rng = np.random.default_rng(0)
    return np.array([list(SETTINGS[setting](rng)) for _ in range(runs)]).transpose(2, 0, 1)


def ever_rejected(units, p_values):
    """The share of runs: naive; sequential with and without a planned size; and by default."""
    planned, unplanned = (
        np.array([boundary.level(size) for size in units[0]])
        for boundary in (Boundary(ALPHA, units[0, -1]), Boundary(ALPHA))
    )
    levels = (
        ALPHA,
        planned,
        unplanned,
        np.where(units[0] < FINISHED * units[0, -1], planned, ALPHA),
    )
    return [(p_values < level).any(axis=1).mean() for level in levels]
