"""Outages and regions that join late, from the draw to the forecast. Synthetic data."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise import ArmwiseError
from armwise.designs.switchback.data import read_switchback
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs

from support.markets import START, deliveries, switchback
from support.settings import settings_of
from support.tables import same_figures

BALANCES = ["none", "window", "region-day"]
REGIONS = ["NA", "r1", "r2", "r3"]
ROWS = deliveries(regions=4, rate=6).drop(columns="arm")
JOINS = {"r1": "2026-05-06T07:00"}  # within a day, and within a window
SPAN = {"start": "2026-05-09T03:00", "end": "2026-05-09T09:00", "regions": ["R2"]}


def experiment(outages=(), metric=None, **settings):
    settings = {"start": START, "days": 7, "regions": REGIONS} | settings
    sections = {"name": "x", "planning": {"outages": outages}, "analysis": {"path_points": 0}}
    return armwise.Experiment(**settings_of(switchback(metric, **settings)) | sections)


def served(schedule):
    """The rows with their scheduled arm, which is blank where there is none."""
    windows = schedule.to_pandas()
    windows["window"] = (windows.start.dt.tz_localize(None) - START) // timedelta(hours=2)
    return ROWS.merge(windows[["region", "window", "arm"]], how="left")


@pytest.mark.parametrize("balance", BALANCES)
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_analysis_is_that_of_the_windows_that_ran(balance, is_stored, tmp_path):
    settings = {"balance": balance, "joins": JOINS}
    rows = served(experiment(**settings).assign(out=tmp_path / "s.csv"))
    on_day = rows.window // 12 == 3
    in_span = (rows.region == "r2") & rows["at"].between(SPAN["start"], SPAN["end"], "left")
    ran = rows[~on_day & rows.arm.notna() & ~((rows.region == "r2") & rows.window.between(61, 64))]
    rows.loc[on_day | in_span, ["arm", "minutes"]] = "fallback", np.nan
    rows.loc[rows.arm.isna() & (rows["at"] >= JOINS["r1"]), "arm"] = "control"

    settings |= {"schedule": tmp_path / "s.csv"} if is_stored else {}
    result = experiment(["2026-05-07", SPAN], **settings).analyze(rows, method="cluster")
    assert [check.message for check in result.checks if check.status != "pass"] == []
    assert (result.rows, result.sequential) == (len(ran), False)
    means = ran.groupby("arm").minutes.mean()
    assert result.effects[0].estimate == pytest.approx(means.treatment - means.control)


def test_a_late_region_is_balanced_apart_in_the_analysis_too(tmp_path):
    served(experiment(balance="window", joins=JOINS).assign()).fillna("control").to_parquet(
        path := tmp_path / "rows.parquet"
    )
    settings = settings_of(experiment(joins=JOINS, data={"source": path}))
    data = read_switchback(Inputs(ExperimentSpec(**settings), tmp_path))
    assert data.balance == "window"
    assert set(data.randomizer.block_sizes) == {1, 3}


def test_what_an_outage_logged_moves_nothing():
    rows, capped = deliveries(regions=4), armwise.mean("minutes", cap=0.95)
    broken = rows.assign(minutes=rows.minutes.mask(rows.window // 12 == 2, 999))
    results = [experiment(["2026-05-06"], capped).analyze(table) for table in (rows, broken)]
    same_figures(*(result.effects[0] for result in results))


def test_a_test_whose_last_day_is_an_outage_has_ended():
    rows = deliveries(regions=4).query("window < 72")
    assert experiment().analyze(rows, method="cluster").sequential
    assert not experiment(["2026-05-10"]).analyze(rows, method="cluster").sequential


def test_a_region_that_has_yet_to_join_is_not_missed():
    rows = deliveries(regions=4).query("window < 48")
    result = experiment(joins={"r3": "2026-05-09"}).analyze(rows)
    assert all(check.status == "pass" for check in result.checks)
    assert result.rows == (rows.region != "r3").sum()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"joins": {"r33": START}}, 'in joins, but not in regions. Did you mean "r3"'),
        ({"joins": {"r33": START}, "regions": None}, 'joins names the region "r33"'),
        ({"outages": [SPAN | {"regions": ["r22"]}]}, 'outages names the region "r22"'),
        ({"outages": [SPAN | {"end": "2026-05-08"}]}, "does not end after it starts"),
        ({"outages": [{"start": START, "end": "2026-05-10"}]}, "covers every window"),
        ({"outages": [SPAN], "data": {"region": None}}, "data.region is not set"),
    ],
)
def test_mistakes_are_refused(settings, words):
    with pytest.raises(ArmwiseError, match=words):
        experiment(**settings).analyze(deliveries(regions=4))


@pytest.mark.parametrize("balance", BALANCES)
def test_a_region_joins_a_running_test_without_moving_an_arm(balance, tmp_path):
    now, path = datetime.now(UTC).replace(minute=0, second=0, microsecond=0), tmp_path / "s.csv"
    settings = {"start": now - timedelta(days=3), "balance": balance}
    experiment(regions=["NA", "r2", "r3"], **settings).assign(out=path)
    before = path.read_text()
    with pytest.raises(ArmwiseError, match=r'lacks "r1".*joins = \{ "r1"'):
        experiment(**settings).assign(out=path)
    assert path.read_text() == before

    joins = now + timedelta(days=1)
    added = experiment(joins={"r1": joins}, days=9, **settings).assign(out=path).to_pandas()
    assert set(before.splitlines()) < set(path.read_text().splitlines())
    assert added[added.region == "r1"].start.min() == joins


def test_an_extension_adds_no_window_that_has_passed(tmp_path):
    now, path = datetime.now(UTC), tmp_path / "s.csv"
    start = (now - timedelta(days=5, hours=1)).replace(microsecond=0)
    experiment(start=start, days=2).assign(out=path)
    with pytest.raises(ArmwiseError, match="has passed"):
        experiment(start=start, days=4).assign(out=path)
    for days in (7, 8):
        extended = experiment(start=start, days=days).assign(out=path)
        assert extended.notes == ("Not added: 148 windows whose start has passed.",)
        assert len(pd.read_csv(path)) == len(extended.schedule) == 4 * 12 * days - 148


def test_simulate_replays_the_joins_on_the_history():
    def units(**settings):
        own = experiment(start="2026-09-07", **settings)
        return own.simulate(deliveries(regions=4, rate=30), runs=20, methods=["cluster"])

    assert units(joins={"r1": "2026-09-10"}).units == 4 * 84 - 36
    new = units(joins={"Boston": "2026-09-10"}, regions=[*REGIONS, "Boston"])
    assert new.units == 4 * 84
    assert any("Boston" in note for note in new.notes)


def test_a_forecast_counts_the_windows_that_will_run():
    rows = deliveries(regions=4, days=16, rate=20)
    outage = {"start": "2026-05-06", "end": "2026-05-07", "regions": ["r2"]}
    own = experiment([outage], days=28, joins={"r1": "2026-05-15"})
    assert own.forecast(data=rows).projection.projected_units == 12 * (4 * 28 - 2 - 11)


@pytest.mark.parametrize("balance", BALANCES[1:])
def test_the_error_rate_holds_with_a_late_region_and_outages(balance):
    own = experiment(["2026-05-07", SPAN], joins=JOINS, balance=balance)
    (score,) = own.simulate(ROWS, runs=500, effect=1.0, methods=["adjusted"]).methods
    assert score.false_positive_rate < 0.05 + 2.5 * 0.01
    assert score.coverage > 0.95 - 2.5 * 0.01
