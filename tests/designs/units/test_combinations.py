"""Triggers, relative margins and clusters beside the other commands, on synthetic data."""

import numpy as np
import pandas as pd
import pytest

import armwise

from support.triggered import BUYS, DAY, OPENED, START, offer, shop, shop_test


def test_the_days_that_a_trigger_saves_allow_for_windows_that_close_before_it():
    users, log = shop(np.random.default_rng(0), 4_000, days=21)
    plan = shop_test({"sum": "amount", "within": "1d", "mde": 2}).plan(users, events={"log": log})
    (lever,) = (lever for lever in plan.levers if lever.lever == "trigger")
    log = log.merge(users, on="user")
    log = log[log["at"] >= log.seen]
    opened = log[log.event == "open"].groupby("user")["at"].min()
    buys = log[(log.event == "buy") & (log["at"] < log.seen + DAY)]
    spend = users.user.map(buys.groupby("user").amount.sum()).fillna(0)
    reached = buys.amount[buys["at"] >= buys.user.map(opened)].sum() / len(users)
    size = plan.sizes[0]
    # The same lift, on only the spend that follows a trigger within a day of the exposure.
    without = spend.var() / (reached / size.baseline) ** 2
    with_trigger = size.std_dev**2 * len(users) / len(opened)
    assert 1 - lever.share_saved == pytest.approx(with_trigger / without, rel=0.15)


def test_an_event_that_is_sent_again_after_the_exposure_is_no_trigger():
    users, log = shop(np.random.default_rng(1), 600)
    log["id"] = np.arange(len(log))
    early = log[(log.event == "open") & (log["at"] < log.user.map(users.seen))]
    again = pd.concat([log, early.assign(at=early["at"] + 2 * DAY)])
    test = armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "seen"},
        events={"log": {"time": "at", "id": "id"}},
        metrics={"m": BUYS | {"sum": "amount"}},
        trigger=OPENED,
        analysis={"path_points": 0},
    )
    opens = log[log.event == "open"].drop(early.index)
    assert test.analyze(users, events={"log": again}).units == opens.user.nunique()


def test_days_count_from_the_trigger_and_say_so():
    users, log = shop(np.random.default_rng(2), 1_500)
    test = shop_test({"sum": "amount", "within": "2d"}, analysis={"path_points": 1})
    assert "Since the trigger: " in str(test.analyze(users, events={"log": log}))


def test_a_forecast_counts_the_closed_windows_of_the_triggered_units():
    users, log = shop(np.random.default_rng(3), 3_000, days=10)
    events = {"log": log[log["at"] < START + 10 * DAY]}
    analysis = {"path_points": 0, "planned_units": 1_000}
    test = shop_test({"sum": "amount", "within": "6d"}, analysis=analysis)
    (effect,) = test.analyze(users, events=events).effects
    (projected,) = test.forecast(data=users, events=events, days=1).projection.projected_effects
    closed = effect.arm_units + effect.control_units
    assert projected.information == pytest.approx(closed / 1_000, rel=0.02)


def test_a_forecast_gives_a_relative_margin_the_chance_of_the_same_absolute_one():
    table = offer(np.random.default_rng(4), 1_000, effect=0)

    def chance(**margin):
        metrics = {"m": armwise.mean("y", role="guardrail", **margin)}
        test = armwise.Experiment(
            design="ab",
            data={"arm": "arm", "time": "step"},
            metrics=metrics,
            analysis={"planned_units": 20_000},
        )
        return test.forecast(data=table.assign(step=table.index)).projection.chance_of_clear_answer

    absolute = chance(margin=0.03 * table.y[table.arm == "control"].mean())
    assert absolute > 0.5
    assert chance(relative_margin=0.03) == pytest.approx(absolute, abs=0.02)


def test_a_policy_shows_its_relative_margin_and_its_confirming_test_keeps_the_trigger(tmp_path):
    table = offer(np.random.default_rng(5), 1_000).assign(saw=lambda own: own.index % 2 == 0)
    test = armwise.Experiment(
        design="ab",
        data={"arm": "arm"},
        trigger={"where": {"saw": True}},
        metrics={
            "m": armwise.mean("y"),
            "guard": armwise.mean("y", role="guardrail", relative_margin=0.08),
        },
        personalization={"features": ["x"], "models": ["linear"]},
    )
    policy = test.policy(table.assign(y=table.y + 3 * table.took), confirm=tmp_path / "next.toml")
    assert "margin 8%" in str(policy)
    assert armwise.load(tmp_path / "next.toml").trigger == test.trigger


def test_parallel_tests_refuse_clusters():
    tests = [
        armwise.Experiment(
            design="ab",
            name=name,
            data={"unit": "view", "cluster": "user", "arm": name},
            metrics={"m": armwise.mean("y")},
        )
        for name in "ab"
    ]
    with pytest.raises(armwise.ArmwiseError, match=r"parallel .* data\.cluster"):
        armwise.parallel(tests, pd.DataFrame())
