"""Intervals are for future users, whose covariates have a mean that a test only estimates.

All data are synthetic.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import armwise
from armwise.stats.adjusted import adjusted

from support.arrays import cells_of
from support.calibrate import samples
from support.markets import deliveries, switchback
from support.promotions import analyze

METRICS = {"y": armwise.mean("y", covariates=["x"])}
UNITS, Z = 2_000, stats.norm.ppf(0.975)


def users(shift=0.0, factor=1.0):
    rng = np.random.default_rng(0)
    x, is_on = rng.normal(10, 3, UNITS), np.arange(UNITS) % 2
    y = x * np.where(is_on, factor, 1) + shift * is_on + rng.normal(0, 0.3, UNITS)
    arm, level = np.where(is_on, "on", "control"), np.resize(["b0", "b0", "b1", "b1"], UNITS)
    return pd.DataFrame({"arm": arm, "b": level, "x": x, "y": y})


def ab_effect(table, method="adjusted", metrics=METRICS):
    experiment = armwise.Experiment(design="ab", data={"arm": "arm"}, metrics=metrics)
    return experiment.analyze(table, method=method).effects[0]


def factorial(table):
    factors = {"a": ["control", "on"], "b": ["b0", "b1"]}
    return analyze(table.rename(columns={"arm": "a"}), METRICS, factors=factors)


def error_of(table, ratio):
    """Of the arm's value less `ratio` times the control's, from a regression per arm."""
    centred = table.assign(x=table.x - table.x.mean())
    control, on = (smf.ols("y ~ x", own).fit(cov_type="HC2") for _, own in centred.groupby("arm"))
    of_mean = (on.params["x"] - ratio * control.params["x"]) * table.x.sem()
    return np.linalg.norm([on.bse["Intercept"], ratio * control.bse["Intercept"], of_mean])


@pytest.mark.parametrize("effect", [{"shift": 5}, {"factor": 1.5}, {"shift": -3, "factor": 2}])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_ends_are_where_a_test_with_the_covariates_mean_rejects(effect, sign):
    table = users(**effect)
    table["y"] *= sign
    found = ab_effect(table)
    assert found.std_error == pytest.approx(error_of(table, 1), rel=1e-3)
    for lift in (found.lift_low, found.lift_high):
        ratio = 1 + sign * lift
        score = abs(found.arm_value - ratio * found.control_value) / error_of(table, ratio)
        assert score == pytest.approx(Z, rel=0.01)


@pytest.mark.parametrize("effect", [{"shift": 5}, {"factor": 1.5}])
@pytest.mark.parametrize("method", ["cuped", "bootstrap"])
def test_other_methods_have_the_same_term(effect, method):
    table = users(**effect)
    found = ab_effect(table, method)
    assert found.std_error == pytest.approx(error_of(table, 1), rel=0.06)
    reach = Z * error_of(table, 1 + found.lift) / found.control_value
    assert found.lift_high - found.lift_low == pytest.approx(2 * reach, rel=0.1)


@pytest.mark.parametrize("effect", [{"shift": 5}, {"factor": 1.5}])
def test_a_factorials_lift_has_the_error_of_its_units_influences(effect):
    table = users(**effect)
    found, table = factorial(table).effects[0], table.assign(x=table.x - table.x.mean())
    model = smf.ols("y ~ arm + b + x", table).fit()
    control, change, *_ = np.linalg.pinv(model.model.exog) * model.resid.to_numpy()
    control += model.params["x"] * table.x.to_numpy() / UNITS
    reach = Z * np.linalg.norm(change - found.lift * control) / found.control_value
    assert found.lift_high - found.lift_low == pytest.approx(2 * reach, rel=0.03)


def test_a_policys_value_is_no_surer_than_the_covariates_mean():
    table = users(shift=5)
    for policy in factorial(table).policies:
        (found,) = policy.predictions
        assert found.value_high - found.value_low == pytest.approx(2 * Z * table.x.sem(), rel=0.04)


def test_a_quantiles_lift_allows_for_the_covariates_mean():
    metrics = {"y": armwise.quantile("y", 0.5, covariates=["x"])}
    table = users(shift=30)
    found = ab_effect(table, metrics=metrics)
    # Under a shift the lift is 30 over the control's median, which all units at best estimate.
    least = found.lift * np.sqrt(np.pi / 2) * table.x.sem() / found.control_value
    alone = found.std_error / found.control_value
    assert found.lift_high - found.lift_low > 2 * Z * np.hypot(least, alone)


def test_a_switchbacks_lift_allows_for_the_level_of_other_days():
    rows = deliveries(days=14, effect=20)
    rows["minutes"] += np.random.default_rng(1).normal(0, 8, 14)[rows.window // 12]
    (found,) = switchback().analyze(rows).effects
    days = (rows.minutes - 20 * (rows.arm == "new")).groupby(rows.window // 12).mean()
    low, high = stats.t.interval(0.95, 13, days.mean(), days.sem())
    assert found.lift_low < found.estimate / high < found.estimate / low < found.lift_high
    assert found.lift_high - found.lift_low < 1.3 * found.estimate * (1 / low - 1 / high)


def test_a_whale_in_another_arm_leaves_an_interval_alone():
    sample = samples.whales(0.5, 2, units=600).draw(np.random.default_rng(0), 1)
    sample = replace(sample, arm=np.arange(600) // 200, numeric=[])
    usual = adjusted(cells_of(sample), 1, 0).difference
    sample.numerator[-1] = 50 * sample.numerator[:400].std()
    found = adjusted(cells_of(sample), 1, 0).difference
    assert found.interval(0.05) == pytest.approx(usual.interval(0.05))
