"""The methods bootstrap and buckets, and users' own statistics, on synthetic data."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap, trim_mean

import armwise
from armwise.stats.resampling.bootstrap import count_peaks
from armwise.stats.resampling.percentile import Percentiles
from armwise.stats.resampling.poisson import Resampler

from support import resampling
from support.resampling import FIGURES, World, covers, simulate, true_change
from support.tables import analyze, effect, refusal, same_figures, shoppers

RATIO = armwise.ratio("spend", "orders")
BOTH = pytest.mark.parametrize("method", ["bootstrap", "buckets"])


def drawn(world):
    return world.draw(np.random.default_rng(0))


def scipys(table, columns, statistic):
    """The difference of the arms' resamples."""
    options = {"n_resamples": 4_000, "paired": True, "method": "percentile"}
    control, new = (
        bootstrap([own[name].to_numpy() for name in columns], statistic, random_state=i, **options)
        for i, (_, own) in enumerate(table.groupby("arm"))
    )
    return new.bootstrap_distribution - control.bootstrap_distribution


@BOTH
def test_a_ratio_matches_scipy(method):
    table = shoppers(2_000)
    draws = scipys(table, ["spend", "orders"], lambda a, b, axis: a.sum(axis) / b.sum(axis))
    found = effect(table, RATIO, unit="user", method=method)
    assert (found.method, found.note, found.distribution.peaks) == (method, None, 1)
    assert found.estimate == pytest.approx(effect(table, RATIO).estimate, rel=1e-12)
    assert found.std_error == pytest.approx(draws.std(), rel=0.08)
    expected = np.quantile(draws, [0.025, 0.975])
    assert (found.ci_low, found.ci_high) == pytest.approx(expected, abs=0.25 * draws.std())


@BOTH
@pytest.mark.parametrize("kind", [{"mean": "spend"}, {"ratio": ("spend", "orders")}])
def test_numeric_categorical_and_blank_covariates_do_what_they_do_by_default(method, kind):
    table = shoppers(3_000, arms=("control", "new", "other"))
    table.loc[::7, "before"], table.loc[::11, "country"], table.loc[5, "country"] = None, None, "AD"
    per_order = table.country.map({"DE": 2e3, "US": -1e3}).fillna(0) + 20 * table.before.fillna(-50)
    table["spend"] += per_order + 3_000 * table.country.isna()
    metric = armwise.Metric(**kind, covariates=["country", "before"])
    for found, default in zip(
        analyze(table, metric, method=method).effects, analyze(table, metric).effects, strict=True
    ):
        assert found.traffic_saved == pytest.approx(default.traffic_saved)
        assert found.traffic_saved > 0.5
        assert found.estimate == pytest.approx(default.estimate)
        assert found.std_error == pytest.approx(default.std_error, rel=0.08)
        assert abs(found.distribution.bias) < 0.1 * found.std_error


@BOTH
@pytest.mark.parametrize("unit", ["user", None])
def test_only_the_seed_changes_the_answer(method, unit):
    table = shoppers(600).assign(user=lambda own: "u" + (own.user % 400).astype(str))
    metrics = {"m": armwise.mean("orders", covariates=["country"] * (unit is None))}

    def run(rows, seed):
        data = {"arm": "arm", "unit": unit}
        experiment = armwise.Experiment(design="ab", data=data, metrics=metrics, seed=seed)
        return experiment.analyze(rows, method=method).effects[0]

    same_figures(run(table.sample(frac=1, random_state=0), 0), run(table, 0), 1e-6, FIGURES)
    assert run(table, 1).std_error != pytest.approx(run(table, 0).std_error, rel=1e-6)


def test_large_arms_get_poisson_weights_on_any_number_of_threads(monkeypatch):
    values = np.sort(np.random.default_rng(0).lognormal(size=40_000))[:, None] * 1e45

    def totals(threads):
        monkeypatch.setattr(os, "cpu_count", lambda: threads)
        return np.concatenate(list(Resampler(2_003, (0,)).totals(values)), axis=1)[0]

    found = totals(4)
    assert np.array_equal(totals(1), found)
    scores = (found - values.sum()) / np.linalg.norm(values)
    assert len(set(scores)) == 2_003
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.07)


def test_identical_rows_spread_over_the_buckets():
    converted = np.random.default_rng(0).random(30_000) < 0.2
    table = pd.DataFrame({"arm": np.resize(["control", "new"], 30_000), "spend": converted})
    found = effect(table, method="buckets")
    assert found.std_error == pytest.approx(effect(table).std_error, rel=0.08)


def test_the_simulations_get_what_the_engine_gets():
    rows = drawn(World(500))
    metric = armwise.mean("y", covariates=["before"])
    found = effect(rows.frame(), metric, unit="user", method="bootstrap")
    direct = resampling.mean_bootstrap(rows, Resampler(2_000, (0,)), adjust=True)
    assert found.std_error == pytest.approx(direct.std_error, rel=1e-5)
    assert (found.ci_low, found.ci_high) == pytest.approx(direct.interval(0.05), rel=1e-5)


@pytest.mark.parametrize("mean", [0.5, -2.0, 3.0, 7.0])
def test_the_percentile_interval_ends_at_zero_when_alpha_is_the_p_value(mean):
    draws = Percentiles(np.random.default_rng(0).normal(mean, size=2_000))
    assert draws.interval(draws.p_value)[mean < 0] == pytest.approx(0, abs=1e-6)
    assert draws.interval(0.05) == pytest.approx(np.quantile(draws.draws, [0.025, 0.975]), abs=0.03)


