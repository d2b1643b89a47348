"""Events under a placeholder id, and outages of one arm. All tables are synthetic."""

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.designs.units import lost_events

from support.logs import DAY, START, joined, notes, shop
from support.tables import check

SEEN, ORDERS = shop(1_500)
FIRST = SEEN.sort_values("seen").drop_duplicates("user")
IN_CONTROL = ORDERS["user"].map(FIRST.set_index("user")["arm"]) == "control"
DAYS = (ORDERS["at"] - START) / DAY
PAID = armwise.count(events="orders", where={"status": "paid"})


@pytest.mark.parametrize("placeholder", [-1, "Guest", "00000000-0000-0000-0000-000000000000"])
def test_a_placeholder_id_is_no_id(placeholder):
    lost = IN_CONTROL & (ORDERS["amount"] > 35) & (DAYS > 14)
    ids = ORDERS["user"].astype(type(placeholder)).mask(lost, placeholder)
    result = joined(SEEN, ORDERS.assign(user=ids), PAID)
    assert "without a unit since" in check(result, "events").message
    assert f'{lost.sum()} rows of events.orders with the id "{placeholder}"' in notes(result)


def test_a_unit_may_have_the_id_zero():
    orders = ORDERS.assign(user=ORDERS["user"].mask(ORDERS["user"] < 5, 0))
    assert "with the id" not in notes(joined(SEEN, orders))


@pytest.mark.parametrize("days", [(-14, 5), (9, 11), (20, 28)])
def test_an_outage_of_one_arms_events_fails(days):
    lost = IN_CONTROL & DAYS.between(*days) & (ORDERS["status"] == "paid")
    found = check(joined(SEEN, ORDERS[~lost], PAID), "events")
    assert found.status == "fail"
    assert 'no unit of "control"' in found.message


def test_an_outage_shows_in_a_sample_of_a_large_table(monkeypatch):
    monkeypatch.setattr(lost_events, "MOST_COMPARED", 5_000)
    orders = ORDERS[~(IN_CONTROL & DAYS.between(10, 14))]
    assert joined(SEEN, orders, PAID).decision == "do_not_trust"


def test_an_outage_of_all_arms_is_no_difference_between_them():
    assert check(joined(SEEN, ORDERS[~DAYS.between(9, 12)], PAID), "events").status == "pass"


def test_an_arm_that_closes_at_weekends_only_warns():
    orders = ORDERS[~(IN_CONTROL & (DAYS % 7 >= 5))]
    assert check(joined(SEEN, orders, PAID), "events").status == "warn"


def test_trials_of_different_lengths_only_warn():
    payments = FIRST.assign(at=FIRST["seen"] + np.where(FIRST["arm"] == "new", 14, 7) * DAY)
    result = joined(FIRST, payments[::2][["user", "at"]], armwise.count(events="orders"))
    assert check(result, "events").status == "warn"


def test_a_burst_in_one_arm_is_no_silence_of_the_other():
    sent = START + pd.Timedelta(days=15, hours=3)
    burst = FIRST.loc[FIRST["arm"] == "new", ["user"]].assign(at=sent + pd.Timedelta(seconds=7))
    orders = pd.concat([ORDERS[::20].assign(status="paid"), burst.assign(status="paid")])
    assert check(joined(SEEN, orders, PAID), "events").status == "pass"
