"""A switchback's plan on synthetic histories: its size, its design and its refusals."""

import json
import tomllib
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import armwise
from armwise import ArmwiseError
from armwise.designs.switchback.estimators import IndependentRows
from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.planning import candidates as designs
from armwise.designs.switchback.planning.history import read_history
from armwise.designs.switchback.planning.precision import Precision, shift_error, variance_by_length
from armwise.designs.switchback.reduction import summarize_units
from armwise.designs.switchback.timed_rows import open_timed_rows
from armwise.spec.inputs import TableLocation
from armwise.stats.sequential import Boundary
from armwise.workflows.plan import planner

from support.planned_windows import START, Setting, experiment, planned_and_reached, trips

HOUR = timedelta(hours=1)
MEAN = {"mean": "minutes", "mde": 0.8}
STATED = {"mean": "minutes", "baseline": 30, "std_dev": 3, "mde": 0.25}
REGIONS = {"regions": ["a", "b", "c"]}


@pytest.fixture(scope="module", autouse=True)
def fewer_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(designs, "_WINDOWS", (HOUR, 4 * HOUR))
        patch.setattr(planner, "MOST_AA_RUNS", 200)
        yield


@pytest.fixture(scope="module")
def history():
    return trips(14, 0)


@pytest.fixture(scope="module")
def plain(history):
    return experiment(MEAN, switchback={"days": 7}).plan(history)


@pytest.fixture(scope="module")
def searched(history):
    planned = experiment(MEAN, window="1h", planning={"carryover": "1h"})
    return planned.plan(history.drop(columns=["distance", "tip"]))


def design_of(plan, window, burn_in="0m"):
    key = window, burn_in, "none"
    return next(one for one in plan.designs if (one.window, one.burn_in, one.balance) == key)


def test_the_length_is_the_fewest_whole_weeks_that_reach_the_power(plain):
    power = {point.days: point.power for point in plain.curve}
    assert power[plain.days - 7] < 0.8 <= power[plain.days]
    assert (plain.start, plain.expected_units) == ("2026-05-18", plain.days * 36)
    assert pd.Timestamp(plain.end) - pd.Timestamp(plain.start) == timedelta(plain.days - 1)
    assert plain.days_range[0] <= plain.days <= plain.days_range[1]
    assert plain.detectable_range[0] < plain.sizes[0].detectable_effect < plain.detectable_range[1]
    assert plain.differences == ("days",)
    assert plain.checks[0].status == "pass"


def test_a_longer_test_than_the_history_detects_less(plain):
    detectable = {point.days: point.detectable_effect for point in plain.curve}
    assert detectable[56] / detectable[28] == pytest.approx(0.5**0.5, abs=0.03)


def test_without_a_carryover_the_files_own_design_is_sized(plain):
    assert (plain.window, plain.burn_in, plain.balance) == ("2h", "0m", "none")
    assert design_of(plain, "2h").allowance == "1h"
    assert 'carryover = "30m"' in plain.advice
    recovered = {one.carryover: one.recovered for one in design_of(plain, "4h").scenarios}
    assert recovered["15m"] == recovered["1h"] == 1
    # The allowance takes in a quarter of the half that is late. The rest spoils the predictions.
    assert 0.3 < recovered["4h"] < 0.625


def test_the_first_look_names_the_covariate_and_what_it_saves(plain):
    assert plain.history.metrics[0].candidates[0].column == "distance"
    lever = next(one for one in plain.levers if one.lever == "covariates")
    assert (lever.in_use, lever.days_saved > 2) == (False, True)
    assert plain.history.weekdays[5] < 0.85 < plain.history.weekdays[2]


def test_it_prints_within_80_columns_and_is_json(plain, searched):
    for plan in (plain, searched):
        assert max(map(len, str(plan).splitlines())) <= 80
        assert all(line in str(plan) for line in plan.settings)
        assert json.loads(json.dumps(plan.to_dict(), allow_nan=False))["designs"]


def test_a_stated_carryover_is_recovered_in_full_and_costs_short_windows_most(searched, history):
    assert {one.own_window.recovered for one in searched.designs} == {1}
    prompt = experiment(MEAN, window="1h", planning={"carryover": "0m"})
    prompt = prompt.plan(history.drop(columns=["distance", "tip"]), days=searched.days)
    short, long = (
        design_of(searched, window).std_error / design_of(prompt, window).std_error
        for window in ("1h", "4h")
    )
    assert short > long > 1


