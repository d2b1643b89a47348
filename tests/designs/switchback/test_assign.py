"""Drawing, storing and looking up a schedule."""

from collections import Counter
from datetime import UTC, datetime
from functools import partial

import pandas as pd
import pytest

import armwise

from support.markets import deliveries, switchback

REGIONS = ["SF", "LA", "NA"]
NEW_YORK = {"timezone": "America/New_York"}
BALANCES = ["none", "window", "region-day"]


def planned(**settings):
    return switchback(**{"start": "2026-05-04", "days": 7, "regions": REGIONS, **settings})


def table(**settings):
    return planned(**settings).assign().to_pandas()


@pytest.mark.parametrize(
    ("balance", "arms"),
    [
        ("none", "ctctctttctcccctttctttcttctcctttctctc"),
        ("window", "tcccttcttttcctcttcttcctctccccttctctc"),
        ("region-day", "tcccctcctttcttccccctcttttccccttttctt"),
    ],
)
def test_a_schedule_never_changes_between_releases(balance, arms):
    assert "".join(table(balance=balance, days=1).arm.str[0]) == arms


def test_the_seed_changes_the_draw_and_the_order_of_settings_does_not():
    first = table(split={"control": 1, "new": 2}, balance="window")
    assert first.equals(
        table(split={"new": 2, "control": 1}, balance="window", regions=REGIONS[::-1])
    )
    assert not first.equals(table(split={"control": 1, "new": 2}, balance="window", seed=1))


@pytest.mark.parametrize("balance", BALANCES)
@pytest.mark.parametrize("window", ["2h", "7h", "2d"])
def test_more_days_leave_the_scheduled_ones_alone(balance, window):
    settings = {"balance": balance, "window": window, "start": "2026-03-05T10:30", "data": NEW_YORK}
    short, long = table(days=5, **settings), table(days=12, **settings)
    assert long[: len(short)].equals(short)
    assert len(long) > len(short)


@pytest.mark.parametrize("balance", BALANCES)
def test_every_unit_has_its_planned_chance(balance):
    split = {"control": 0.5, "a": 0.3, "b": 0.2}
    schedule = table(split=split, balance=balance, days=700, window="6h")
    shares = pd.crosstab([schedule.region, schedule.start.dt.hour], schedule.arm, normalize="index")
    # Four standard errors, for 36 shares of 700 draws.
    assert (shares - pd.Series(split)).abs().max().max() < 4 * (0.25 / 700) ** 0.5


@pytest.mark.parametrize(("balance", "counts"), [("window", {0, 1}), ("region-day", {2, 3})])
def test_a_block_holds_its_share_rounded_up_or_down(balance, counts):
    schedule = table(split={"control": 80, "new": 20}, balance=balance, days=28)
    block = schedule.start if balance == "window" else [schedule.region, schedule.start.dt.date]
    assert set((schedule.arm == "new").groupby(block).sum()) == counts


def test_regions_can_switch_together():
    schedule = table(together=True)
    assert set(schedule.groupby("start").arm.nunique()) == {1}
    assert schedule.arm.nunique() == 2


@pytest.mark.parametrize(
    ("start", "window", "hours"),
    [
        ("2026-11-01", "1h", {1: 49}),
        ("2026-03-08", "1h", {1: 47}),
        ("2026-11-01", "1d", {25: 1, 24: 1}),
        ("2026-03-08", "1d", {23: 1, 24: 1}),
    ],
)
def test_short_windows_count_elapsed_time_and_days_follow_the_calendar(start, window, hours):
    schedule = table(start=start, days=2, window=window, regions=["SF"], data=NEW_YORK)
    assert Counter((schedule.end - schedule.start) / pd.Timedelta(hours=1)) == hours
    assert list(schedule.start[1:]) == list(schedule.end[:-1])


def test_arm_at_gives_the_scheduled_arm_and_none_outside():
    schedule = planned(start="2026-11-01", days=1, window="1h", data=NEW_YORK).assign()
    for window in schedule.schedule:
        assert schedule.arm_at(window.region, window.start.astimezone(UTC)) == window.arm
    first, second = [window for window in schedule.schedule if window.region == "SF"][1:3]
    assert schedule.arm_at("SF", datetime(2026, 11, 1, 1, 30)) == first.arm
    assert schedule.arm_at("SF", datetime(2026, 11, 1, 1, 30, fold=1)) == second.arm
    assert schedule.arm_at("SF", datetime(2026, 10, 31, 23, 59)) is None
    assert schedule.arm_at("SF", datetime(2026, 11, 2)) is None
    with pytest.raises(armwise.ArmwiseError, match='no region "Paris"'):
        schedule.arm_at("Paris", datetime(2026, 11, 1))


def test_regions_come_from_history(tmp_path):
    deliveries().to_csv(tmp_path / "past.csv")
    assert set(table(regions=None, data={"history": tmp_path / "past.csv"}).region) == {
        "NA",
        "r1",
        "r2",
    }


@pytest.mark.parametrize("name", ["schedule.csv", "schedule.parquet"])
def test_a_stored_schedule_is_extended_but_not_replaced(name, tmp_path):
    path, regions = tmp_path / name, ["=SUM(A1)", "'-x", "007"]
    coming = partial(planned, regions=regions, start="2086-05-04")
    coming().assign(out=path)
    coming(days=9).assign(out=path)
    stored = path.read_bytes()
    for change in ({"seed": 1, "days": 9}, {"days": 8}):
        with pytest.raises(armwise.ArmwiseError, match="does not just extend"):
            coming(**change).assign(out=path)
    assert path.read_bytes() == stored
    coming(seed=1).assign(out=path, force=True)
    assert path.read_bytes() != stored
    assert list(tmp_path.iterdir()) == [path]


def test_a_label_is_not_a_formula_in_the_file(tmp_path):
    planned(regions=["=SUM(A1)"], days=1).assign(out=tmp_path / "s.csv")
    header, first, *_ = (tmp_path / "s.csv").read_text().splitlines()
    assert header == "region,start,end,arm"
    assert first.startswith("'=SUM(A1),2026-05-04T00:00:00+00:00,2026-05-04T02:00:00+00:00,")


def test_the_data_are_never_overwritten(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("rows")
    with pytest.raises(armwise.ArmwiseError, match="holds the experiment's data"):
        planned(data={"source": path}).assign(out=path, force=True)
    assert path.read_text() == "rows"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"window": 2}, 'switchback.window = "2" is not a length of time'),
        ({"burn_in": "1h", "burn_out": "60m"}, "leave nothing"),
        ({"window": "1M"}, "is not a length of time"),
        ({"start": "9999-12-31"}, "year 9999"),
        ({"start": "soon"}, "is not a time"),
        ({"start": None}, "switchback.start is missing"),
        ({"regions": None}, "switchback.regions is missing"),
        ({"regions": ["SF", "sf"]}, "each region once"),
        ({"balance": "day"}, '"region-day"'),
        ({"window": "1s", "days": 365}, "more than 500,000 units"),
        ({"data": {"unit": "user"}}, "data.unit does not apply"),
    ],
)
def test_bad_settings_name_their_cause(settings, words):
    with pytest.raises(armwise.ArmwiseError) as caught:
        planned(**settings).assign()
    assert words in str(caught.value)
