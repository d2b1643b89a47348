"""Daily forecasts and their back-test. All data is synthetic but for the flights example."""

import json

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.stats.series import backtest, candidates
from armwise.stats.series.anomalies import find_steps
from armwise.stats.series.backtest import BoundedSeries, choose
from armwise.stats.series.weekly import weekly_outlook

from support import ROOT, running
from support.running import PATTERN

EXAMPLES = ROOT / "examples"


@pytest.fixture
def quick(monkeypatch):
    """Only the models that need no library."""
    few = {name: candidates.MODELS[name] for name in ("seasonal_naive", "weekly_level")}
    monkeypatch.setattr(backtest, "MODELS", few)
    return few


def chosen(values, days=14):
    return choose(BoundedSeries(values, True, 0.0), days, 0.05, 0, lambda share: None)


def traffic(rng, weeks):
    level = np.exp(np.cumsum(rng.normal(0, 0.01, 7 * weeks)) + rng.normal(0, 0.05, 7 * weeks))
    return rng.poisson(1_000 * np.tile(PATTERN, weeks) * level).astype(float)


def past(series):
    return [np.nan if day.value is None else day.value for day in series.past]


def test_every_candidate_is_scored_on_real_flights():
    result = armwise.load(EXAMPLES / "flights.toml").forecast(days=7)
    json.dumps(result.to_dict(), allow_nan=False)
    assert max(map(len, str(result).splitlines())) <= 80
    assert result.to_pandas().shape == (14, 7)
    for series in result.series:
        scores = {item.model: item for item in series.candidates}
        assert list(scores) == [*candidates.MODELS, "combined"]
        assert all(item.error > 0 and item.note is None for item in scores.values())
        assert scores[series.model].relative_error < 1
        assert all(day.low < day.value < day.high for day in series.forecast)


@pytest.mark.parametrize("model", list(candidates.MODELS))
def test_each_model_keeps_the_weekdays_in_step(model):
    values = np.random.default_rng(0).poisson(10_000 * np.resize(PATTERN, 45)).astype(float)
    values[[20, 43]] = np.nan
    forecast = candidates.predict(model, candidates.TrainingSeries.of(values, True, 0), 60)
    assert forecast == pytest.approx(10_000 * np.resize(PATTERN, 105)[45:], rel=0.05)


def test_intervals_cover_and_the_choice_beats_naive(quick):
    rng, covered, errors = np.random.default_rng(1), [], []
    for _ in range(100):
        values = traffic(rng, 10)
        choice, actual = chosen(values[:56]), values[56:]
        covered.append((choice.low <= actual) & (actual <= choice.high))
        errors.append(np.abs([choice.value - actual, np.tile(values[49:56], 2) - actual]).mean(1))
    assert 0.92 < np.mean(covered) < 0.985
    assert np.less(*np.mean(errors, axis=0))


def test_coverage_is_measured_out_of_sample(quick):
    values = traffic(np.random.default_rng(2), 8)
    values[-14:] *= 3
    assert all(item.coverage < 0.85 for item in chosen(values).scores)


def test_a_clearly_better_model_is_chosen_and_a_failure_reported(quick, monkeypatch):
    values = traffic(np.random.default_rng(3), 14)
    oracle = (lambda seen, days: values[len(seen.values) :][:days], 1)
    for name, model in {"oracle": oracle, "broken": (lambda seen, days: 1 / 0, 1)}.items():
        quick[name] = model
        monkeypatch.setitem(candidates.MODELS, name, model)
    choice = chosen(values[:84])
    assert choice.model == "oracle"
    assert "ZeroDivisionError" in choice.scores[3].failure


def test_daily_values_agree_with_pandas_and_stay_in_range(quick):
    frame = running.visits(np.random.default_rng(4), 21, daily=150, people=300)
    metrics = {
        "mean": {"mean": "spend"},
        "sum": {"sum": "spend"},
        "count": {"count": True},
        "ratio": {"ratio": ["bought", "spend"]},
        "rate": {"mean": "bought"},
        "p90": {"quantile": "spend", "q": 0.9},
    }
    result = running.experiment(metrics).forecast(frame.drop(columns="arm"), days=366)
    days = frame.groupby(frame["at"].dt.date)
    units, spend = days.user.nunique(), days.spend
    expected = [days.size(), units, spend.mean(), spend.sum() / units, days.size() / units]
    expected += [days.bought.sum() / spend.sum(), days.bought.mean(), spend.quantile(0.9)]
    for series, values in zip(result.series, expected, strict=True):
        assert past(series) == pytest.approx(values.tolist())
        assert min(day.low for day in series.forecast) >= 0
        assert series.forecast[0].date == "2026-03-23"
    assert result.series[6].forecast[0].low == 0