def test_a_history_with_a_row_per_window_misses_what_arrives_late(history):
    hourly = history.groupby(["region", history["at"].dt.floor("h")]).minutes.mean().reset_index()
    plan = experiment(MEAN, window="1h", planning={"carryover": "1h"}).plan(hourly)
    assert design_of(plan, "1h").own_window.recovered == pytest.approx(0.5, abs=0.03)
    assert design_of(plan, "4h").own_window.recovered == 1
    assert "Recovers" in str(plan)


def test_the_recommendation_has_the_least_error_and_can_be_pasted(searched):
    (planned,) = (one for one in searched.designs if one.planned)
    least = min(one.own_window.total_error for one in searched.designs)
    assert planned.own_window.total_error <= 1.03**2 * least
    assert planned.power == pytest.approx(searched.sizes[0].power)
    pasted = tomllib.loads("\n".join(searched.settings))
    schedule = experiment(switchback=pasted | REGIONS).assign()
    assert len(schedule.schedule) == searched.expected_units


@pytest.mark.parametrize(
    "setting",
    [
        Setting("", {"mean": "minutes"}, {"window": "4h"}, days=14, history=28, regions=12),
        Setting("", MEAN, {"window": "4h", "planning": {"carryover": "1h"}}, 14, 28, 12),
    ],
    ids=["prompt", "late"],
)
def test_a_test_of_the_planned_size_reaches_the_planned_power(setting):
    _, planned, reached = planned_and_reached(setting, tables=6, schedules=300)
    assert reached == pytest.approx(planned, abs=0.03)


def test_slices_pool_to_the_units_that_analyze_reads_across_a_change_of_the_clocks():
    rows = trips(14, 1).assign(at=lambda rows: rows["at"] - pd.Timedelta(weeks=9))
    planned = armwise.Experiment(
        design="switchback",
        data={"region": "region", "time": "at", "timezone": "America/New_York"},
        switchback={"window": "5h", "burn_in": "7m", "burn_out": "20m"},
        metrics={"m": armwise.mean("minutes", covariates=["distance"])},
    )
    inputs = planned._inputs(None, history=rows)
    spec, past, own = inputs.spec, read_history(inputs), designs.own_design(inputs.spec)
    period = past.slices.period
    cut = past.slices.cut(own).summaries
    with open_timed_rows(spec, TableLocation(rows, Path(), "data.history")) as log:
        direct = summarize_units(
            spec, log, Grid.regular(cut.grid.regions, period.origin, own.window, 14)
        )
    ours, theirs = (one.metrics["m"].moments.take(cut.active) for one in (cut, direct))
    assert ours.count.tolist() == theirs.count.tolist()
    assert ours.cross == pytest.approx(theirs.cross, abs=1e-6)
    ours, theirs = (one.metrics["m"].slices for one in (cut, direct))
    for part in ("count", "sums", "exposure"):
        assert getattr(ours, part)[cut.active] == pytest.approx(getattr(theirs, part)[cut.active])
    assert (cut.reach.carryover, cut.reach.burn_in) == (
        direct.reach.carryover,
        direct.reach.burn_in,
    )


def test_an_outage_is_refused_until_it_is_listed_and_is_then_no_zero():
    rows = trips(21, 0)[["region", "at"]]
    broken = rows[(rows["at"] - START).dt.days != 9]
    with pytest.raises(ArmwiseError, match="no rows on 2026-05-13"):
        experiment({"count": True}).plan(broken)
    listed = experiment({"count": True}, window="4h", planning={"outages": ["2026-05-13"]})
    whole = experiment({"count": True}, window="4h").plan(rows).sizes[0]
    size = listed.plan(broken).sizes[0]
    assert size.baseline == pytest.approx(whole.baseline, rel=0.02)
    assert size.detectable_effect == pytest.approx(whole.detectable_effect, rel=0.1)


def test_an_outage_of_one_region_takes_only_its_windows():
    span = {"start": "2026-05-13T03:00", "end": "2026-05-14", "regions": ["r1"]}
    planned = experiment(window="4h", planning={"outages": [span]})
    assert planned.plan(trips(21, 0)[["region", "at", "minutes"]]).history.units == 21 * 18 - 12


def test_a_region_that_joins_late_adds_its_units_from_then(history):
    settings = {"start": "2026-06-01", "joins": {"b": "2026-06-15"}} | REGIONS
    stated = experiment(STATED, window="4h", switchback=settings)
    assert stated.plan(days=28).expected_units == 6 * (28 + 28 + 14)

    # With independent rows, the error follows the rows, of which the late region has most.
    rows = pd.concat([history, trips(14, 1, 1, 100).assign(region="r3")])[["region", "at"]]
    rows = rows.assign(minutes=np.random.default_rng(0).normal(size=len(rows)))
    whole, late = (
        design_of(experiment(window="1h", switchback=own).plan(rows, days=14), "1h")
        for own in ({}, {"start": "2026-06-01", "joins": {"r3": "2026-06-12"}})
    )
    kept = 1 - (rows.region == "r3").mean() * 11 / 14
    assert late.units == 24 * (3 * 14 + 3)
    assert late.std_error == pytest.approx(whole.std_error / np.sqrt(kept), rel=0.05)


