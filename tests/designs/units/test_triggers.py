"""Triggered analysis, against pandas on synthetic logs."""

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise import ArmwiseError

from support.calibrate.scaled import overall_of
from support.triggered import BUYS, DAY, OPENED, START, shop, shop_test


@pytest.fixture(scope="module")
def tables():
    return shop(np.random.default_rng(1), effect=8)


def analyze(users, log, metric=None, **more):
    return shop_test(metric, **more).analyze(users, events={"log": log})


def checks(result):
    return {check.name: check for check in result.checks}


def by_hand(users, log, within=99 * DAY):
    """The triggered users, with their spend after the trigger and in the week before it."""
    rows = log.merge(users, on="user")
    opens = rows[(rows.event == "open") & (rows["at"] >= rows.seen)]
    met = users.merge(opens.groupby("user")["at"].min().rename("opened"), on="user")
    buys = log[log.event == "buy"].merge(met, on="user")
    lag = buys["at"] - buys.opened
    for name, start, end in (("spend", 0 * DAY, within), ("past", -7 * DAY, 0 * DAY)):
        totals = buys[(lag >= start) & (lag < end)].groupby("user").amount.sum()
        met[name] = met.user.map(totals).fillna(0)
    return met


def plain(table, metric, **data):
    settings = {"data": {"arm": "arm"} | data, "metrics": {"m": metric}}
    return armwise.Experiment(design="ab", **settings).analyze(table)


def assert_same(found, expected):
    for field in ("estimate", "std_error", "ci_low", "lift_high", "control_units"):
        assert getattr(found, field) == pytest.approx(getattr(expected, field))


def test_windows_before_segments_and_paths_follow_the_first_trigger(tables):
    metric = {"sum": "amount", "within": "3d", "before": "7d"}
    found = analyze(*tables, metric, data={"segments": "device"}, analysis={"path_points": 2})
    met, adjusted = by_hand(*tables, 3 * DAY), armwise.mean("spend", covariates=["past"])
    expected = plain(met, adjusted, segments="device", time="opened")
    assert_same(found["m"], expected["m"])
    assert_same(found.segments[0].effects[0], expected.segments[0].effects[0])
    first = found["m"].path[0]
    early = met[met.opened.dt.date <= first.date]
    assert first.estimate == pytest.approx(plain(early, adjusted)["m"].estimate)
    assert (found.units, found.exposed_units) == (len(met), 3_000)
    assert {check.status for check in found.checks} == {"pass"}


def test_the_effect_on_everyone_allows_for_the_share_and_is_shown(tables):
    users, log = tables
    found, met = analyze(users, log), by_hand(users, log)
    effect, share = found["m"], len(met) / len(users)
    variance = (share * effect.std_error) ** 2 + effect.estimate**2 * share * (1 - share) / 3_000
    everyone = analyze(users, log, trigger=None)["m"]
    assert effect.overall.estimate == pytest.approx(effect.estimate * share)
    assert effect.overall.std_error == pytest.approx(variance**0.5)
    assert effect.overall.lift == pytest.approx(effect.estimate * share / everyone.control_value)
    assert effect.overall.std_error < everyone.std_error / 2
    assert "On everyone" in repr(found)
    assert "On everyone" in found._repr_html_()


def test_the_lift_on_everyone_holds_windows_that_open_long_after_exposure(tables):
    users, log = tables
    met = by_hand(users, log, DAY)
    buys = log[log.event == "buy"].merge(users[~users.user.isin(met.user)], on="user")
    rest = buys.amount[(buys["at"] - buys.seen).between(0 * DAY, DAY, "left")]
    metrics = {"m": BUYS | {"sum": "amount"}, "order": BUYS | {"mean": "amount"}}
    total, order = (
        armwise.Experiment(
            design="ab",
            data={"unit": "user", "arm": "arm", "time": "seen"},
            events={"log": {"time": "at"}},
            metrics={name: own | {"within": "1d"} for name, own in metrics.items()},
            trigger=OPENED,
            analysis={"path_points": 0},
        )
        .analyze(users, events={"log": log})
        .effects
    )
    spend = total.control_value * len(met) + rest.sum()
    orders = total.control_value / order.control_value * len(met) + len(rest)
    assert total.overall.control_value == pytest.approx(spend / len(users))
    assert order.overall.control_value == pytest.approx(spend / orders)