def test_an_outage_is_named_and_has_remedies(quick):
    frame = running.visits(np.random.default_rng(5), 28)
    frame = frame[~frame["at"].dt.day.isin([10, 11])]
    with pytest.raises(armwise.ArmwiseError, match=r"2026-03-10 to 2026-03-11.*--missing-days"):
        running.experiment().forecast(frame)
    stated = running.experiment(planning={"outages": ["2026-03-10", "2026-03-11"]})
    skipped = running.experiment().forecast(frame, missing_days="skip")
    assert skipped.series[0] == stated.forecast(frame).series[0]
    assert skipped.series[0].past[8].status == "unknown"
    assert running.experiment().forecast(frame, missing_days="zero").series[0].past[8].value == 0


def test_a_test_on_part_of_the_traffic_continues_its_history(quick):
    frame = running.visits(np.random.default_rng(6), 33, daily=1_000)
    later = frame["at"] >= pd.Timestamp("2026-03-30")
    result = running.experiment().forecast(frame[~later], data=frame[later][::4], days=7)
    assert np.mean([day.value for day in result.series[0].forecast]) == pytest.approx(250, rel=0.1)
    assert result.series[0].forecast[0].date == "2026-04-04"


@pytest.mark.parametrize(
    ("days", "options", "message"),
    [
        (10, {}, "too short to show a weekly pattern: it has 10 whole days from 2026-03-02"),
        (14, {"days": 0}, "from 1 to 366"),
        (14, {"missing_days": "skp"}, 'Did you mean "skip"'),
        (14, {"until": "soon"}, "not a date"),
        (14, {"until": "2026-05-01"}, "no test is running"),
    ],
)
def test_bad_input(days, options, message):
    with pytest.raises(armwise.ArmwiseError, match=message):
        running.experiment().forecast(running.visits(np.random.default_rng(7), days), **options)


def test_days_whose_windows_hold_an_outage_of_events_are_skipped(quick):
    users, orders = running.with_orders(np.random.default_rng(0), 28)
    metrics = {"m": {"count": True, "events": "e", "within": "2d"}}
    own = running.experiment(metrics, events={"e": {"time": "at"}})
    events = {"e": orders[orders["at"].dt.day != 12]}
    series = own.forecast(users, events=events, missing_days="skip").series[-1]
    assert [day.date[-2:] for day in series.past if day.value is None] == ["10", "11", "12"]
    assert np.nanmin(past(series)) > 0.45


@pytest.mark.parametrize(
    "levels",
    [
        [1_000] * 42 + [500] * 14,
        [1_000] * 49 + [500] * 7,
        [100] * 7 + [1_000] * 7,
        [100] * 4 + [250] * 3 + [500] * 4 + [1_000] * 10,
        [100] * 21 + [500] * 10 + [1_000] * 11,
        [1_000] * 35 + [500] * 10 + [1_000] * 4,
    ],
    ids=["halved", "a week ago", "launch", "ramp", "two steps", "a dip that ended"],
)
def test_the_level_restarts_at_a_lasting_step(levels):
    values = np.random.default_rng(0).poisson(levels * np.resize(PATTERN, len(levels)))
    outlook = weekly_outlook(values.astype(float), 28)
    passing = levels[-5] != levels[-1]
    assert (find_steps(values.astype(float)).day == 0) == passing
    assert passing or outlook.value.mean() == pytest.approx(levels[-1], rel=0.05)


def test_noise_and_steady_growth_are_no_steps():
    rng = np.random.default_rng(0)
    series = [traffic(rng, 8) * growth ** np.arange(56) for growth in (0.97, 1, 1.03) * 100]
    assert np.mean([find_steps(values).day > 0 for values in series]) < 0.01


def test_a_step_is_named_and_leaves_the_intervals_narrow(quick):
    rows = running.visits(np.random.default_rng(0), 56)
    rows = rows[(rows["at"] < "2026-04-13") | (rows.user % 2 == 0)]
    series = running.experiment().forecast(rows, days=7).series[0]
    assert "times its level around 2026-04-13" in series.note
    for day, truth in zip(series.forecast, 150 * PATTERN, strict=True):
        assert 0.6 * truth < day.low < truth < day.high < 1.4 * truth


def test_the_models_do_not_see_a_sums_last_digits():
    values = 100 * np.random.default_rng(0).gamma(9, size=28)
    one, other = (
        candidates.TrainingSeries.of(own, False, 0) for own in (values, values * (1 + 1e-15))
    )
    assert np.array_equal(one.clean, other.clean)
    assert one.values == pytest.approx(values, rel=1e-9)
