"""Ids of every type, and what is refused."""

import numpy as np
import pytest

import armwise

from support.logs import DAY, START, experiment, joined, notes, per_user, refused, shop
from support.tables import check, effect, same_figures

SEEN, ORDERS = shop(300)
WEEK = {"events": "orders", "within": "7d"}
EXPECTED = effect(per_user(SEEN, ORDERS, 0, 7), armwise.mean("amount"))


def spelled(ours, theirs):
    return SEEN.assign(user=SEEN["user"].map(ours)), ORDERS.assign(user=ORDERS["user"].map(theirs))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (int, str),
        (float, int),
        (" {} ".format, "{}.0".format),
        (lambda n: str(n + 2 * 10**15), lambda n: n + 2e15),
        (lambda n: n + 2**62, lambda n: str(n + 2**62)),
        (lambda n: f"{'aA'[n % 2]}{n // 2 % 150}{'bB'[n // 300]}",) * 2,
    ],
)
def test_ids_match_whatever_their_types(ours, theirs):
    same_figures(joined(*spelled(ours, theirs)).effects[0], EXPECTED)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ("{:03}".format, int, 'such as "0" for "000"'),
        ("u{:x}".format, "u{:X}".format, 'such as "u10A" for "u10a"'),
        ("user_{}".format, int, 'ids like "0", and the second ids like "user_0"'),
        (lambda n: 999 * n + 2**60, lambda n: float(999 * n + 2**60), "lost digits"),
        (lambda n: 999 * n + 2**60, lambda n: int(float(999 * n + 2**60)), "rounded"),
        (int, lambda n: f"{1 + n / 1000:.5f}E+15", "lost digits"),
    ],
)
def test_ids_that_were_meant_to_match_are_refused(ours, theirs, words):
    assert words in refused(*spelled(ours, theirs))


def test_a_few_chance_matches_are_doubted():
    found = check(joined(*spelled(int, lambda n: n + 298)), "events")
    assert found.status == "warn"
    assert "same kind of id" in found.message


def test_events_without_a_unit_are_counted():
    orders = ORDERS.assign(user=ORDERS["user"].where(ORDERS["user"] < 300))
    result = joined(SEEN, orders)
    same_figures(result.effects[0], EXPECTED)
    assert f"{orders['user'].isna().sum()} rows of events.orders without a unit" in notes(result)


def test_blanks_matter_only_in_the_rows_that_a_metric_counts():
    paid = ORDERS["status"] == "paid"
    holes = ORDERS.assign(amount=ORDERS["amount"].where(paid))
    expected = effect(per_user(SEEN, ORDERS[paid], 0, 7), armwise.ratio("amount", "n"))
    filtered = armwise.mean("amount", where={"status": "paid"}, **WEEK)
    untimed = holes.assign(at=holes["at"].where(paid))
    same_figures(joined(SEEN, untimed, filtered).effects[0], expected)
    dropped = armwise.mean("amount", missing="drop", **WEEK)
    same_figures(joined(SEEN, holes, dropped).effects[0], expected)
    blanks = per_user(SEEN, ORDERS[~paid], 0, 7)["n"].sum()
    assert f'"amount" is blank in {blanks:.0f} rows' in refused(SEEN, holes)
    assert 'In events.orders: Column "at" should hold times' in refused(SEEN, untimed)


def test_no_event_in_any_window_is_doubted():
    result = joined(SEEN, ORDERS[ORDERS["at"] < START], as_of=START + 30 * DAY)
    assert "No event falls in any window of m" in check(result, "events").message


def test_tables_that_cannot_be_joined():
    assert "events.orders.source is missing" in refused(SEEN, None)
    assert "data.unit is missing" in refused(SEEN, ORDERS, unit=None)
    assert "data.time is missing" in refused(SEEN, ORDERS, time=None)
    assert "events.orders.time names" in refused(SEEN, ORDERS.drop(columns="at"))
    assert "no rows" in refused(SEEN, ORDERS.head(0))
    assert "counts steps" in refused(SEEN.assign(seen=np.arange(len(SEEN))), ORDERS)
    assert "Set a later time" in refused(SEEN, ORDERS, as_of="2025-01-01")


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        ({"count": True, "events": "orders", "within": 7}, "a number and its unit"),
        ({"count": True, "events": "orders", "before": "7"}, "a number and its unit"),
        ({"count": True, "events": "orders", "within": "0d"}, "zero length"),
        ({"count": True, "within": "7d"}, "applies to an event table"),
        ({"count": True, "events": "order"}, 'Did you mean "orders"'),
        ({"any": True}, "every unit has a row"),
        ({"any": True, "events": "orders", "cap": 0.99}, "only a mean, sum, count or ratio"),
        ({"mean": "x", "cap": 0.01}, "would cut most values"),
        ({"quantile": "x", "q": 0.5, "predictors": ["y"]}, "has predictors"),
        ({"count": True, "where": "status = 'paid'"}, "is not a filter"),
        ({"count": True, "where": {"x": []}}, "empty list"),
        ({"count": True, "where": {"x": ["a", 1]}}, "mixes text and numbers"),
        ({"count": True, "where": {"x": {"abve": 1}}}, 'Did you mean "above"'),
    ],
)
def test_settings_that_do_not_apply(metric, words):
    with pytest.raises(armwise.ArmwiseError, match=words):
        experiment(metric)


def test_an_event_table_needs_a_time():
    with pytest.raises(armwise.ArmwiseError, match=r"events\.orders\.time is missing"):
        experiment(table={"time": None})


@pytest.mark.parametrize(
    "metric",
    [{"any": True, "where": {"x": 1}}, {"count": True, "cap": 0.9}],
)
def test_what_a_switchback_cannot_do(metric):
    with pytest.raises(armwise.ArmwiseError, match="switchback"):
        armwise.Experiment(design="switchback", metrics={"m": metric})
