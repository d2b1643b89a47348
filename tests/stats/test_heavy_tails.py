"""The end of an interval that a large effect on a heavy tail moves, against sums over the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import armwise
from armwise.designs.factorial.stats.winners_curse import Luck
from armwise.stats.contrasts import periods, skewed_scores
from armwise.stats.inference import ArmValue, Difference, RatioOfEstimates
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.resampling.statistic import ArmRows, statistic_bootstrap
from armwise.stats.tails import away_from_zero

from support.calibrate import samples
from support.promotions import analyze

METRICS = {"y": armwise.mean("y", covariates=["x"])}


def whales(share, units=180):
    """Synthetic. Arms this small have a cell per unit, so that leverage is exact."""
    sample = samples.whales(share, 2, units=units).draw(np.random.default_rng(0), lift=2)
    arm = np.where(sample.arm, "on", "control")
    return pd.DataFrame({"arm": arm, "y": sample.numerator, "x": sample.numeric[0]})


def ab_effect(table, metrics=METRICS):
    experiment = armwise.Experiment(design="ab", data={"arm": "arm"}, metrics=metrics)
    return experiment.analyze(table).effects[0]


def factorial(table):
    levels = table.assign(a=table.pop("arm"), b=np.resize(["b0", "b1"], len(table)))
    return analyze(levels, METRICS, factors={"a": ["control", "on"], "b": ["b0", "b1"]})


def factorial_effect(table):
    return factorial(table.copy()).effects[0]


def stretched(effect, variance, skewness):
    return stats.t.ppf(0.975, effect.df) * (1 + 0.75 * min(skewness, 1)) * variance**0.5


def unseen(effect, skewness, gap):
    return np.log(40) * skewness / 180 * (gap + skewness * effect.std_error)


def test_equal_arms_reach_further_by_the_skewness_of_their_difference():
    table = whales(0.5)
    found, arms = ab_effect(table, {"y": armwise.mean("y")}), table.groupby("arm").y
    variances = arms.var() / 90
    third = stats.skew(table.y - arms.transform("mean")) * variances**1.5 / 90**0.5
    skewness = (third["on"] - third["control"]) / variances.sum() ** 1.5
    assert skewness > 0.2
    reach = stretched(found, variances.sum(), skewness)
    reach += unseen(found, stats.skew(table.y - arms.transform("mean")), arms.std().diff()["on"])
    assert found.ci_high - found.estimate == pytest.approx(reach, rel=1e-8)

    welch = stats.ttest_ind(*(arms.get_group(arm) for arm in ("on", "control")), equal_var=False)
    assert found.p_value == pytest.approx(welch.pvalue, rel=1e-8)
    assert found.ci_low == pytest.approx(welch.confidence_interval().low, rel=1e-8)


def test_a_factorial_adds_the_distance_to_a_slope_per_arm():
    table = whales(0.5)
    found = factorial_effect(table)
    table = table.assign(b=np.resize([0, 1], 180), x=table.x - table.x.mean())
    model = smf.ols("y ~ arm + b + x", table).fit(cov_type="HC2")
    table["residual"], table["noise"] = model.resid, model.het_scale
    plain = smf.ols("y ~ arm + b", table).fit()
    common, drift, third, variance, gap = abs(model.params["x"]), 0, 0, 0, 0
    for (arm, _), own in table.groupby(["arm", "b"]):
        sign, slope = (1 if arm == "on" else -1), np.polyfit(own.x, own.residual, 1)[0]
        extra = np.clip(slope, -common, common)
        drift -= sign * extra * own.x.mean() / 2
        unexplained = own.noise.mean() - extra * slope * own.x.var(ddof=0)
        gap += sign * (unexplained + (common + extra) ** 2 * table.x.var(ddof=0)) ** 0.5 / 2
        third += sign * own.noise.sum() ** 1.5 / 45**0.5
        variance += own.noise.sum()
    skewness = max(stats.skew(plain.resid) * third / variance**1.5, 0)
    assert abs(drift) > 0.2 * found.std_error
    reach = stretched(found, model.bse["arm[T.on]"] ** 2 + drift**2, skewness)
    reach += unseen(found, stats.skew(plain.resid), gap)
    # A unit's weight is taken as its arm's, which leaves out the covariate's small part in it.
    assert found.ci_high - found.estimate == pytest.approx(reach, rel=0.02)


@pytest.mark.parametrize("share", [0.15, 0.5])
@pytest.mark.parametrize("effect_of", [ab_effect, factorial_effect])
def test_the_interval_follows_a_shift_and_a_change_of_sign(effect_of, share):
    table = whales(share)
    usual, turned = effect_of(table), effect_of(table.assign(y=-1_000 - 3 * table.y)[::-1])
    assert (turned.ci_high, turned.ci_low) == pytest.approx(
        (-3 * usual.ci_low, -3 * usual.ci_high), rel=1e-6
    )


def test_a_policys_value_keeps_its_interval_when_a_shift_changes_its_sign():
    table = whales(0.5)
    usual, shifted = (
        np.array([[own.value_low, own.value_high] for p in result for own in p.predictions])
        for result in (factorial(table.assign(y=table.y - by)).policies for by in (0, 1_000))
    )
    assert shifted + 1_000 == pytest.approx(usual, rel=1e-6)


def converted(control, treated):
    """From each arm's units and events."""
    table = pd.concat(
        pd.DataFrame({"arm": arm, "y": np.arange(units) < events})
        for arm, (units, events) in {"control": control, "on": treated}.items()
    )
    return ab_effect(table, {"y": armwise.mean("y")})


