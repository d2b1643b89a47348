"""Coverage where an effect is far from the same for every row. All data is synthetic."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from support.calibrate.markets import Market
from support.calibrate.switchback import runs_of


@dataclass(frozen=True)
class Whales(Market):
    """Rows are lognormal with sigma 2, and the effect multiplies them."""

    lift: float = 1.0

    def _outcomes(self, rng, level, covariate):
        spend = np.exp(0.15 * level + 0.5 * covariate + rng.normal(0, 2, len(level)))
        return spend, np.ones(len(level)), self.lift * spend


def estimates_and_truths(market, markets, schedules):
    rng = np.random.default_rng(0)
    for _ in range(markets):
        rows, arms = market.draw(rng, True), market.randomizer.draw(rng, schedules)
        tuned = market.tuned(rows)
        yield tuned[0].effects(runs_of(market, rows, tuned, arms), 1)[0], market.truth(rows)


@pytest.mark.parametrize(
    "market",
    [
        Whales(share=0.9, outcome="heavy", lift=-0.5),
        Whales(share=0.95, outcome="total", lift=-0.5),
        Market(share=0.95, size_spread=1.2, effect="load"),
    ],
)
def test_intervals_cover_beside_a_small_control(market):
    found = estimates_and_truths(market, 50, 20)
    covered = np.mean([own.p_value(truth) >= 0.05 for own, truth in found])
    assert 0.93 < covered < 0.995


def test_a_heavy_tail_moves_only_the_end_away_from_zero():
    ((found, _),) = estimates_and_truths(Whales(share=0.2, outcome="heavy"), 1, 20)
    without = replace(found, tail_errors=0 * found.tail_errors)
    moved = np.subtract(found.interval(0.05), without.interval(0.05))
    near, far = np.where(found.value > 0, moved, -moved[::-1])
    assert np.array_equal(found.p_value(), without.p_value())
    assert not near.any()
    assert far.min() >= 0
    assert far.max() > 0
