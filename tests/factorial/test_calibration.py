"""Error rates by seeded simulation; docs/calibration.md has longer runs of every setting."""

import numpy as np
import pytest

from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import fit
from armwise.stats.policies.groups import Outcomes
from armwise.stats.policies.heterogeneity import heterogeneity
from armwise.stats.policies.winner import luck_of

from support.arrays import Sample, cells_of
from support.promotions import SETTINGS, SPACE, TERMS, rates

RUNS = 400
# Three Monte Carlo errors.
SLACK = 3 * (0.05 * 0.95 / RUNS) ** 0.5


@pytest.mark.parametrize("setting", [SETTINGS[0], SETTINGS[-1]], ids=lambda setting: setting.title)
def test_without_effects_every_test_holds_its_rate_and_the_winner_is_no_gain(setting):
    found = rates(setting, RUNS)
    for name in ("effects", "held_out", "groups", "slope", "heterogeneity"):
        assert found[name] == pytest.approx(0.05, abs=SLACK), name
    assert found.winner < 0.05 + SLACK
    assert found.plain_bias > 0.9
    assert abs(found.winner_bias) < 0.25


def test_with_effects_on_a_rare_outcome_intervals_cover():
    found = rates(SETTINGS[2], RUNS, with_effects=True)
    assert found.effects == pytest.approx(0.05, abs=SLACK)
    assert found.winner < 0.05 + SLACK


def test_heterogeneity_holds_its_rate_with_a_rare_outcome_and_rare_labels():
    rng, shares, p_values = np.random.default_rng(0), 1 / np.arange(1, 11), []
    for _ in range(RUNS):
        labels = np.eye(10)[rng.choice(10, 4_000, p=shares / shares.sum()), 1:]
        units = Outcomes(
            rng.integers(8, size=4_000), 1.0 * (rng.random(4_000) < 0.1), np.ones(4_000)
        )
        p_values.append(heterogeneity(units, TERMS[:8, 1:], labels).test.p_value)
    assert 0.01 < np.mean(np.array(p_values) < 0.05) < 0.05 + SLACK


def test_a_large_control_and_a_heavy_tail_give_few_false_winners():
    rng, terms, wins = np.random.default_rng(0), np.pad(TERMS, ((0, 0), (0, 1))), []
    terms[8] = [1, 0, 0, 0, 0, 0, 1]
    for _ in range(RUNS):
        arm = np.where(rng.random(10_000) < 0.5, 8, rng.integers(8, size=10_000))
        spend = (rng.random(10_000) < 0.05) * rng.lognormal(3, 1.2, 10_000)
        model = fit(cells_of(Sample(arm, spend)), terms)
        run = SPACE.best(model.coefficients[:6], 1)
        change = np.append(SPACE.terms(run), 0) - terms[8]
        (gain,) = contrasts(model, change[None], terms[8])
        luck = luck_of(SPACE, run[0], change, model.coefficients, model.covariance, 0.05, 0)
        wins.append(gain.estimate > 0 and luck.p_value(gain, 1) < 0.05)
    assert np.mean(wins) < 0.04
