"""Error rates by seeded simulation; docs/calibration.md has longer runs of every setting."""

import pytest

from support.promotions import SETTINGS, rates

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
