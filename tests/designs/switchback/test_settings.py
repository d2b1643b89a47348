"""When a switchback has ended, and the keys that hold beside a stored schedule. Synthetic data."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise import ArmwiseError

from support.markets import START, deliveries, switchback
from support.settings import settings_of
from support.tables import same_figures

ROWS = deliveries()
END = START + timedelta(days=7)
HOUR = timedelta(hours=1)


def run(rows, metric=None, **changes):
    """Without a path, which would only take time."""
    sections = {key: changes.pop(key, {}) for key in ("analysis", "planning")}
    sections["analysis"] |= {"path_points": 0}
    settings = settings_of(switchback(metric, **changes))
    return armwise.Experiment(**settings | sections).analyze(rows, method="cluster")


@pytest.fixture
def schedule(tmp_path):
    units = ROWS.groupby(["region", "window"]).arm.first().reset_index()
    start = START + units.window * 2 * HOUR
    units.assign(start=start, end=start + 2 * HOUR).to_csv(tmp_path / "s.csv", index=False)
    return tmp_path / "s.csv"


@pytest.fixture(params=["days", "schedule", "planned_units"])
def planned(request, schedule):
    """Each way to say that the test runs for a week."""
    return {
        "days": {"days": 7},
        "schedule": {"schedule": schedule},
        "planned_units": {"analysis": {"planned_units": 3 * 84}},
    }[request.param]


@pytest.mark.parametrize(("hours_left", "is_early"), [(15, True), (2, True), (0, False)])
def test_a_test_ends_with_its_last_hour(planned, hours_left, is_early):
    assert run(ROWS[ROWS["at"] < END - hours_left * HOUR], **planned).sequential is is_early


@pytest.mark.parametrize(("last_hour", "is_early"), [(12, True), (18, False)])
def test_a_quiet_night_is_not_waited_for(planned, last_hour, is_early):
    rows = ROWS[ROWS["at"].dt.hour.between(8, 17) & (ROWS["at"] < END - (24 - last_hour) * HOUR)]
    assert run(rows, **planned).sequential is is_early


def test_a_closed_sunday_is_not_waited_for():
    rows = deliveries(days=14)
    assert not run(rows[rows["at"].dt.day_of_week < 6], days=14).sequential


def test_the_last_day_of_a_long_test_counts():
    rows = deliveries(days=99, hours=24, rate=40)
    result = run(rows, days=100, window="1d")
    assert result.sequential
    assert "99% of the way" in str(result)
    assert not run(rows, days=99, window="1d").sequential
    assert run(rows[rows["at"] < START + timedelta(days=98.4)], days=99, window="1d").sequential


@pytest.mark.parametrize(("hours", "days"), [(2, 7), (48, 60)])
def test_a_table_of_windows_ends_with_its_last_window(hours, days):
    rows = deliveries(1, days, hours, rate=20).groupby("window").first()
    rows["at"] = START + rows.index * hours * HOUR
    settings = {"days": days, "window": f"{hours}h"}
    assert not run(rows, **settings).sequential
    assert run(rows[:-1], **settings).sequential


@pytest.mark.parametrize(("hours_left", "is_early"), [(14, True), (0, False)])
def test_as_of_is_a_look_at_that_time(hours_left, is_early):
    analysis = {"as_of": END - hours_left * HOUR}
    assert run(deliveries(days=9), days=7, analysis=analysis).sequential is is_early


WRONG = ["1970-01-01", "2099-01-01", END + 72 * HOUR, END - HOUR / 2, START - 72 * HOUR]


@pytest.mark.parametrize("wrong", WRONG)
def test_wrong_clocks_do_not_end_a_test(wrong):
    rows = ROWS[ROWS["at"] < END - 15 * HOUR]
    found = run(pd.concat([rows, rows[:3].assign(at=pd.Timestamp(wrong))]), days=7)
    assert found.sequential
    same_figures(found.effects[0], run(rows, days=7).effects[0])


def test_wrong_clocks_stop_no_plan_or_forecast():
    history = deliveries(days=14)
    wrong = pd.concat([history, history[:3].assign(at=pd.to_datetime([*WRONG[:2], "2026-05-22"]))])
    test = switchback(armwise.mean("minutes", mde=2))
    assert test.plan(wrong).sizes[0].days == test.plan(history).sizes[0].days
    found, expected = (test.forecast(rows, days=2).to_pandas() for rows in (wrong, history))
    pd.testing.assert_frame_equal(found, expected)


def test_regions_hold_with_a_stored_schedule(schedule):
    means = ROWS[ROWS.region == "r1"].groupby("arm").minutes.mean()
    result = run(ROWS, schedule=schedule, regions=["R1"])
    assert result.effects[0].estimate == pytest.approx(means.new - means.control)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"regions": ["r1", "r7"]}, 'lists "r7", but the schedule has only'),
        ({"window": "4h"}, "is 4h, but the schedule's windows last 2h"),
    ],
)
def test_a_key_that_contradicts_the_schedule_is_refused(schedule, settings, words):
    with pytest.raises(ArmwiseError, match=words):
        run(ROWS, schedule=schedule, **settings)


def test_several_regions_need_their_column():
    with pytest.raises(ArmwiseError, match="all rows would count as one region's"):
        run(ROWS, regions=["r1", "r2"], data={"region": None})


def test_an_outage_is_not_a_day_of_zeros(schedule):
    rows = ROWS[ROWS.window // 12 != 3]
    outages = {"outages": [START + timedelta(days=3)]}
    (found,) = run(rows, armwise.count(), schedule=schedule, planning=outages).effects
    means = rows.groupby(["arm", "region", "window"]).size().groupby("arm").mean()
    np.testing.assert_allclose([found.control_value, found.arm_value], [means.control, means.new])
