"""An event that is stamped with only its date or hour must not be lost to the time before."""

import pandas as pd
import pytest

import armwise

from support.logs import joined, refused, shop
from support.tables import check

SEEN, ORDERS = shop()


def estimate(orders, **options):
    return joined(SEEN, orders, as_of="2026-03-30", **options).effects[0].estimate


def test_one_time_among_dates_changes_nothing():
    dates = ORDERS.assign(at=ORDERS["at"].dt.floor("D"))
    mixed = dates.copy()
    mixed.loc[0, "at"] += pd.Timedelta("5h")
    assert estimate(mixed) == pytest.approx(estimate(dates))


def test_some_dates_among_times_get_a_warning():
    mixed = ORDERS.assign(at=ORDERS["at"].where(ORDERS.user % 5 > 0, ORDERS["at"].dt.floor("D")))
    assert "at midnight exactly" in check(joined(SEEN, mixed), "events").message


def test_hours_are_those_of_the_local_clock():
    hourly = ORDERS.assign(at=ORDERS["at"].dt.floor("h"))
    assert estimate(hourly, timezone="Asia/Kolkata") == pytest.approx(estimate(hourly))


def test_local_midnights_need_their_zone():
    local = ORDERS.assign(at=ORDERS["at"].dt.floor("D").dt.tz_localize("America/New_York"))
    assert "may be local dates" in refused(SEEN, local)
    dates = ORDERS.assign(at=ORDERS["at"].dt.floor("D"))
    zone = {"timezone": "America/New_York"}
    assert estimate(local, table=zone) == pytest.approx(estimate(dates, table=zone))


def test_a_quantile_counts_only_the_units_whose_window_has_closed():
    metrics = {
        "median": armwise.quantile("amount", 0.5, events="orders", within="7d"),
        "total": armwise.sum("amount", events="orders", within="7d"),
    }
    median, total = joined(SEEN, ORDERS, metrics=metrics, as_of="2026-03-17").effects
    assert (median.arm_units, median.note) == (total.arm_units, total.note)
