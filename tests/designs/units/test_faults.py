"""Faults in logging, which must give the right number or no confident verdict."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import fisher_exact

import armwise
from armwise.designs.units.event_checks import exact_shares, imbalance_of
from armwise.reduce.activity import Activity

from support.logs import DAY, START, experiment, joined, notes, per_user, shop
from support.tables import check, effect, same_figures

SECOND, HOUR = pd.Timedelta(seconds=1), pd.Timedelta(hours=1)
SEEN, ORDERS = shop(1_500)
FIRST = SEEN.sort_values("seen").drop_duplicates("user")
EXPORTED = ORDERS[ORDERS["at"] < START + 14 * DAY]
WEEK = {"events": "orders", "within": "7d"}


def in_arm(orders, arm):
    return orders["user"].map(FIRST.set_index("user")["arm"]) == arm


def some(table, share):
    return np.random.default_rng(1).random(len(table)) < share


def caused(pace, shares=(0.4, 0.4)):
    """Orders that follow exposures after about `pace`, beside the usual ones."""
    buyers = FIRST[some(FIRST, np.where(FIRST["arm"] == "new", shares[1], shares[0]))]
    waits = np.random.default_rng(2).exponential(1, len(buyers)) * pace
    quick = buyers.assign(at=(buyers["seen"] + waits).dt.floor("s"), amount=20.0)
    return pd.concat([ORDERS.iloc[::4], quick[["user", "at", "amount"]]], ignore_index=True)


def stamped_late(arm, lag):
    return FIRST.assign(seen=FIRST["seen"].mask(FIRST["arm"] == arm, FIRST["seen"] + lag))


@pytest.mark.parametrize("found", [(0, 12), (40, 75), (290, 880), (300, 900)])
def test_exact_shares_double_the_tail_of_fishers_test(found):
    table = [[found[0], 300 - found[0]], [found[1], 900 - found[1]]]
    tail = min(fisher_exact(table, side).pvalue for side in ("less", "greater"))
    got = exact_shares(np.array(found, float), np.array([300.0, 900.0]))
    assert got == pytest.approx([min(2 * tail, 1)] * 2)


@pytest.mark.parametrize(
    ("arm", "lag", "pace"),
    [("new", 2 * SECOND, 15 * SECOND), ("control", HOUR / 6, HOUR), ("new", 5 * HOUR, SECOND)],
)
def test_exposures_stamped_late_in_one_arm(arm, lag, pace):
    result = joined(stamped_late(arm, lag), caused(pace))
    assert result.decision == "do_not_trust"
    assert f'units in "{arm}"' in check(result, "events").message


def test_events_that_leak_into_the_covariate_are_named():
    metric = armwise.count(before="7d", **WEEK)
    result = joined(stamped_late("new", HOUR), caused(HOUR), metric)
    assert "enter metrics.m.before" in check(result, "events").message


def test_an_arm_that_orders_more_and_at_once_is_no_fault():
    result = joined(FIRST, caused(5 * SECOND, (0.05, 0.8)))
    assert check(result, "events").status == "pass"
    assert result.decision == "ship"


def test_a_split_that_changed_as_planned_is_no_fault():
    """Later units have more earlier orders, and are mostly in one arm."""
    is_late = FIRST["seen"] >= START + 7 * DAY
    seen = FIRST.assign(arm=np.where(some(FIRST, np.where(is_late, 0.9, 0.1)), "new", "control"))
    result = armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "seen"},
        split={"control": 9, "new": 1},
        phases=[{"start": START + 7 * DAY, "split": {"control": 1, "new": 9}}],
        events={"orders": {"time": "at"}},
        metrics={"m": armwise.count(**WEEK)},
    ).analyze(seen, events={"orders": ORDERS[ORDERS["at"] >= START]})
    assert check(result, "events").status == "pass"


@pytest.mark.parametrize(
    ("metric", "arm", "blank"),
    [
        (armwise.sum("amount", **WEEK), "new", None),
        (armwise.any(**WEEK), "control", "null"),
        (armwise.mean("amount", **WEEK), "new", None),
        (armwise.quantile("amount", 0.5, **WEEK), "control", None),
    ],
)
def test_events_without_an_id_that_could_explain_the_effect(metric, arm, blank):
    lost = in_arm(ORDERS, arm) & (ORDERS["amount"] > 35)
    lost &= ORDERS["at"] >= ORDERS["user"].map(FIRST.set_index("user")["seen"])
    orders = ORDERS.assign(user=ORDERS["user"].astype(str).mask(lost, blank))
    result = joined(SEEN, orders, metric)
    assert "without a unit since" in check(result, "events").message
    assert '"events"' in result.verdict


def test_too_few_events_without_an_id_to_explain_the_effect():
    orders = caused(HOUR, (0.05, 0.8))
    orders["user"] = orders["user"].mask(some(orders, 0.03))
    assert check(joined(FIRST, orders), "events").status == "pass"


def moved(table, column, chosen, to):
    times = table[column].astype("datetime64[us]")
    return table.assign(**{column: times.mask(chosen, to)})


@pytest.mark.parametrize("to", ["1970-01-01", "2001-01-01", "2099-01-01", "9999-12-31"])
def test_a_few_wrong_clocks_in_both_tables_change_nothing_else(to):
    wrong, lost, to = some(FIRST, 0.01), some(EXPORTED, 0.02), pd.Timestamp(to)
    result = joined(moved(FIRST, "seen", wrong, to), moved(EXPORTED, "at", lost, to))
    same_figures(result.effects[0], joined(FIRST[~wrong], EXPORTED[~lost]).effects[0])
    found = check(result, "events")
    assert found.status == "warn"
    assert f"{wrong.sum()} units exposed" in found.message
    assert f"{lost.sum()} rows of events.orders" in found.message


@pytest.mark.parametrize("days", [1, 4, 20])
def test_clocks_that_run_days_ahead_close_no_window(days):
    orders = moved(EXPORTED, "at", some(EXPORTED, 0.03), EXPORTED["at"] + days * DAY)
    # A stray row just after the export looks like the last real one.
    assert re.search(r"Events count up to 2026-03-(15 23|16 0[01])", notes(joined(SEEN, orders)))


@pytest.mark.parametrize("to", ["1970-01-01", "2099-01-01"])
def test_wrong_clocks_in_one_arm_fail(to):
    to, wrong = pd.Timestamp(to), in_arm(ORDERS, "new") & some(ORDERS, 0.1)
    assert joined(SEEN, moved(ORDERS, "at", wrong, to)).decision == "do_not_trust"
    seen = moved(FIRST, "seen", in_arm(FIRST, "control") & some(FIRST, 0.1), to)
    assert check(joined(seen, ORDERS), "events").status == "fail"


def test_many_rows_from_years_ahead_close_no_window_either():
    orders = moved(EXPORTED, "at", some(EXPORTED, 0.3), pd.Timestamp("2099-01-01"))
    assert "Events count up to 2026-03-15" in notes(joined(SEEN, orders))


def test_a_table_without_events_keeps_the_units_with_wrong_clocks():
    users = per_user(SEEN, ORDERS, 0, 7)
    wrong = moved(users, "seen", users["user"] < 9, pd.Timestamp("1970-01-01"))
    wrong = moved(wrong, "seen", users["user"] > 1_490, pd.Timestamp("2099-01-01"))
    got = effect(wrong, armwise.mean("amount"), time="seen")
    same_figures(got, effect(users, armwise.mean("amount")))
    assert {point.date.year for point in got.path} == {2026}


def activity(hours):
    seconds = np.sort(hours) * 3_600
    _, first, rows = np.unique(seconds // 3_600, return_index=True, return_counts=True)
    return Activity(seconds[first], seconds[first + rows - 1], rows.astype(float))


@pytest.mark.parametrize("rows", [300, 5_000, 200_000])
def test_nights_weekends_and_a_tapering_flow_are_not_wrong_clocks(rows):
    rng, early = np.random.default_rng(0), 0
    for _ in range(30):
        hours = rng.uniform(0, rng.uniform(14, 21) * 24, rows)
        is_quiet = (hours % 24 < 7) | (hours // 24 % 7 > 4)
        office = hours[~is_quiet | (rng.random(rows) < 0.03)]
        for times in (office, hours + rng.exponential(48, rows)):
            early += np.sum(times * 3_600 > activity(times).end) > 5
    assert early <= 1


@pytest.mark.parametrize(("rows", "days"), [(8, 4), (25, 9), (2_000, 12)])
def test_a_table_of_any_size_that_stops_early(rows, days):
    orders = ORDERS[ORDERS["at"].between(START, START + days * DAY)]
    result = joined(SEEN, orders.head(rows), armwise.count(events="orders", within="1d"))
    assert "ends early" in check(result, "events").message


def test_events_that_stop_in_one_arm():
    lost = in_arm(ORDERS, "control") & (ORDERS["at"] > START + 11 * DAY)
    found = check(joined(SEEN, ORDERS[~lost]), "events")
    assert found.status == "fail"
    assert 'units of "control" exposed after 2026-03-1' in found.message


def test_events_logged_twice_in_one_arm():
    again = ORDERS[in_arm(ORDERS, "new") & some(ORDERS, 0.2)]
    assert check(joined(SEEN, pd.concat([ORDERS, again])), "duplicates").status == "fail"


def test_an_arm_that_orders_more_on_one_date_repeats_nothing():
    more = shop(1_500, seed=1)[1]
    orders = pd.concat([ORDERS, more[in_arm(more, "new") & (more["at"] > START + 14 * DAY)]])
    dated = orders[["user"]].assign(at=orders["at"].dt.floor("D"))
    assert joined(SEEN, dated, armwise.count(events="orders")).decision == "ship"


LAUNCH = SEEN[SEEN["seen"] < START + 4 * DAY], ORDERS[ORDERS["at"] < START + 4 * DAY]


def test_launch_week_has_checks_and_no_estimate():
    metrics = {
        "sum": armwise.sum("amount", before="7d", cap=0.99, **WEEK),
        "mean": armwise.mean("amount", **WEEK),
        "median": armwise.quantile("amount", 0.5, **WEEK),
    }
    seen, orders = LAUNCH
    result = joined(seen, orders, metrics=metrics)
    assert result.decision == "no_clear_answer"
    assert [found.estimate for found in result.effects] == [None] * 3
    broken = joined(seen[(seen["arm"] == "new") | (seen["user"] % 2 == 0)], orders)
    assert check(broken, "sample_ratio").status == "fail"


def test_launch_week_of_a_factorial():
    seen, orders = LAUNCH
    result = armwise.Experiment(
        design="factorial",
        data={"unit": "user", "time": "seen"},
        factors={"page": ["control", "new"], "size": ["0", "1"]},
        events={"orders": {"time": "at"}},
        metrics={"m": armwise.sum("amount", **WEEK)},
    ).analyze(seen.assign(page=seen["arm"], size=seen["user"] % 2), events={"orders": orders})
    assert result.decision == "no_clear_answer"
    assert check(result, "sample_ratio").status == "pass"


@pytest.mark.parametrize("command", ["plan", "simulate", "forecast", "policy"])
def test_other_commands_have_nothing_to_work_from_in_launch_week(command):
    seen, orders = LAUNCH
    metric = armwise.sum("amount", mde=0.1, covariates=["age"], **WEEK)
    with pytest.raises(armwise.ArmwiseError, match="window has closed"):
        getattr(experiment(metric), command)(
            seen.assign(age=seen["user"] % 50), events={"orders": orders}
        )


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.95, 0.05), (0.25,) * 4])
def test_arms_that_are_alike_before_exposure_seldom_differ(shares):
    rng, runs, spans = np.random.default_rng(0), 1_000, np.geomspace(1e-4, 0.9, 10)
    p_values = []
    for _ in range(runs):
        units = rng.multinomial(4_000, shares)
        found = rng.multinomial(units, np.diff([0, *spans, 1])).cumsum(axis=1).T[:-1]
        tests = [imbalance_of(own[None], units[None], len(spans)) for own in found]
        p_values.append(min(test.p_value for test in tests if test))
    assert np.mean(np.array(p_values) < 0.01) < 0.015


@pytest.mark.parametrize("delay", [12, 24])
def test_the_stragglers_of_long_delays_are_seldom_wrong_clocks(delay):
    rng = np.random.default_rng(0)
    runs = rng.uniform(0, 14 * 24, (200, 1_000)) + delay * rng.lognormal(0, 1, (200, 1_000))
    assert np.mean([activity(hours).end < hours.max() * 3_600 for hours in runs]) < 0.07


def test_clocks_of_one_arm_that_run_weeks_ahead_fail():
    orders = EXPORTED[EXPORTED["at"] >= START]
    wrong = in_arm(orders, "control") & some(orders, 0.15)
    result = joined(SEEN, moved(orders, "at", wrong, orders["at"] + 30 * DAY))
    assert result.decision == "do_not_trust"
    assert "Events count up to 2026-03-15" in notes(result)


@pytest.mark.parametrize("per_second", [1, 1_000])
def test_the_year_9999_among_epoch_numbers_changes_nothing_else(per_second):
    lost, seconds = some(EXPORTED, 0.01), (EXPORTED["at"] - pd.Timestamp(0)) // SECOND
    orders = EXPORTED.assign(at=seconds.mask(lost, 253_402_300_799) * per_second)
    same_figures(joined(SEEN, orders).effects[0], joined(SEEN, EXPORTED[~lost]).effects[0])