def test_a_totals_effect_follows_the_window(history):
    planned = experiment({"count": True, "mde": 1}, window="1h", planning={"carryover": "1h"})
    plan = planned.plan(history[["region", "at"]])
    measured = pd.Timedelta(plan.window) - pd.Timedelta(plan.burn_in.replace("m", "min"))
    assert measured > HOUR
    assert plan.sizes[0].effect == pytest.approx(measured / HOUR, rel=0.03)
    assert "set mde =" in plan.advice


def test_without_a_history_the_power_is_that_of_a_t_test_on_a_window_and_its_allowance():
    planning = {"carryover": "1h"}
    plan = experiment(STATED, window="4h", switchback=REGIONS, planning=planning).plan(days=280)
    units = 280 * 6 * 3
    shift = 0.25 / (2 * 3 * np.sqrt(1.25 / units))
    expected = stats.nct.sf(stats.t.isf(0.025, units - 2), units - 2, shift)
    assert plan.sizes[0].power == pytest.approx(expected, abs=0.002)


def test_corrections_and_sequential_looks_take_longer():
    def units(metrics=None, **sections):
        sections |= {"switchback": REGIONS, "planning": {"carryover": "0m"}}
        return experiment(STATED, metrics=metrics, **sections).plan().units

    def squared(critical):
        return (critical + stats.norm.ppf(0.8)) ** 2

    usual = squared(stats.norm.isf(0.025))
    holm = units({"a": STATED, "b": STATED}) / units()
    assert holm == pytest.approx(squared(stats.norm.isf(0.0125)) / usual, rel=0.01)
    sequential = units(analysis={"sequential": True}) / units()
    assert sequential == pytest.approx(squared(Boundary(0.05, 28).score(28)) / usual, rel=0.01)


def test_a_method_that_does_not_hold_its_error_rate_is_reported(history, monkeypatch):
    monkeypatch.setattr("armwise.designs.switchback.planning.plan.Adjusted", IndependentRows)
    (check,) = experiment(window="4h").plan(history[["region", "at", "minutes"]]).checks
    assert check.status == "fail"
    assert "does not hold" in check.message


def test_short_tests_pay_for_their_poorer_predictions():
    measured = [Precision(2 + 50 / units, units, units) for units in (100, 400, 800)]
    units = np.array([100.0, 200, 800, 8_000])
    assert variance_by_length(measured, units) == pytest.approx(2 + 50 / units)


def test_the_range_holds_where_the_variance_wanders():
    rng, held = np.random.default_rng(0), []
    for _ in range(1_000):
        weekly = np.exp(np.cumsum(rng.normal(0, 0.1, 12)) + rng.normal(0, 0.4, 12))
        weeks = [Precision(variance, 250, 150) for variance in weekly[:8]]
        error = shift_error(weeks, Precision(weekly[:8].mean(), 2_000, 1_200), 1_000)
        held.append(abs(np.log(weekly[8:].mean() / weekly[:8].mean())) < 1.645 * error)
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize(
    ("planned", "options", "message"),
    [
        (experiment(MEAN | {"mde": 0.01}, window="4h"), {}, "too small to reach within a year"),
        (experiment(), {"units": 500}, "units does not apply"),
        (experiment(), {"days": 0}, "days is 0"),
        (experiment(window=None), {}, "switchback.window is missing"),
        (experiment(window="1w"), {}, "too few units"),
        (experiment(STATED), {}, "measures those in the history"),
        (experiment(planning={"units_per_day": 5}), {}, "units_per_day does not apply"),
        (experiment(switchback={"regions": ["r0", "r9"]}), {}, 'lists "r9"'),
        (
            experiment({"count": True, "mde": 1}, window=None, planning={"carryover": "1h"}),
            {},
            "total per window",
        ),
    ],
)
def test_refusals(history, planned, options, message):
    with pytest.raises(ArmwiseError, match=message):
        planned.plan(history, **options)


def test_a_history_needs_two_weeks_and_a_share_needs_its_carryover():
    with pytest.raises(ArmwiseError, match="10 whole days, too few to show a weekly pattern"):
        experiment().plan(trips(10, 0))
    with pytest.raises(ArmwiseError, match="carryover_share"):
        experiment(planning={"carryover_share": 0.3})
