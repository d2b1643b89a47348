"""Against R (see reference/make_factorial_answers.R) and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import armwise
from armwise.stats.contrasts import periods
from armwise.stats.inference import RatioOfEstimates
from armwise.stats.model_tests import ArmValues, Outcomes, heterogeneity, misfit
from armwise.stats.term_regression import fit

from support import ROOT
from support.arrays import Sample, cells_of
from support.promotions import SETTINGS, TERMS, analyze

FOLDER = ROOT / "tests/reference"
ANSWERS = json.loads((FOLDER / "factorial_answers.json").read_text())
ROWS = pd.read_csv(FOLDER / "stores.csv")
FIRST = ROWS.query("first == 1")
FACTORS = {"a": ["a0", "a1"], "b": ["b0", "b1", "b2"], "c": ["c0", "c1"]}


def stores(table, covariates=(), **options):
    metrics = {"y": armwise.mean("y", covariates=covariates)}
    return analyze(table, metrics, {"unit": "store"}, FACTORS, **options)


def figures(result, name):
    return [getattr(effect, name) for effect in result.effects]


def test_effects_with_an_interaction_and_covariates_are_ols_with_hc2():
    result = stores(FIRST, ["before", "city"], interactions=[["a", "b"]])
    assert figures(result, "level") == ["a1", "b1", "b2", "c1", "a1 & b1", "a1 & b2"]
    for name, expected in ANSWERS["hc2"].items():
        assert figures(result, name) == pytest.approx(expected, rel=1e-8)


def test_a_mean_over_rows_is_ols_with_cr2():
    result, expected = stores(ROWS), ANSWERS["cr2"]
    assert figures(result, "estimate") == pytest.approx(expected["estimate"], rel=1e-8)
    assert figures(result, "std_error") == pytest.approx(expected["std_error"], rel=1e-8)
    # The df are a short form of Bell and McCaffrey's, which leaves out products of two units.
    assert figures(result, "df") == pytest.approx(expected["df"], rel=0.1)


def test_a_policys_value_is_its_prediction_at_the_mean_covariate():
    result = stores(FIRST, ["before"], interactions=[["a", "b"]])
    (policy,) = (p for p in result.policies if list(p.levels.values()) == ["a1", "b2", "c0"])
    (found,), expected = policy.predictions, ANSWERS["policy"]
    assert found.value == pytest.approx(expected["value"], rel=1e-8)
    # R takes the covariate's mean as known.
    slope = smf.ols("y ~ a * b + c + before", FIRST).fit().params["before"]
    error = np.hypot(expected["std_error"], slope * FIRST.before.sem())
    assert found.value_high - found.value_low == pytest.approx(4 * error, rel=0.02)


def test_the_pooled_lack_of_fit_is_the_f_test():
    terms = pd.get_dummies(FIRST[list(FACTORS)], drop_first=True).assign(one=1).astype(float)
    rows, arm = np.unique(terms, axis=0, return_inverse=True)
    own = fit(cells_of(Sample(arm, FIRST.y.to_numpy())), np.eye(12))
    values = ArmValues.of(own)
    test, expected = misfit(values, rows), ANSWERS["lack_of_fit"]
    assert (test.df, test.pooled / test.df) == pytest.approx((expected["Df"], expected["F"]))


def test_heterogeneity_is_the_robust_score_test():
    arm, top, bottom, x = SETTINGS[0].sample(np.random.default_rng(1), np.ones(5))
    plain = np.hstack([np.eye(9)[arm], x])
    products = (TERMS[arm, 1:, None] * x[:, None, :]).reshape(len(arm), -1)
    # Wooldridge's form: regress one on the residuals times the partialled-out products.
    scores = sm.OLS(products, plain).fit().resid * sm.OLS(top, plain).fit().resid[:, None]
    statistic = len(arm) - sm.OLS(np.ones(len(arm)), scores).fit().ssr
    found = heterogeneity(Outcomes(arm, top, bottom), TERMS[:, 1:], x)
    assert (found.robust, found.test.df) == pytest.approx((statistic, 15))


@pytest.mark.parametrize(
    ("cost", "margin"), [(6, 3), (6, 1), (6, -1), (6, -5), (1, 3), (-4, 3), (1, 1), (-4, -1)]
)
def test_a_payback_interval_holds_the_periods_that_no_test_rejects(cost, margin):
    grid = np.r_[0:50:0.001]
    accepted = grid[(cost - grid * margin) ** 2 <= 4 * (1 - 2 * 0.3 * grid + grid**2)]
    estimate, low, high = periods(RatioOfEstimates(cost, margin, 1, 0.3, 1), (2, 2, 2))
    if cost < -2:
        assert (estimate, low, high) == (0, 0, 0)
        return
    assert estimate == (cost / margin if margin > 0 else None)
    if not len(accepted):
        assert (low, high) == (None, None)
    else:
        assert low == pytest.approx(accepted[0], abs=0.002)
        assert high == (pytest.approx(accepted[-1], abs=0.002) if accepted[-1] < 49 else None)