def test_an_interim_look_counts_triggered_units_and_widens_both_intervals(tables):
    final, early = analyze(*tables), analyze(*tables, analysis={"planned_units": 2_000})
    assert early.sequential
    assert early["m"].overall.ci_low < final["m"].overall.ci_low


def visits(size=900):
    rng = np.random.default_rng(2)
    user = rng.integers(size, size=4 * size)
    at = START + pd.to_timedelta(rng.integers(14 * 86_400, size=len(user)), "s")
    cart, wait = rng.random(len(user)) < 0.1, rng.gamma(2, 3, len(user))
    arm = np.where(user % 2, "new", "control")
    return pd.DataFrame({"user": user, "arm": arm, "at": at, "cart": cart, "wait": wait})


@pytest.mark.parametrize(
    "metric", [{"sum": "wait"}, {"mean": "wait"}, {"quantile": "wait", "q": 0.5}]
)
def test_a_units_own_rows_count_from_its_first_trigger(metric):
    rows = visits()
    data = {"unit": "user", "arm": "arm", "time": "at"}
    found = armwise.Experiment(
        design="ab", data=data, metrics={"m": metric}, trigger={"where": {"cart": True}}
    ).analyze(rows)["m"]
    later = rows[rows["at"] >= rows.user.map(rows[rows.cart].groupby("user")["at"].min())]
    assert_same(found, plain(later, metric, unit="user")["m"])
    assert (found.overall is None) == ("quantile" in metric)


def test_a_ratio_on_everyone_allows_for_the_rows_that_the_change_adds():
    rng = np.random.default_rng(3)
    arm, met = rng.integers(2, size=20_000), rng.random(20_000) < 0.2
    orders = rng.poisson(2 * 2.0 ** (arm * met)).astype(float)
    spend = rng.gamma(2 * orders, np.where(met, 30, 10))
    table = pd.DataFrame({"arm": np.where(arm, "new", "control"), "met": met})
    found = armwise.Experiment(
        design="ab",
        data={"arm": "arm"},
        metrics={"m": armwise.ratio("spend", "orders")},
        trigger={"where": {"met": True}},
    ).analyze(table.assign(spend=spend, orders=orders))["m"]
    # Orders are no larger among the triggered, but more of all orders are theirs.
    assert found.ci_low < 0 < found.ci_high
    assert found.overall.estimate == pytest.approx(40 / 1.2 - 28, abs=0.8)
    assert vars(found.overall) == pytest.approx(vars(overall_of(arm, met, spend, orders)))


def test_a_phase_is_that_of_the_exposure_and_not_of_the_trigger(tables):
    users, log = tables
    start = START + 7 * DAY
    users = users[(users.seen < start) | (users.arm == "new") | (users.user % 3 == 0)]
    found = analyze(users, log, phases=[{"start": start, "split": {"control": 1, "new": 3}}])
    assert sum(arm.units for arm in found.phases[0].arms) == sum(by_hand(users, log).seen < start)
    assert checks(found)["trigger_ratio"].status == "pass"
    assert found["m"].overall.ci_low > 0


def test_a_factorial_gives_each_level_its_effect_on_everyone(tables):
    users, log = tables
    users = users.assign(cart=users.arm.replace("control", "old"))
    factors = {"cart": ["old", "new"], "device": ["desk", "phone"]}
    found = analyze(users, log, design="factorial", factors=factors, data={"arm": None})
    cart, device = (effect.overall for effect in found.effects)
    assert cart.estimate == pytest.approx(found.effects[0].estimate * found.units / 3_000)
    assert cart.lift_low > 0
    assert device.lift_low < 0 < device.lift_high


def test_an_arm_that_changes_who_triggers_fails():
    found = analyze(*shop(np.random.default_rng(4), more_opens=0.08))
    assert checks(found)["trigger_ratio"].status == "fail"
    assert checks(found)["sample_ratio"].status == "pass"
    assert found.decision == "do_not_trust"


