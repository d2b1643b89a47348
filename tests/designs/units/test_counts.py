"""A table of counts gives what its units would, a row each. The data are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import (
    confint_proportions_2indep,
    samplesize_proportions_2indep_onetail,
)

import armwise
from armwise import ArmwiseError

from support.stores import assert_agree, in_file

SUM = {"bought": {"sum": "bought"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def visitors(size=12_000, days=14):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "day": pd.Timestamp("2026-03-02") + pd.to_timedelta(rng.integers(days, size=size), "D"),
            "arm": rng.choice(["control", "new"], size),
            "device": rng.choice(["phone", "desk"], size),
            "price": rng.choice(["low", "high"], size),
        }
    )
    rate = 0.1 + 0.03 * (rows.arm == "new") + 0.1 * (rows.device == "desk")
    return rows.assign(bought=1 * (rng.random(size) < rate), left=1 * (rng.random(size) < 0.15))


def tallied(rows, by=("day", "arm")):
    totals = {"visitors": ("bought", "size"), "bought": ("bought", "sum"), "left": ("left", "sum")}
    return rows.groupby(list(by), as_index=False).agg(**totals)


def experiment(table, metrics=SUM, key="visitors", data=None, **sections):
    data = {"source": in_file(Path.cwd(), table), "arm": "arm", "units_per_row": key} | (data or {})
    return armwise.Experiment(**{"design": "ab"} | sections, data=data, metrics=metrics)


def check(result, name):
    return next(own for own in result.checks if own.name == name)


@pytest.mark.parametrize(
    "sections",
    [
        {"analysis": {"planned_units": 30_000, "path_points": 3}},
        {
            "phases": [{"start": "2026-03-09", "split": {"control": 1, "new": 1}}],
            "analysis": {"path_points": 0},
        },
        {
            "design": "factorial",
            "factors": {"page": ["control", "new"], "price": ["low", "high"]},
            "analysis": {"path_points": 0},
        },
    ],
    ids=["peeking", "phases", "factorial"],
)
def test_counts_give_the_result_of_their_units(sections):
    rows = visitors().assign(page=lambda own: own.arm)
    data = {"time": "day", "strata": ["device"], "segments": ["device"]}
    metrics = SUM | {"left": {"sum": "left", "where": {"price": "low"}, "role": "guardrail"}}
    table = tallied(rows, ["day", "arm", "page", "device", "price"])
    found, expected = (
        experiment(own, metrics, key, data, **sections).analyze().to_dict()
        for own, key in ((table, "visitors"), (rows, None))
    )
    assert (found["rows"], found["units"]) == (len(table), len(rows))
    for key in ("effects", "segments", "arms", "phases"):
        assert_agree(found[key], expected[key], 1e-7)
    tests = [{own["name"]: own["p_value"] for own in one["checks"]} for one in (found, expected)]
    for name in ("sample_ratio", "steady_split", "covariate_balance"):
        assert tests[0][name] == pytest.approx(tests[1][name])


def test_a_trillion_units_are_not_expanded_and_agree_with_statsmodels():
    table = pd.DataFrame({"arm": ["control", "new"], "visitors": 5e11, "bought": [5e10, 5.0001e10]})
    result = experiment(table).analyze()
    low, high = confint_proportions_2indep(5.0001e10, 5e11, 5e10, 5e11, method="wald")
    assert result.units == 10**12
    assert (result.effects[0].ci_low, result.effects[0].ci_high) == pytest.approx((low, high), 1e-4)


def test_a_ratio_to_the_units_and_a_frequency_table_are_the_same_rate():
    rows = visitors()
    frequencies = rows.groupby(["arm", "bought"], as_index=False).size()
    (expected,) = experiment(tallied(rows)).analyze().effects
    for found in (
        experiment(tallied(rows), {"m": {"ratio": ["bought", "visitors"]}}).analyze(),
        experiment(frequencies, {"m": {"mean": "bought"}}, "size").analyze(),
    ):
        assert found.effects[0].estimate == pytest.approx(expected.estimate)
        assert found.effects[0].std_error == pytest.approx(expected.std_error)
    with pytest.raises(ArmwiseError, match='use mean = "bought"'):
        experiment(frequencies, key="size").analyze()


@pytest.mark.parametrize("key", ["visitors", None])
def test_lost_visitors_fail_the_sample_ratio_even_without_the_key(key):
    rows = visitors()
    lost = (rows.arm == "new") & (np.arange(len(rows)) % 7 == 0)
    assert (
        check(experiment(tallied(rows[~lost]), key=key).analyze(), "sample_ratio").status == "fail"
    )


def test_counts_without_the_key_are_pointed_out_but_units_are_not():
    rows = visitors()
    found = check(experiment(tallied(rows), key=None).analyze(), "sample_ratio")
    assert (found.status, found.p_value) == ("warn", None)
    assert 'units_per_row = "visitors"' in found.message
    letters = tallied(rows, ["arm"]).rename(columns={"visitors": "letters"})
    by_ratio = experiment(letters, {"m": {"ratio": ["bought", "letters"]}}, None).analyze()
    assert 'units_per_row = "letters"' in check(by_ratio, "sample_ratio").message
    people = rows[:600].assign(views=50, arm=["control", "new"] * 300)
    assert check(experiment(people, key=None).analyze(), "sample_ratio").status == "pass"


def test_rows_that_were_exported_twice_fail():
    table = tallied(visitors())
    assert check(experiment(table).analyze(), "duplicates").status == "pass"
    assert check(experiment(pd.concat([table, table])).analyze(), "duplicates").status == "fail"


@pytest.mark.parametrize(
    ("change", "metric", "message"),
    [
        ({"bought": 5_000}, {}, 'has 5,000 in "bought" and only'),
        ({"bought": 12.5}, {}, "holds 12.5.*variance of an amount"),
        ({"bought": -1}, {}, "holds -1"),
        ({"visitors": -400}, {}, "holds -400. It must count units"),
        ({"visitors": 400.5}, {}, "holds 400.5"),
        ({"visitors": np.nan}, {}, "is blank in 28 rows"),
        ({"visitors": 0, "bought": 0}, {}, "is 0 in every row"),
        ({"bought": 0.05}, {"mean": "bought"}, "give the count behind it"),
        ({}, {"ratio": ["bought", "left"]}, "which units are in both"),
        ({}, {"quantile": "bought", "q": 0.5}, "quantile needs single units"),
        ({}, {"sum": "bought", "cap": 0.9}, "cap needs single units"),
    ],
)
def test_what_counts_cannot_tell_is_refused(change, metric, message):
    with pytest.raises(ArmwiseError, match=message):
        experiment(tallied(visitors()).assign(**change), {"m": metric or SUM["bought"]}).analyze()


def test_subtotals_resampling_and_forecasts_are_refused():
    table = tallied(visitors())
    with pytest.raises(ArmwiseError, match="sum of its arm's other rows"):
        experiment(pd.concat([table, tallied(visitors(), ["arm"])])).analyze()
    with pytest.raises(ArmwiseError, match=r"cannot go with data\.units_per_row"):
        experiment(table).analyze(method="bootstrap")
    with pytest.raises(ArmwiseError, match="forecast needs single, independent units"):
        experiment(table, data={"time": "day"}).forecast()


def test_a_history_of_counts_gives_the_textbook_size_and_its_power():
    rows, metrics = visitors(8_000, 21), {"m": {"sum": "bought", "mde": 0.02}}
    table, rate = tallied(rows, ["day"]), rows.bought.mean()
    counted = experiment(
        table, metrics, data={"history": in_file(Path.cwd(), table), "time": "day"}
    )
    found = counted.plan()
    needed = 2 * samplesize_proportions_2indep_onetail(0.02, rate, 0.8, alpha=0.05)
    assert found.units == pytest.approx(needed, rel=0.01)
    assert [day.units for day in found.history.daily] == list(table.visitors)
    score = counted.simulate(runs=300, effect=0.02, units=found.units, methods=["adjusted"])
    (row,) = score.methods
    assert row.false_positive_rate == pytest.approx(0.05, abs=0.033)
    assert row.power == pytest.approx(0.8, abs=0.07)