@pytest.mark.parametrize("estimate", [-1e-17, 0.0, 1e-17])
def test_rounding_does_not_pick_the_side_of_a_tie(estimate):
    assert away_from_zero(estimate, np.array([1.0, 2.0])) == (1, 2)


def test_one_more_unit_hardly_moves_the_lifts_interval():
    even, odd = (converted((1_000, 5), (units, 15)) for units in (1_000, 1_001))
    assert odd.lift_high == pytest.approx(even.lift_high, rel=0.01)


def test_an_arm_without_events_is_not_certain_to_have_lost_them_all():
    found = converted((1_000, 6), (1_000, 0))
    assert (found.lift_low, found.lift_high) == pytest.approx((-1, found.ci_high / 0.006))


def test_a_ratio_of_two_negative_totals_has_the_same_interval():
    table = whales(0.15).assign(orders=np.resize([1, 2, 5], 180))
    usual, negated = (
        ab_effect(own, {"y": armwise.ratio("y", "orders")})
        for own in (table, table.assign(y=-table.y, orders=-table.orders))
    )
    for name in ("p_value", "ci_low", "ci_high"):
        assert getattr(negated, name) == pytest.approx(getattr(usual, name))


def test_a_statistic_has_the_degrees_of_freedom_of_its_influential_units():
    values = np.random.default_rng(0).lognormal(0, 2, (2, 50))
    arms = tuple(ArmRows(np.mean, (own,), np.arange(50)) for own in values)
    found = statistic_bootstrap(arms, [Resampler(200, (arm,)) for arm in range(2)]).guard
    # A unit's pull on a mean is its deviation, so the sum of squared shares is the kurtosis / n.
    kurtosis = stats.kurtosis(values, axis=1, fisher=False)
    inverse = 1 / 49 + (kurtosis / 50 - 3 / 52) / 2
    shares = np.array([found.treated.variance, found.control.variance]) / found.variance
    assert found.df == pytest.approx(1 / (shares**2 @ inverse))
    assert found.df < 49  # the fewest that the numbers of units alone could give


def test_a_costs_tail_makes_payback_later_but_leaves_a_clear_margin_clear():
    cost, margin = (Difference(ArmValue(x, 1, 99), ArmValue(0, 0, 99), x, 1e9) for x in (5, 2.5))
    usual, heavy = (
        periods(RatioOfEstimates(5, 2.5, 1, 0, 1), skewed_scores(own, margin, 0.05))
        for own in (cost, replace(cost, tail_errors=(0.0, 2.0)))
    )
    assert heavy[:2] == usual[:2]
    assert heavy[2] > usual[2]
    # At the bound, cost less payback times margin is 1.96 errors from zero.
    assert (heavy[2] * 2.5 - 5) / np.hypot(2, heavy[2]) == pytest.approx(stats.norm.ppf(0.975))


@pytest.mark.parametrize("skewness", [-0.25, 0, 0.25])
def test_a_winners_interval_ends_at_zero_where_its_p_value_is_alpha(skewness):
    luck = Luck(0.0, np.random.default_rng(0).normal(size=(40_000, 8)).max(axis=1))
    even = Difference(ArmValue(0, 1, 9), ArmValue(0, 0, 99), 0.0, 12, skewness, pooled_error=1)
    just_clear = replace(even, estimate=luck.reach(even, 1, 0.05))
    assert luck.p_value(just_clear, 1) == pytest.approx(0.05, abs=1e-4)
