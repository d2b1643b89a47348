"""A quick subset of `make calibrate`, with fewer runs and so with wider bounds."""

import math

import numpy as np
import pytest

from armwise.stats.adjusted import adjusted
from armwise.stats.balance import covariate_tests
from armwise.stats.classic import cuped, linearized, welch

from support.arrays import cells_of
from support.calibrate import ab, events, factorial, looks, page, samples
from support.calibrate.families import FAMILIES
from support.calibrate.scoring import ALPHA, Mean, Outcome, Study


def noise(runs):
    """Three Monte Carlo errors: a method that holds 5% exceeds this once in 700 settings."""
    return 3 * math.sqrt(ALPHA * (1 - ALPHA) / runs)


def scores(family, words, runs):
    (study,) = (study for study in FAMILIES[family] if words in study.title)
    return study.scores(runs)


def assert_holds(score, runs):
    for rates in filter(None, (score.null, score.real)):
        assert rates.declined < 0.1
        for missed in filter(None, (rates.erred, rates.lift_missed)):
            assert missed.value <= ALPHA + noise(runs)


@pytest.mark.parametrize(
    ("words", "breaks_welch"),
    [
        ("Spend, 99% zeros; 20,000 units, 95/5", True),
        ("0.5% conversion; 20,000 units, 99/1", True),
        ("30% blank", False),
        ("(σ 1.5), a strong covariate; 4,000 units, 95/5", True),
        ("Revenue per order, a covariate", False),
        ("size spread 1.5", True),
    ],
)
def test_the_ab_default_holds_where_welch_does_not(words, breaks_welch):
    score = scores("ab", words, 600)[ab.ADJUSTED]
    assert_holds(score, 600)
    # An interval could also cover by being useless.
    assert score.real.erred.value > 0.01
    assert not breaks_welch or score.null.textbook_erred.value > ALPHA + noise(600)


@pytest.mark.parametrize(
    ("family", "words", "runs"),
    [
        ("ab", "cap 0.95", 300),
        ("ab", "(σ 0.5), 4 strata", 200),
        ("resampled", "q = 0.5, an additive effect", 150),
        ("large", "Factorial. An additive effect, a strong covariate (σ 0.5)", 150),
        ("resampled", "Mean, σ 2", 150),
        ("switchback", "Heavy tails, a small arm", 400),
        ("switchback", "Very unequal units, an effect by load, a small arm", 800),
        ("switchback", "A sum over very unequal units", 800),
        ("large", "A/B, a strong covariate; 600 units, 95/5, +100%", 1_000),
        ("large", "a strong covariate; 900 units, arms up to 8:1, -50%", 400),
        ("large", "10/10/80", 600),
        ("large", "(np.std)`, σ 2", 150),
        ("scaled", "+80% in the 15%", 200),
        ("scaled", "10% anyway; a covariate", 100),
        ("parallel", "Revenue", 300),
        ("payback", "8:1; a fixed cost", 200),
        ("looks", "heavy-tailed", 200),
    ],
)
def test_other_methods_hold_their_error_rate_and_cover(family, words, runs):
    found = scores(family, words, runs).values()
    for score in found:
        assert_holds(score, runs)
    assert any(score.null.erred.value + score.real.erred.value for score in found)
    if family == "looks":
        assert all(score.null.textbook_erred.value > 0.15 for score in found)


@pytest.mark.parametrize("study", events.STUDIES, ids=lambda study: study.title)
def test_funnels_novelty_and_relative_margins_hold_their_error_rate_and_cover(study):
    score = study.scores(300)[events.EVENTS]
    assert_holds(score, 300)
    assert score.null.erred.value + score.real.erred.value > 0


def test_a_factorial_holds_its_rates_and_its_winner_is_no_gain():
    found = scores("factorial", "correlated rows", 300)
    for score in found.values():
        assert_holds(score, 300)
    for method in (factorial.LEVELS, *factorial.CHECKS):
        assert found[method].null.erred.value >= ALPHA - noise(300)
    assert found[factorial.WINNER].null.textbook_bias.value > 0.9
    assert abs(found[factorial.WINNER].null.bias.value) < 0.25


