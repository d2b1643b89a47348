"""Caps against NumPy, and the check for extreme units."""

import re

import numpy as np
import pandas as pd
import pytest

import armwise

from support.logs import joined, per_user, shop
from support.markets import deliveries, switchback
from support.tables import analyze, check, effect, same_figures, shoppers

USERS = shoppers(1_000)


def quantile_of_non_zero(values, share):
    return np.quantile(values[values != 0], share)


def test_the_cap_is_a_quantile_of_the_non_zero_values_of_all_arms():
    cap = quantile_of_non_zero(USERS["spend"], 0.95)
    result = analyze(USERS, armwise.mean("spend", cap=0.95))
    same_figures(result.effects[0], effect(USERS.assign(spend=USERS["spend"].clip(upper=cap))))
    assert (
        f"capped at {cap:,.5g}, which changes {(USERS['spend'] > cap).sum()} of" in result.notes[0]
    )


def test_a_cap_applies_to_each_units_total_and_to_its_past():
    seen, orders = shop(400)
    after, before = per_user(seen, orders, 0, 7), per_user(seen, orders, -7, 0)["amount"]
    users = after.assign(
        amount=after["amount"].clip(upper=quantile_of_non_zero(after["amount"], 0.9)),
        x=before.clip(upper=quantile_of_non_zero(before, 0.9)),
    )
    metric = armwise.sum("amount", events="orders", within="7d", before="7d", cap=0.9)
    expected = effect(users, armwise.mean("amount", covariates=["x"]))
    same_figures(joined(seen, orders, metric).effects[0], expected)


def test_a_ratios_parts_shrink_together():
    users = USERS.copy()
    users.loc[0, ["spend", "orders"]] = 0, 5_000  # a bot, extreme only in its denominator
    parts = users[["spend", "orders"]]
    factor = (parts.apply(quantile_of_non_zero, share=0.98) / parts).min(axis=1).clip(upper=1)
    scaled = users.assign(spend=users["spend"] * factor, orders=users["orders"] * factor)
    got = effect(users, armwise.ratio("spend", "orders", cap=0.98))
    same_figures(got, effect(scaled, armwise.ratio("spend", "orders")))


def test_negative_values():
    capped = armwise.mean("spend", cap=0.99)
    gains, losses = effect(USERS, capped), effect(USERS.assign(spend=-USERS["spend"]), capped)
    assert losses.estimate == pytest.approx(-gains.estimate)
    users = USERS.copy()
    users.loc[:2, "spend"] = -50, -70, -1e7
    cap = quantile_of_non_zero(users["spend"], 0.99)
    same_figures(effect(users, capped), effect(users.assign(spend=users["spend"].clip(-cap, cap))))


def test_a_metric_of_zeros_has_nothing_to_cap():
    assert effect(USERS.assign(spend=0), armwise.mean("spend", cap=0.99)).finding == "constant"


def outlier_check(values, **options):
    """The even positions are the control."""
    table = pd.DataFrame({"arm": np.resize(["control", "new"], len(values)), "y": values})
    return check(analyze(table, armwise.mean("y", **options)), "outliers")


def alike(lift=0.0):
    """Arms with the same values, but for the lift."""
    return np.repeat(np.random.default_rng(0).gamma(2, 10, 1_000), 2) + np.tile([0, lift], 1_000)


def test_a_handful_of_units_make_a_finding():
    values = alike(0.6)
    values[1:10:2] = 400
    found = outlier_check(values)
    assert found.status == "warn"
    assert "Without 5 extreme units, m no longer shows a clear result" in found.message
    assert "cap = 0.99" in found.message


def test_one_unit_hides_a_finding_until_it_is_capped():
    values = alike(3)
    values[0] = 3_000
    assert "Without 1 extreme unit, m is clearly better" in outlier_check(values).message
    assert outlier_check(values, cap=0.99).status == "pass"


def test_one_unit_holds_most_of_the_variance():
    values = alike()
    values[0] = 3_000
    assert "less variance" in outlier_check(values).message


def with_share(values, at, share):
    """The unit `at` holds about this share of the squares of all `values`."""
    values[at] = values.mean() + np.sqrt(share / (1 - share) * len(values) * values.var())
    return values


