"""A schedule is the same on every machine, and a service reads the stored one."""

import pickle
import re
import shutil
import zoneinfo
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest

import armwise
from armwise.spec.times import zone_named

from support.markets import switchback

PLAN = {"start": "2026-07-06", "days": 2, "regions": ["SF", "LA"]}


@pytest.fixture
def wrong_machine(tmp_path):
    """Zone files by which Nauru, always 12 hours ahead of UTC, keeps the time of Tokyo."""
    (tmp_path / "Pacific").mkdir()
    shutil.copy(files("tzdata") / "zoneinfo/Asia/Tokyo", tmp_path / "Pacific/Nauru")
    zoneinfo.reset_tzpath([tmp_path])
    zoneinfo.ZoneInfo.clear_cache(only_keys=["Pacific/Nauru"])
    zone_named.cache_clear()
    yield
    zoneinfo.reset_tzpath()
    zoneinfo.ZoneInfo.clear_cache(only_keys=["Pacific/Nauru"])


def test_a_schedule_ignores_the_machines_zone_files(wrong_machine):
    schedule = switchback(data={"timezone": "Pacific/Nauru"}, **PLAN).assign()
    assert schedule.schedule[0].start.isoformat() == "2026-07-06T00:00:00+12:00"
    assert schedule.to_pandas().start[0].isoformat() == "2026-07-05T12:00:00+00:00"
    for kind in (datetime, pd.Timestamp):
        assert schedule.arm_at("SF", kind(2026, 7, 7, 23, 59)) is not None
        assert schedule.arm_at("SF", kind(2026, 7, 5, 23, 59)) is None


def test_no_module_makes_a_zone_of_its_own():
    modules = Path(armwise.__file__).parent.rglob("*.py")
    assert [own.name for own in modules if re.search(r"\bZoneInfo\(", own.read_text("utf-8"))] == []


def test_a_zone_can_be_pickled():
    zone = zone_named("America/Vancouver")
    assert pickle.loads(pickle.dumps(zone)) is zone


@pytest.mark.parametrize("name", ["schedule.csv", "schedule.parquet"])
def test_a_service_gets_the_stored_arms_whatever_would_be_drawn_today(tmp_path, name):
    path = tmp_path / name
    drawn = switchback(schedule=path, **PLAN).assign(out=path).schedule
    assert switchback(seed=1, **PLAN).assign().schedule != drawn
    edited = switchback(schedule=path, seed=1, **PLAN)
    assert edited.stored_schedule().schedule == edited.assign().schedule == drawn
    assert "as stored" in str(edited.assign())


def test_a_schedule_written_by_hand_needs_no_name_or_plan(tmp_path):
    path = tmp_path / "schedule.csv"
    experiment = armwise.Experiment(design="switchback", switchback={"schedule": path})
    with pytest.raises(armwise.ArmwiseError, match=r"schedule\.csv"):
        experiment.stored_schedule()
    rows = "start,end,arm\n2026-07-06 12:00,2026-07-06 13:00,new\n"
    path.write_text(f"{rows}2026-07-06 09:00,2026-07-06 10:00,control\n")
    at = experiment.stored_schedule().arm_at
    arms = [at(None, datetime(2026, 7, 6, hour, tzinfo=UTC)) for hour in (8, 9, 10, 12, 13)]
    assert arms == [None, "control", None, "new", None]
    path.write_text(f"{rows}2026-07-06 09:00,2026-07-06 12:30,control\n")
    with pytest.raises(armwise.ArmwiseError, match="overlaps"):
        experiment.stored_schedule()