def test_daily_looks_at_a_switchback_hold_their_error_rate():
    default, *sequential = FAMILIES["looks"][-1].rates(False, 200).values()
    assert default.textbook_erred.value > 0.15
    assert default.erred.value <= ALPHA + noise(200)
    assert max(own.erred.value for own in sequential) <= ALPHA


@pytest.mark.parametrize("title", looks.STREAMS)
def test_the_looks_that_a_simulation_skips_would_not_have_erred(title):
    for seed in range(4):
        some, every = (
            looks.STREAMS[title].run(np.random.default_rng(seed), seed % 2, near)
            for near in (looks.NEAR, 0)
        )
        assert some == every


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        (welch, samples.normal(40, 0.25)),
        (welch, samples.basket(0.5)),
        (cuped, samples.normal(400, 0.5, covariates=2)),
        (cuped, samples.basket(0.5, lift=0, covariate=True)),
        (linearized, samples.basket(0.5, lift=0)),
    ],
    ids=lambda item: getattr(item, "title", None),
)
def test_textbook_methods_cover_on_the_data_they_are_meant_for(method, setting):
    found = ab.study_of(setting, method).rates(True, 1_500)[ab.ADJUSTED]
    for missed in (found.erred, found.lift_missed) if setting.lift else (found.erred,):
        assert missed.value == pytest.approx(ALPHA, abs=noise(1_500))


def test_traffic_saved_is_the_true_drop_in_variance():
    # Two covariates and the noise have the variance 1 each.
    setting, rng = samples.normal(2_000, 0.5, covariates=2), np.random.default_rng(0)
    saved = [adjusted(cells_of(setting.draw(rng)), 1, 0).variance_removed for _ in range(100)]
    assert np.mean(saved) == pytest.approx(2 / 3, abs=0.005)


@pytest.mark.parametrize(
    "setting",
    [samples.whales(0.05, spread=2), samples.revenue(0.05, blanks=0.02, strata=30)],
    ids=lambda setting: setting.title,
)
def test_balance_tests_raise_few_false_alarms_on_heavy_tails(setting):
    rng = np.random.default_rng(0)
    p_values = [
        test.p_value
        for _ in range(1_500)
        for _, test in covariate_tests(cells_of(setting.draw(rng)))
    ]
    warned = np.mean(np.array(p_values) < 0.01)
    assert warned <= 0.01 + 3 * math.sqrt(0.01 / len(p_values))


def test_results_that_move_together_count_once_in_the_monte_carlo_error():
    alone = Mean.of([1] * 5 + [0] * 95)
    assert (alone.value, alone.error) == pytest.approx((0.05, noise(100) / 3))
    assert Mean.of([[1, 1, np.nan]] * 5 + [[0, 0, np.nan]] * 95) == alone


@pytest.mark.parametrize(
    ("errors", "is_fault"), [((13, 13), False), ((14, 0), True), ((0, 15), True)]
)
def test_a_fault_is_found_and_written_to_the_page(errors, is_fault):
    def simulate(rng, has_effect, runs):
        erred = [*(np.arange(200) < errors[has_effect]), *[np.nan] * 50]
        return [{ab.CAP: Outcome(own)} for own in erred]

    score, before = Study("Made up", simulate).scores()[ab.CAP], page.PAGE.read_text("utf-8")
    assert (score.is_fault, score.null.declined) == (is_fault, 0.2)
    after = page.rewritten(before, ab.CAP, [score])
    assert ("| Made up **Fault** |" in after) == is_fault
    assert "cap 0.95" in before
    assert "cap 0.95" not in after
    assert after.count("\n#") == before.count("\n#")


def test_the_page_has_every_setting_and_no_fault():
    text = page.PAGE.read_text("utf-8")
    titles = [study.title for studies in FAMILIES.values() for study in studies]
    assert [title for title in titles if f"| {title} |" not in text] == []
    assert "**Fault**" not in text