@pytest.mark.parametrize(("share", "status"), [(0.72, "warn"), (0.55, "warn"), (0.35, "pass")])
def test_the_check_states_the_share_that_it_measured(share, status):
    found = outlier_check(with_share(alike(), 0, share))
    assert found.status == status
    stated = re.search(r"Without 1 extreme unit, m has ([\d.]+)% less variance", found.message)
    assert float(stated[1]) == pytest.approx(100 * share, abs=1)


def test_a_unit_is_judged_against_its_own_arm():
    y = np.random.default_rng(0).normal(size=5_000)
    new = np.arange(5_000) < 100
    y[0] = 17  # 72% of the estimate's variance, but 5% of all squares
    table = pd.DataFrame({"arm": np.where(new, "new", "control"), "y": y + 1e4 * new})
    assert check(analyze(table, armwise.mean("y")), "outliers").status == "warn"


def test_a_unit_that_is_extreme_only_given_its_covariate():
    x, noise = np.random.default_rng(0).normal(size=(2, 1_000))
    x[0] = 0
    y = 100 * x + with_share(noise, 0, 0.72)
    table = pd.DataFrame({"arm": np.resize(["control", "new"], 1_000), "x": x, "y": y})
    assert check(analyze(table, armwise.mean("y", covariates=["x"])), "outliers").status == "warn"


def test_a_window_that_is_extreme_only_for_its_region():
    rows = deliveries(rate=200)
    rows["minutes"] += 300 * (rows.region == rows.region.iloc[0])
    assert check(switchback(armwise.mean("minutes")).analyze(rows), "outliers").status == "pass"
    rows.loc[rows.index[500], "minutes"] += 80_000
    assert check(switchback(armwise.mean("minutes")).analyze(rows), "outliers").status == "warn"


def test_rare_conversions_and_results_on_the_edge_are_no_outliers():
    assert outlier_check(np.isin(np.arange(2_000), [1, 3, 5, 6]) * 1.0).status == "pass"
    assert outlier_check(alike(1.25)).status == "pass"


def test_ordinary_skew_seldom_warns():
    rng = np.random.default_rng(0)
    lift = np.tile([1, 1.12], 1_000)  # which puts p near alpha
    found = [outlier_check(rng.lognormal(0, 1, 2_000) * lift).status for _ in range(20)]
    assert found.count("warn") <= 1


@pytest.mark.parametrize("method", ["adjusted", "cluster"])
def test_one_row_hides_a_switchbacks_finding_until_it_is_capped(method):
    rows = deliveries(effect=3)

    def outliers(**options):
        experiment = switchback(armwise.mean("minutes", **options))
        return check(experiment.analyze(rows, method=method), "outliers")

    assert outliers().status == "pass"
    rows.loc[rows.index[rows.arm == "control"][500], "minutes"] = 9_999
    assert "Without 1 extreme unit, minutes is clearly better" in outliers().message
    assert outliers(cap=0.99).status == "pass"


@pytest.mark.parametrize("metric", [armwise.mean("late"), armwise.sum("late")])
def test_a_bots_conversions_in_one_window_are_outliers(metric):
    rows = deliveries(rate=40)
    rows["late"] = np.random.default_rng(0).random(len(rows)) < 0.1 + 0.05 * (rows.arm == "new")
    assert check(switchback(metric).analyze(rows), "outliers").status == "pass"
    bot = rows[rows.arm == "control"].iloc[[500] * 400].assign(late=True)
    message = check(switchback(metric).analyze(pd.concat([rows, bot])), "outliers").message
    assert "Without 1 extreme unit, minutes is clearly better" in message
    assert "cap" not in message


@pytest.mark.parametrize("metric", [armwise.mean("late"), armwise.sum("late")])
def test_a_switchbacks_rare_events_are_no_outliers(metric):
    rows = deliveries()
    rows["late"] = rows.index.isin(rows.index[rows.arm == "new"][::300])
    assert check(switchback(metric).analyze(rows), "outliers").status == "pass"


@pytest.mark.parametrize(("added", "status"), [(2_500, "warn"), (0, "pass")])
def test_a_unit_that_is_extreme_only_within_its_stratum(added, status):
    users = shoppers(2_000)
    users["tier"] = (users["user"] // 2 % 4).astype(str).mask(users["user"] % 25 == 7)
    users["spend"] = users["before"] + 3_000 * users["tier"].astype(float).fillna(5)
    users.loc[1, "spend"] += added
    assert check(analyze(users, strata=["tier"]), "outliers").status == status
