"""Seeded simulations of error rates and coverage. `make calibrate` runs a longer version."""

import math

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.stats.adjusted import adjusted
from armwise.stats.balance import covariate_tests
from armwise.stats.classic import cuped, linearized, welch

from support import settings
from support.arrays import cells_of
from support.calibrate import ALPHA, score
from support.tables import effect

RUNS = 1_500
# Three Monte Carlo errors: a method that holds 5% exceeds this once in 700 settings.
NOISE = 3 * math.sqrt(ALPHA * (1 - ALPHA) / RUNS)


def titled(setting):
    return setting.title


@pytest.mark.parametrize("setting", settings.HARD, ids=titled)
def test_default_holds_its_error_rate_and_coverage(setting):
    (found,) = score(setting, [adjusted], RUNS)
    assert found.covered >= 1 - ALPHA - NOISE
    assert found.lift_covered >= 1 - ALPHA - NOISE
    # An interval could also cover by being useless.
    assert found.covered <= 0.985
    if not setting.effect:
        assert found.rejected == pytest.approx(1 - found.covered)


@pytest.mark.parametrize(
    "setting", [settings.spend(0.05), settings.clusters(24, 0.5, spread=1, icc=0.05)], ids=titled
)
def test_the_settings_are_hard_enough_to_break_welch(setting):
    assert score(setting, [welch], RUNS)[0].rejected > ALPHA + NOISE


@pytest.mark.parametrize(
    ("method", "setting"),
    [
        (welch, settings.normal(40, 0.25, lift=0.05)),
        (welch, settings.basket(0.5, lift=0.1)),
        (cuped, settings.normal(400, 0.5, covariates=2, lift=0.05)),
        (cuped, settings.basket(0.5, covariate=True)),
        (linearized, settings.basket(0.5)),
    ],
    ids=lambda item: getattr(item, "title", None),
)
def test_textbook_methods_cover_on_the_data_they_are_meant_for(method, setting):
    (found,) = score(setting, [method], RUNS)
    assert found.covered == pytest.approx(1 - ALPHA, abs=NOISE)
    assert found.lift_covered == pytest.approx(1 - ALPHA, abs=NOISE)


def test_traffic_saved_is_the_true_drop_in_variance():
    # Two covariates and the noise have the variance 1 each.
    setting, rng = settings.normal(2_000, 0.5, covariates=2), np.random.default_rng(0)
    saved = [adjusted(cells_of(setting.draw(rng)), 1, 0).variance_removed for _ in range(100)]
    assert np.mean(saved) == pytest.approx(2 / 3, abs=0.005)


@pytest.mark.parametrize(
    "setting",
    [settings.whales(0.05, spread=2), settings.revenue(0.05, blanks=0.02, strata=30)],
    ids=titled,
)
def test_balance_tests_raise_few_false_alarms_on_heavy_tails(setting):
    rng = np.random.default_rng(0)
    p_values = [
        test.p_value
        for _ in range(RUNS)
        for _, test in covariate_tests(cells_of(setting.draw(rng)))
    ]
    warned = np.mean(np.array(p_values) < 0.01)
    assert warned <= 0.01 + 3 * math.sqrt(0.01 / len(p_values))


@pytest.mark.parametrize("setting", settings.HARD, ids=titled)
def test_the_simulations_score_what_analyze_reports(setting):
    sample = setting.draw(np.random.default_rng(1))
    covariates = {f"x{i}": values for i, values in enumerate(sample.numeric)}
    covariates |= {f"c{i}": pd.Categorical(values) for i, values in enumerate(sample.levels)}
    table = pd.DataFrame({"arm": sample.arm, "a": sample.numerator, **covariates})
    metric = armwise.mean("a", covariates=list(covariates))
    if sample.denominator is not None:
        table["b"] = sample.denominator
        metric = armwise.ratio("a", "b", covariates=list(covariates))
    found, direct = effect(table, metric, control=0), adjusted(cells_of(sample), 1, 0).difference
    assert (found.ci_low, found.ci_high) == pytest.approx(direct.interval(ALPHA), rel=1e-7)
    assert found.p_value == pytest.approx(direct.p_value, rel=1e-7)
