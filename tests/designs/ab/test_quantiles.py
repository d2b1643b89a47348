"""Quantile metrics, on synthetic data."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap, norm

import armwise

from support import resampling
from support.resampling import FIGURES, World, covers, simulate, true_change
from support.tables import analyze, effect, same_figures

MEDIAN = armwise.quantile("y", 0.5)


def drawn(world=None, seed=0):
    return (world or World()).draw(np.random.default_rng(seed))


def two_arms(control, new):
    arm = np.repeat(["control", "new"], [len(control), len(new)])
    return pd.DataFrame({"arm": arm, "y": np.concatenate([control, new]).astype(float)})


@pytest.mark.parametrize("q", [0.1, 0.5, 0.95])
def test_the_values_are_numpys(q):
    table = drawn().frame()
    found = effect(table, armwise.quantile("y", q), unit="user")
    control, new = (np.quantile(own.y, q) for _, own in table.groupby("arm"))
    assert (found.control_value, found.arm_value) == pytest.approx((control, new), rel=1e-12)
    assert (found.method, found.control_units, found.note) == ("adjusted", 1_000, None)


def test_the_error_is_the_textbook_one_for_normal_rows():
    grid = norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    found = effect(two_arms(grid, 2 * grid + 1), armwise.quantile("y", 0.9))
    one_arm = np.sqrt(0.9 * 0.1 / 10_000) / norm.pdf(norm.ppf(0.9))
    assert found.std_error == pytest.approx(np.sqrt(5) * one_arm, rel=0.02)


def test_the_error_matches_scipys_bootstrap_of_whole_units():
    table = drawn(World(4_000, correlation=0.9)).frame()

    def variance(own):
        unit, y = own.user.to_numpy() - own.user.min(), own.y.to_numpy()

        def median(chosen):
            return np.median(np.repeat(y, np.bincount(chosen, minlength=2_000)[unit]))

        options = {"n_resamples": 800, "method": "percentile", "random_state": 0}
        return bootstrap([np.arange(2_000)], median, **options).standard_error ** 2

    expected = np.sqrt(sum(variance(own) for _, own in table.groupby("arm")))
    for method in ("adjusted", "bootstrap", "buckets"):
        found = effect(table, MEDIAN, unit="user", method=method)
        assert (found.method, found.std_error) == (method, pytest.approx(expected, rel=0.12))
    assert effect(table, MEDIAN).std_error < 0.6 * expected


@pytest.mark.parametrize("world", [World(), World(step=0.25)])
def test_the_simulations_get_what_the_engine_gets(world):
    rows, metric = drawn(world), armwise.quantile("y", 0.8, covariates=["before"])
    found, direct = (
        effect(rows.frame(), metric, unit="user"),
        resampling.quantile(rows, 0.8, adjust=True),
    )
    assert (found.ci_low, found.ci_high) == pytest.approx(direct.interval(0.05))
    assert found.p_value == pytest.approx(direct.p_value)


@pytest.mark.parametrize("method", ["adjusted", "bootstrap", "buckets"])
@pytest.mark.parametrize("unit", ["user", None])
def test_covariates_shrink_the_error_whatever_the_row_order(method, unit):
    table = drawn(World(1_500, rows=4 if unit else 1, correlation=0.9)).frame()
    metric = armwise.quantile("y", 0.5, covariates=["before"])
    found = effect(table, metric, unit=unit, method=method)
    assert found.std_error < 0.85 * effect(table, MEDIAN, unit=unit, method=method).std_error
    assert found.traffic_saved > 0.3
    shuffled = table.sample(frac=1, random_state=1)
    same_figures(effect(shuffled, metric, unit=unit, method=method), found, 1e-6, FIGURES)


def test_welch_leaves_the_covariates_out():
    table, metric = drawn().frame(), armwise.quantile("y", 0.5, covariates=["before"])
    found = effect(table, metric, unit="user", method="welch")
    same_figures(found, effect(table, MEDIAN, unit="user"))
    assert found.method == "unadjusted"


@pytest.mark.parametrize("sign", [1, -1])
def test_the_intervals_end_at_zero_when_alpha_is_the_p_value(sign):
    table = drawn(World(lift=0.12)).frame().assign(y=lambda own: sign * own.y)
    first = effect(table, MEDIAN, unit="user")
    assert first.lift_low < first.lift < first.lift_high
    found = effect(table, MEDIAN, unit="user", alpha=first.p_value)
    ends = (found.ci_low, found.lift_low) if sign > 0 else (found.ci_high, found.lift_high)
    assert ends == pytest.approx((0, 0), abs=1e-7)


@pytest.mark.parametrize("method", ["adjusted", "bootstrap"])
def test_ties_leave_half_a_step_on_each_side(method):
    counts = np.repeat([0, 1, 2], [800, 150, 50])
    same = effect(two_arms(counts, counts), MEDIAN, method=method)
    assert (same.estimate, same.ci_low, same.ci_high, same.p_value) == (0, -0.5, 0.5, 1)
    assert same.std_error > 0
    assert "80% of the control's rows equal 0" in same.note
    moved = effect(two_arms(counts, counts + 1), MEDIAN, method=method)
    assert (moved.estimate, moved.ci_low, moved.ci_high) == (1, 0.5, 1.5)
    assert 0 < moved.p_value < 1e-9


@pytest.mark.parametrize("method", ["adjusted", "bootstrap"])
@pytest.mark.parametrize(
    ("control", "new", "q", "words"),
    [
        (range(200), range(200), 0.99, "too few units of an arm lie above its 0.99 quantile"),
        (range(200), range(200), 0.01, "lie below"),
        ([3] * 50, [3] * 50, 0.5, "the metric is constant."),
        ([3] * 50, [4] * 50, 0.5, "constant within each arm"),
        (range(50), [4], 0.5, "only one unit"),
    ],
)
def test_what_has_no_estimate_gets_a_note(method, control, new, q, words):
    found = effect(two_arms(control, new), armwise.quantile("y", q), method=method)
    assert (found.estimate, found.p_value) == (None, None)
    assert found.control_value == pytest.approx(np.quantile(control, q))
    assert words in found.note


def test_blank_rows_crossing_units_and_empty_arms_are_left_out():
    table = drawn(World(600)).frame()
    crossing = pd.DataFrame({"user": -1, "arm": ["control", "new"], "y": 1e6})
    blank = table.head(50).assign(y=np.nan)
    messy, metric = pd.concat([table, crossing, blank]), armwise.quantile("y", 0.5, missing="drop")
    split = {"control": 1, "new": 1, "unused": 1}
    found, unused = analyze(messy, metric, unit="user", split=split).effects
    same_figures(found, effect(table, MEDIAN, unit="user"))
    assert (unused.arm_value, unused.estimate) == (None, None)


@pytest.mark.parametrize("rows", [1, 4])
def test_a_segment_gets_what_its_rows_alone_would(rows):
    table = drawn(World(1_200, rows=rows)).frame().assign(half=lambda own: own.user % 2)
    result = analyze(table, MEDIAN, unit="user", segments=["half"])
    alone = effect(table[table.half == 0], MEDIAN, unit="user")
    same_figures(result.segments[0].effects[0], alone, names=("estimate", "std_error"))


@pytest.mark.parametrize(
    ("world", "q", "adjust", "most"),
    [
        (World(1_000, lift=0.2), 0.5, True, 0.983),
        (World(2_000, 0.1), 0.9, False, 0.995),
        (World(1_000, step=0.05), 0.5, False, 1),
        (World(1_000, rows=1, step=1), 0.5, False, 1),
        (World(1_000, zeros=0.895), 0.9, False, 1),
    ],
    ids=["lift", "small arm", "steps", "at a jump", "mostly zero"],
)
def test_intervals_cover_on_skewed_correlated_rows(world, q, adjust, most):
    found = list(simulate(world, lambda rows, _: resampling.quantile(rows, q, None, adjust), 400))
    intervals = [one.interval(0.05) for one in found]
    assert len(found) > 390
    assert all(low < high for low, high in intervals)
    # Three Monte Carlo errors are 3.3 points.
    assert 0.917 < np.mean([covers(one, true_change(world, q)[0]) for one in intervals]) <= most


def test_rounding_noise_among_ties_is_no_step():
    table = pd.DataFrame(
        {"arm": ["control", "new"] * 200, "value": np.resize([0.3] * 8 + [0.1, 0.5, 0.7], 400)}
    )
    table.loc[0, "value"] = 0.1 + 0.2
    found = effect(table, armwise.quantile("value", 0.5))
    assert found.ci_high - found.ci_low > 0.1