def test_a_loss_of_units_fails_even_if_none_of_them_triggered(tables):
    users, log = tables
    lost = (users.arm == "new") & ~users.user.isin(by_hand(users, log).user) & (users.user < 900)
    assert checks(analyze(users[~lost], log))["sample_ratio"].status == "fail"


def test_an_effect_on_units_that_never_trigger_fails(tables):
    users, log = tables
    harmed = users.user[(users.arm == "new") & ~users.user.isin(by_hand(users, log).user)]
    log = log.assign(amount=log.amount.mask(log.user.isin(harmed), log.amount * 0.8))
    check = checks(analyze(users, log))["trigger_coverage"]
    assert check.status == "fail"
    assert "never met the trigger" in check.message


def test_an_effect_before_the_trigger_fails(tables):
    users, log = tables
    met = by_hand(users, log).query("arm == 'new'").iloc[::2]
    early = {"user": met.user, "at": met.opened - DAY / 100, "event": "buy", "amount": 20.0}
    check = checks(analyze(users, pd.concat([log, pd.DataFrame(early)])))["trigger_coverage"]
    assert check.status == "fail"
    assert "before the trigger" in check.message


def test_a_table_that_only_the_trigger_reads(tables):
    users, log = tables
    users = users.assign(score=np.random.default_rng(5).normal(size=len(users)))
    found = armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "seen"},
        events={"carts": {"time": "at"}},
        metrics={"m": armwise.mean("score")},
        trigger={"events": "carts"},
    ).analyze(users, events={"carts": log[log.event == "open"]})
    assert_same(found["m"], plain(by_hand(users, log), armwise.mean("score"))["m"])


def test_bad_triggers_are_refused(tables):
    users, log = tables
    opened = log.user.map(users.seen) <= log["at"]
    with pytest.raises(ArmwiseError, match="No unit met the trigger"):
        analyze(users, log[(log.event == "buy") | ~opened])
    with pytest.raises(ArmwiseError, match=r"trigger.where matches no row.*open"):
        analyze(users, log, trigger=OPENED | {"where": {"event": "opened"}})
    with pytest.raises(ArmwiseError, match="names no event table"):
        shop_test(trigger={"events": "logs"})
    with pytest.raises(ArmwiseError, match="who reached the change"):
        shop_test(trigger={})


def test_a_plan_counts_triggered_units_and_shows_the_days_saved():
    users, log = shop(np.random.default_rng(6), 6_000, days=21)
    metric, events = {"sum": "amount", "within": "5d"}, {"log": log}
    plan = shop_test(metric | {"mde": 12}).plan(users, events=events)
    (lever,) = (lever for lever in plan.levers if lever.lever == "trigger")
    met = by_hand(users, log, 5 * DAY)
    assert plan.sizes[0].std_dev == pytest.approx(met.spend.std(), rel=0.02)
    enrolled = sum(met.opened < START + (plan.days - 5) * DAY)
    assert plan.expected_units == pytest.approx(enrolled, rel=0.05)
    share = len(met) / len(users)
    buys = log[log.event == "buy"].merge(users, on="user")
    buys = buys[(buys["at"] - buys.seen).between(0 * DAY, 5 * DAY)]
    spend = users.user.map(buys.groupby("user").amount.sum()).fillna(0)
    # A cart opens after one day on average, so windows from the exposure hold 4/5 of the effect.
    stated = metric | {"mde": 12 * share * 4 / 5, "std_dev": spend.std()}
    without = shop_test(stated, None, planning={"units_per_day": len(users) / 21}).plan()
    assert lever.share_saved == pytest.approx(1 - plan.units / share / without.units, abs=0.03)
    assert lever.days_saved == pytest.approx(without.days - plan.days, abs=7)


def test_a_plan_without_a_history_needs_the_share_that_triggers():
    metric, planning = {"sum": "amount", "std_dev": 10, "mde": 1}, {"units_per_day": 1_000}
    with pytest.raises(ArmwiseError, match=r"share = 0\.15"):
        shop_test(metric, planning=planning).plan()
    plan = shop_test(metric, OPENED | {"share": 0.1}, planning=planning).plan()
    assert plan.expected_units == 100 * plan.days
