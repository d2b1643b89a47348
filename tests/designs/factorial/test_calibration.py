"""Error rates in cases that the settings of tests/calibration/ leave out."""

import numpy as np
import pytest

import armwise
from armwise.designs.factorial.stats.winners_curse import luck_of
from armwise.designs.factorial.validation import model_status
from armwise.stats.contrasts import contrasts
from armwise.stats.model_tests import Outcomes, heterogeneity
from armwise.stats.term_regression import fit
from armwise.workflows.interim import InterimAnalysis

from support.arrays import Sample, cells_of
from support.calibrate.payback import DAYS, Offer, paybacks_of
from support.promotions import SETTINGS, SPACE, TERMS

RUNS = 400
# Three Monte Carlo errors.
SLACK = 3 * (0.05 * 0.95 / RUNS) ** 0.5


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


def test_with_a_fixed_cost_payback_reaches_as_far_as_the_skewed_margin_does():
    offer, change = Offer(SETTINGS[4], is_redeemed=False), TERMS[7] - TERMS[0]
    fits = paybacks_of(*offer.sample(np.random.default_rng(0), has_effect=True))
    (margin,) = contrasts(fits.margin, change[None], TERMS[0])
    most = margin.interval(0.05)[1]
    assert most > margin.estimate + 2.1 * margin.std_error
    (found,) = fits.of(change[None], InterimAnalysis.at(armwise.Experiment(design="ab"), 1))
    assert found.low == pytest.approx(DAYS * (change[1:] @ offer.costs) / most)


def test_an_early_look_does_not_spend_alpha_on_a_warning_about_the_model():
    spec = armwise.Experiment(design="ab", analysis={"planned_units": 1_000})
    early, last = (
        [
            model_status(p_value, InterimAnalysis.at(spec, units))
            for p_value in (0.03, 0.005, 0.0005)
        ]
        for units in (500, 1_000)
    )
    assert (early, last) == (["pass", "warn", "fail"], ["warn", "warn", "fail"])
