"""Seeded simulations on synthetic data. benchmarks/policy_calibration.py runs more of them."""

from functools import partial

import pytest
from scipy.stats import binom

from support.responders import headline, offers, promotions, rates

RUNS = 30


def most(rate):
    return binom.ppf(0.999, RUNS, rate) / RUNS


def test_the_rule_captures_most_of_the_gain():
    world = promotions(45_000, seed=0, moves=1.5)
    result, arms = world.learned()
    assert result.decision == "personalize"
    assert world.captured(arms) >= 0.85
    value = headline(result, "personalized")
    assert value.ci_low < world.worth(arms) < value.ci_high


@pytest.mark.parametrize(
    ("make", "has_gain", "sample"),
    [
        (partial(offers, 600, shares=(1,) * 6), False, None),
        (partial(offers, 600, effects=0.2, shares=(3, 1)), False, None),
        (partial(offers, 600, moves=0.5, shares=(3, 1)), True, None),
        (partial(offers, 6_000, effects=0.2, shares=(3, 1)), False, 600),
        (partial(offers, 6_000, moves=0.5, shares=(3, 1)), True, 600),
    ],
    ids=["no effects", "no heterogeneity", "heterogeneity", "sampled, none", "sampled, some"],
)
def test_claims_and_coverage(make, has_gain, sample):
    """A rule that is valued on a sample must cover its worth to all users."""
    found = rates(make, RUNS, sample)
    assert found.claims > 0.3 if has_gain else found.claims <= most(0.025)
    for rule in ("best_single", "personalized"):
        assert 1 - found[rule] <= most(0.05)
        assert abs(found[f"{rule}_bias"]) < 3.3 / RUNS**0.5
