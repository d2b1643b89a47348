"""Coverage where an effect is far from the same for every row. All data is synthetic."""

from dataclasses import replace

import numpy as np
import pytest

from support.calibrate.switchback import MARKETS, runs_of


def estimates_and_truths(market, markets, schedules):
    rng = np.random.default_rng(0)
    for _ in range(markets):
        rows, arms = market.draw(rng, True), market.randomizer.draw(rng, schedules)
        tuned = market.tuned(rows)
        yield tuned[0].effects(runs_of(market, rows, tuned, arms), 1)[0], market.truth(rows)


@pytest.mark.parametrize("title", [title for title in MARKETS if "a small control" in title])
def test_intervals_cover_beside_a_small_control(title):
    found = estimates_and_truths(MARKETS[title], 50, 20)
    covered = np.mean([own.p_value(truth) >= 0.05 for own, truth in found])
    assert 0.93 < covered < 0.995


def test_a_heavy_tail_moves_only_the_end_away_from_zero():
    ((found, _),) = estimates_and_truths(MARKETS["Very heavy tails, +100%"], 1, 20)
    without = replace(found, tail_errors=0 * found.tail_errors)
    moved = np.subtract(found.interval(0.05), without.interval(0.05))
    near, far = np.where(found.value > 0, moved, -moved[::-1])
    assert np.array_equal(found.p_value(), without.p_value())
    assert not near.any()
    assert far.min() >= 0
    assert far.max() > 0