def test_a_clear_effect_has_a_tiny_p_value_and_a_histogram():
    table = drawn(World(lift=0.6)).frame()
    result = analyze(table, armwise.mean("y"), unit="user", method="bootstrap")
    (found,) = json.loads(json.dumps(result.to_dict(), allow_nan=False))["effects"]
    assert 0 < found["p_value"] < 1e-8
    assert 0 < found["lift_low"] < 0.6 < found["lift_high"]
    shown = found["distribution"]
    middles = shown["start"] + shown["bin_width"] * (np.arange(len(shown["counts"])) + 0.5)
    assert sum(shown["counts"]) == shown["resamples"] == 2_000
    centre = np.average(middles, weights=shown["counts"])
    assert centre == pytest.approx(found["estimate"] + shown["bias"], abs=shown["bin_width"] / 10)


def test_one_extreme_unit_gives_peaks_and_no_clear_result():
    table = shoppers(1_000)
    table.loc[1, "spend"] = 1e7
    found = effect(table, method="bootstrap")
    assert found.distribution.peaks > 1
    assert "peaks" in found.note
    assert found.ci_low < 0 < found.ci_high


@pytest.mark.parametrize("draws", [200, 2_000])
def test_one_peak_is_not_taken_for_two(draws):
    rng = np.random.default_rng(0)
    shapes = [rng.normal, rng.exponential, rng.uniform, lambda size: rng.standard_t(3, size)]
    assert sum(count_peaks(shape(size=draws)) > 1 for shape in shapes for _ in range(50)) <= 2


def test_too_few_units_get_the_default_method():
    found = effect(shoppers(20), method="bootstrap")
    same_figures(found, effect(shoppers(20)))
    assert found.method == "adjusted"
    assert "fewer than 20 units" in found.note


def test_too_few_denominators_get_the_default_method():
    table = shoppers(200).assign(orders=lambda own: own.user < 6)
    found = effect(table.assign(spend=table.spend * table.orders), RATIO, method="bootstrap")
    assert found.method == "adjusted"
    assert "Too few units" in found.note


@pytest.mark.parametrize(
    ("world", "q", "runs"),
    [
        (World(400, lift=0.2), None, 400),
        (World(600, 0.05, sigma=1.5), None, 400),
        (World(40, rows=10, size_spread=1), None, 400),
        (World(200, lift=0.2), 0.5, 200),
    ],
    ids=["lift", "small arm", "few units", "median"],
)
def test_intervals_cover_on_skewed_correlated_rows(world, q, runs):
    def analyse(rows, resampler):
        if q:
            return resampling.quantile(rows, q, resampler)
        return resampling.mean_bootstrap(rows, resampler)

    truth, found = true_change(world, q)[0], list(simulate(world, analyse, runs, 400))
    assert len(found) == runs
    covered = np.mean([covers(one.interval(0.05), truth) for one in found])
    assert covered > 0.95 - 3 * np.sqrt(0.95 * 0.05 / runs)
    # Beside a small skewed arm it covers well over 95%, so the width is what bounds the excess.
    widths = [np.ptp(one.interval(0.05)) / np.ptp(one.guard.interval(0.05)) for one in found]
    assert np.median(widths) < 1.25


def test_a_statistic_of_two_columns_matches_scipy():
    def slope(x, y, axis=-1):
        return (x * y).sum(axis) / (x * x).sum(axis)

    table, metric = shoppers(1_000), armwise.statistic(slope, "orders", "spend")
    found, draws = effect(table, metric), scipys(table, ["orders", "spend"], slope)
    control, new = (slope(o.orders.to_numpy(), o.spend.to_numpy()) for _, o in table.groupby("arm"))
    assert (found.method, found.estimate) == ("bootstrap", pytest.approx(new - control))
    assert found.std_error == pytest.approx(draws.std(), rel=0.08)
    same_figures(effect(table.sample(frac=1, random_state=0), metric), found, names=FIGURES)


def test_a_statistic_resamples_whole_units():
    table = drawn(World(600, correlation=0.9)).frame()
    found = effect(table, armwise.statistic(np.mean, "y"), unit="user")
    expected = effect(table, armwise.mean("y"), unit="user")
    assert found.std_error == pytest.approx(expected.std_error, rel=0.08)


def test_a_statistics_interval_covers_in_a_small_skewed_arm():
    def analyse(rows, resampler):
        return resampling.own_statistic(rows, lambda y: y.sum() / len(y), resampler)

    found = list(simulate(World(300, 0.1, rows=2, sigma=1.3), analyse, 200, 200))
    assert np.mean([covers(one.percentiles.interval(0.05), 0) for one in found]) < 0.92
    assert np.mean([covers(one.interval(0.05), 0) for one in found]) > 0.92


@pytest.mark.parametrize(
    ("function", "units", "words"),
    [
        (np.max, 200, "one value in most resamples"),
        (lambda y: np.log(y).mean(), 200, "undefined"),
        (lambda y: trim_mean(y, 0.1), 30, "needs 20 units"),
    ],
)
def test_a_statistic_that_cannot_be_resampled_gets_a_note(function, units, words):
    found = effect(shoppers(units), armwise.statistic(function, "spend"))
    assert found.estimate is None
    assert words in found.note


@pytest.mark.parametrize(
    ("metric", "words"),
    [
        (armwise.statistic(lambda a, b: 0.0, "spend"), "failed with TypeError"),
        (armwise.statistic(np.sort, "spend"), "return one number"),
        (armwise.statistic(np.sum, "spend"), "the larger arm would win"),
    ],
)
def test_a_faulty_statistic_is_refused(metric, words):
    assert words in refusal(shoppers(), metric)


def test_a_statistic_takes_no_covariates():
    with pytest.raises(armwise.ArmwiseError, match="cannot be adjusted"):
        armwise.statistic(np.mean, "spend", covariates=["before"])
