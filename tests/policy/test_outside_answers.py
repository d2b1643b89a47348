"""The models and estimators against scikit-learn, statsmodels and their definitions."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import brentq, minimize
from scipy.special import expit
from scipy.stats import binom, ttest_1samp
from sklearn.linear_model import Lasso as OutsideLasso
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from armwise.policy.models.crossfit import FOLDS, cross_fit, transformed_losses
from armwise.policy.models.learners import (
    AverageEffects,
    CausalKNN,
    Lasso,
    LogitLasso,
    UserRegressor,
    cells_of,
    fit_average,
)
from armwise.policy.models.sample import ActionWeights, FeatureRows, TrainingSample, centred_terms
from armwise.policy.models.values import OffPolicyEvaluator, linearized
from armwise.policy.policy_value import payback_of

SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def sample_of(design, sizes, binary=False, seed=0):
    rng, sizes = np.random.default_rng(seed), np.array(sizes)
    arm = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(len(arm), 3)).astype(np.float32)
    y = x[:, 1] * 0.5 + design[arm, 0] * (0.3 + x[:, 0]).astype(float)
    y = (rng.random(len(y)) < expit(y)).astype(float) if binary else y + rng.normal(size=len(y))
    zeros, terms = np.zeros_like(arm), centred_terms(design, sizes)
    return TrainingSample(
        FeatureRows(x, cells_of(x, x)), x[:, :0], arm, zeros, y, sizes[None] / len(y), terms
    )


def crossed(terms, x):
    return (terms[:, :, None] * x[:, None, :]).reshape(len(x), -1)


def test_the_average_model_is_least_squares():
    sample = sample_of(np.eye(3)[:, 1:], [900, 500, 600])
    outside = sm.OLS(sample.y, np.hstack([np.eye(3)[sample.arm], sample.points.x])).fit().params
    average = fit_average(sample)
    assert [*average.effects, *average.slopes] == pytest.approx(outside, abs=1e-3)


@pytest.mark.parametrize("setting", [0.0, 1.0, 3.0])
def test_linear_and_lasso(setting):
    sample = sample_of(SQUARE, [700, 400, 500, 400])
    x, y, size = sample.points.x.astype(float), sample.y, len(sample.y)
    terms = crossed(sample.terms[sample.arm, 1:], x)
    scale = np.linalg.norm(terms, axis=0)
    model = OutsideLasso(setting * y.std() / size, fit_intercept=False, tol=1e-12)
    model = model if setting else LinearRegression(fit_intercept=False)
    model.fit(sm.OLS(terms / scale, x).fit().resid, sm.OLS(y, x).fit().resid)
    (response,) = Lasso(size).fit(sample, y, [setting])
    own = response(sample.points)[np.arange(size), sample.arm]
    assert own == pytest.approx(terms / scale @ model.coef_, abs=2e-3)


def test_logit_lasso_minimises_the_penalised_likelihood():
    sample = sample_of(np.array([[0], [1]]), [1_500, 1_500], binary=True)
    x, y = sm.add_constant(sample.points.x.astype(float)), sample.y
    design = crossed(sample.terms[sample.arm], x)
    found = np.zeros(8)

    def objective(parts, penalty):
        odds = design @ (parts[:8] - parts[8:])
        return (np.logaddexp(0, odds) - y * odds).sum() + np.tile(penalty, 2) @ parts

    for _ in range(4):
        chance = expit(design @ found)
        penalty = 1.5 * np.sqrt(chance * (1 - chance) @ design**2) * (np.arange(8) > 4)
        parts = minimize(objective, np.zeros(16), (penalty,), bounds=[(0, None)] * 16, tol=1e-13).x
        found = parts[:8] - parts[8:]
    effect = np.diff(expit(x @ (sample.terms @ found.reshape(2, 4)).T)).ravel()
    (response,) = LogitLasso(len(y)).fit(sample, y, [1.5])
    assert np.diff(response(sample.points)).ravel() == pytest.approx(
        effect - effect.mean(), abs=1e-3
    )


def test_neighbours_are_exact_where_each_unit_has_its_own_cell():
    sample = sample_of(np.array([[0], [1]]), [80, 120])
    x = sample.points.x
    (response,) = CausalKNN(x).fit(sample, sample.y, [1 / 8])
    for arm, (rows, k) in enumerate(zip(sample.by_arm, (10, 15), strict=True)):
        outside = KNeighborsRegressor(k).fit(x[rows].astype(float), sample.y[rows]).predict(x)
        assert response(sample.points)[:, arm] == pytest.approx(outside)


def test_a_regressor_shares_strength_between_arms():
    sample = sample_of(SQUARE, [100] * 4)
    (response,) = UserRegressor(KNeighborsRegressor(), 0).fit(sample, sample.y, [0])
    own = response(sample.points)
    assert own[:, 3] - own[:, 2] == pytest.approx(own[:, 1] - own[:, 0])


def test_the_loss_of_two_arms_is_that_of_the_transformed_outcome():
    sample = sample_of(np.array([[0], [1]]), [1_600, 400], binary=True)
    effect = sample.points.x[:, 0].astype(float)
    transformed = sample.y * (sample.arm - 0.2) / (0.2 * 0.8)
    outside = 0.2 * 0.8 * ((transformed - effect) ** 2 - transformed**2).sum()
    responses = [None, lambda points: 7 + points.x[:, [0]] * np.array([0, 1])]
    losses = transformed_losses(sample, AverageEffects(np.zeros(3), np.zeros(2)), responses)
    assert losses == pytest.approx([0, outside])


def fitted(sample):
    options = ActionWeights(np.eye(2), np.full(2, True), 0, 1)
    families = {"lasso": Lasso(len(sample.y))}
    return cross_fit(sample, families, options, np.random.default_rng(0), lambda share: None)


def test_values_follow_their_definitions():
    sample = sample_of(np.array([[0], [1]]), [1_500, 500])
    fit, y, chance = fitted(sample), sample.y, np.array([0.75, 0.25])[sample.arm]
    evaluator = OffPolicyEvaluator(sample, fit, linearized(y, np.ones(len(y))), is_learned=False)
    option = fit.choices["personalized"].option
    match = option == sample.arm
    erupt = sm.WLS(y[match], np.ones(match.sum()), 1 / chance[match]).fit(cov_type="HC0")
    assert evaluator.erupt("personalized").estimate == pytest.approx(erupt.params[0])
    control = y[sample.arm == 0]
    assert evaluator.erupt("baseline").std_error == pytest.approx(
        control.std() / 1_500**0.5, rel=1e-3
    )

    predicted = np.empty(len(y))
    for k in range(FOLDS):
        own, x = fit.fold == k, sample.points.x.astype(float)
        model = LinearRegression().fit(np.c_[x, sample.arm][~own], y[~own])
        predicted[own] = model.predict(np.c_[x, option][own])
    outside = np.mean(predicted + match * (y - predicted) / chance)
    assert evaluator.doubly_robust({"personalized": 1}).estimate == pytest.approx(outside, abs=1e-4)
    assert evaluator.mean_prediction("personalized") == pytest.approx(predicted.mean(), abs=1e-3)


def payback_in(sample, cost, rule, is_learned=True):
    """In periods, of a rule that is learned on the margin."""
    fit, ones = fitted(sample), np.ones(len(cost))
    margin = OffPolicyEvaluator(sample, fit, linearized(sample.y, ones), is_learned)
    cost = OffPolicyEvaluator(sample, fit, linearized(cost, ones), is_learned=False)
    return fit, payback_of(rule, cost, margin, 1, 0.05)


@pytest.mark.parametrize("rule", ["best_single", "personalized"])
def test_a_payback_interval_holds_the_periods_that_no_t_test_rejects(rule):
    sample = sample_of(np.array([[0], [1]]), [4_000, 4_000])
    x, arm = sample.points.x.astype(float), sample.arm
    cost = 2 * arm + 0.5 * sample.y + np.random.default_rng(1).normal(size=len(arm))
    fit, found = payback_in(sample, cost, rule, is_learned=False)

    def gains(y):
        """Each unit's doubly robust score under the rule, less that under the baseline."""
        effect, left = np.empty((2, len(y)))
        for own in (fit.fold == k for k in range(FOLDS)):
            model = LinearRegression().fit(np.c_[x, arm][~own], y[~own])
            effect[own], left[own] = model.coef_[-1], (y - model.predict(np.c_[x, arm]))[own]
        return fit.choices[rule].option * (effect + left * (2 * arm - 1) / 0.5)

    costs, margins = gains(cost), gains(sample.y)
    estimate = costs.mean() / margins.mean()
    ends = [
        brentq(lambda b: ttest_1samp(costs - b * margins, 0).pvalue - 0.05, estimate, far)
        for far in (0, 1_000)
    ]
    assert found.days == pytest.approx(estimate, rel=1e-3)
    reaches = (np.array([found.low, found.high]) - estimate) / (np.array(ends) - estimate)
    # OutOfFoldChoices that differ between folds widen an interval, and only this rule has any.
    assert ((reaches > 0.998) & (reaches < (1.05 if rule == "personalized" else 1.002))).all()


def test_a_rule_that_earns_nothing_is_seldom_sure_to_pay_back():
    runs, bounded = 100, 0
    for seed in range(runs):
        sample, rng = (
            sample_of(np.array([[0], [1]]), [450, 150], seed=seed),
            np.random.default_rng([seed, 1]),
        )
        sample.y[:] = sample.points.x[:, 1] + rng.normal(size=600)
        cost = sample.arm + 0.1 * rng.normal(size=600)
        bounded += payback_in(sample, cost, "personalized")[1].high is not None
    assert bounded <= binom.ppf(0.999, runs, 0.025)


def test_no_outcome_of_a_fold_reaches_its_own_choices():
    sample = sample_of(np.array([[0], [1]]), [400, 400])
    before = fitted(sample)
    own = before.fold == 2
    sample.y[own] *= -20
    after = fitted(sample)
    for rule in ("best_single", "personalized"):
        assert (after.choices[rule].option == before.choices[rule].option)[own].all()
    assert (after.choices["personalized"].option != before.choices["personalized"].option).any()
