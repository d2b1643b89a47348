"""Plans from synthetic history."""

import json

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.designs.ab.estimators import METHODS
from armwise.workflows.plan import planner

from support import running
from support.planned import SETTINGS, planned_and_reached, returning_users

VISITS = returning_users(84, users=20_000, newcomers=100)
MONTH = VISITS[VISITS.day < 28].drop(columns="day")


@pytest.fixture(autouse=True)
def _few_aa_runs(monkeypatch):
    monkeypatch.setattr(planner, "MOST_AA_RUNS", 4)


def experiment(metric, data=(), **settings):
    data = {"unit": "user", "time": "time", **dict(data)}
    return armwise.Experiment(design="ab", data=data, metrics={"m": metric}, **settings)


@pytest.mark.parametrize(
    "setting",
    [one for one in SETTINGS if one.name in ("Rate 8% to 4%, 90/10", "Factorial, normal")],
    ids=lambda setting: setting.name,
)
def test_a_fresh_experiment_of_the_planned_size_has_the_planned_power(setting):
    # Three Monte Carlo errors; benchmarks/plan_accuracy.py runs every setting for longer.
    assert planned_and_reached(setting, runs=800)[1] == pytest.approx(0.8, abs=0.043)


def test_units_and_noise_carry_on_into_weeks_that_were_held_back():
    plan = experiment({"sum": "y"}).plan(MONTH, days=56)
    later = VISITS[VISITS.day >= 28].groupby("user").y.sum()
    (size,) = plan.sizes
    assert size.units == pytest.approx(len(later), rel=0.05)
    assert (size.baseline, size.std_dev) == pytest.approx((later.mean(), later.std()), rel=0.06)
    lifts = {point.days: point.detectable_lift for point in plan.curve}
    assert lifts[56] < lifts[28] < lifts[14]
    error = 2 * later.std() / later.mean() / np.sqrt(len(later))
    assert lifts[56] == pytest.approx(2.8 * error, rel=0.05)
    assert (plan.start, plan.end) == ("2026-03-02", "2026-04-26")
    assert plan.history.weekdays[5] == pytest.approx(0.7, abs=0.07)
    json.dumps(plan.to_dict(), allow_nan=False)


def test_a_list_of_first_visits_is_not_falling_traffic():
    first = MONTH.sort_values("time").drop_duplicates("user")
    plan = experiment({"mean": "y"}).plan(first, days=56)
    assert plan.units == pytest.approx(VISITS[VISITS.day < 56].user.nunique(), rel=0.1)


def test_an_outage_must_be_named_and_is_then_no_loss_of_traffic():
    broken = MONTH[MONTH.time.dt.date.astype(str) != "2026-02-25"]
    with pytest.raises(armwise.ArmwiseError, match=r"no rows on 2026-02-25.*outages ="):
        experiment({"mean": "y"}).plan(broken, days=14)
    plan = experiment({"mean": "y"}, planning={"outages": ["2026-02-25"]}).plan(broken, days=14)
    assert plan.units == pytest.approx(VISITS[VISITS.day < 14].user.nunique(), rel=0.05)


def test_a_short_history_gives_no_days():
    short, own = MONTH[MONTH.time < "2026-02-12"], experiment({"mean": "y", "mde": 2.0})
    with pytest.raises(armwise.ArmwiseError, match="10 whole days"):
        own.plan(short)
    assert own.plan(short, units=5_000).days is None


def test_events_wait_for_their_window_or_grow_with_the_test():
    rng, start = np.random.default_rng(0), pd.Timestamp("2026-02-02")
    exposed = start + pd.to_timedelta(rng.integers(28 * 86_400, size=8_000), "s")
    users = pd.DataFrame({"user": np.arange(8_000), "time": exposed})
    moments = start + pd.to_timedelta(rng.integers(28 * 86_400, size=22_400), "s")
    orders = pd.DataFrame({"user": rng.integers(8_000, size=22_400), "time": moments})
    count = {"count": True, "events": "e"}
    metrics = {"week": count | {"within": "7d"}, "ever": count}
    own = armwise.Experiment(
        design="ab",
        data={"unit": "user", "time": "time"},
        events={"e": {"time": "time"}},
        metrics=metrics,
    )
    week, ever = own.plan(users, events={"e": orders}, days=56).sizes
    # A unit has 0.1 events a day: for 7 days, or for a uniform part of 56.
    assert (week.baseline, week.std_dev**2) == pytest.approx((0.7, 0.7), rel=0.06)
    assert (week.units, ever.units) == pytest.approx((14_000, 16_000), rel=0.05)
    assert ever.baseline == pytest.approx(2.8, rel=0.08)
    assert ever.std_dev == pytest.approx(np.sqrt(2.8 + 5.6**2 / 12), rel=0.1)


def shoppers(units=20_000):
    rng = np.random.default_rng(1)
    before, other = rng.normal(size=(2, units))
    country = rng.integers(3, size=units)
    bought = rng.random(units) < 0.5
    y = 20 + 2 * before + other + 1.5 * country + rng.normal(size=units)
    return pd.DataFrame(
        {
            "user": np.arange(units),
            "order_id": np.argsort(np.argsort(y)) + rng.integers(units, size=units),
            "email": [f"{number}@example.com" for number in range(units)],
            "country": np.array(["DE", "NA", "US"])[country],
            "before": before,
            "other": other,
            "noise": rng.normal(size=units),
            "y": y,
            "cents": 100 * y,
            "orders": bought * rng.integers(1, 4, units),
            "spend": bought * rng.lognormal(3, 1.5, units),
        }
    )


def test_levers_and_candidates_are_the_shares_of_variance():
    metric = {"mean": "y", "covariates": ["before"], "mde": 0.1}
    own = experiment(metric, {"time": None, "strata": ["country"]}, planning={"units_per_day": 100})
    plan = own.plan(shoppers())
    saved = {(one.lever, one.detail, one.in_use): one.share_saved for one in plan.levers}
    assert saved == pytest.approx(
        {
            ("covariates", "before", True): 4 / 6,
            ("strata", "country", True): 1.5 / 3.5,
            ("covariates", "other", False): 1 / 2,
        },
        abs=0.015,
    )
    assert all(abs(one.days_saved - one.units_saved / 100) < 0.1 for one in plan.levers)
    assert [one.column for one in plan.history.metrics[0].candidates] == ["other"]
    assert "from before the test" in repr(plan)
    assert own.plan(shoppers().sample(frac=1, random_state=0)).units == plan.units


def test_a_cap_saves_what_planning_with_it_shows():
    plain, capped = (
        experiment({"sum": "spend", "mde": 5.0, "cap": cap}, {"time": None}).plan(shoppers(4_000))
        for cap in (None, 0.99)
    )
    for plan in (plain, capped):
        (lever,) = plan.levers
        assert lever.units_saved == pytest.approx(plain.units - capped.units, abs=1)
    (look,) = plain.history.metrics
    assert (look.zeros, look.candidates) == (pytest.approx(0.5, abs=0.02), ())


def test_the_aa_check_says_when_the_method_fails(monkeypatch):
    monkeypatch.setattr(planner, "MOST_AA_RUNS", 300)
    own = experiment({"sum": "spend"}, {"time": None}, split={"control": 97, "new": 3})
    history = shoppers(3_000)[["user", "spend"]]
    assert own.plan(history, units=2_000).checks[0].status == "pass"
    monkeypatch.setitem(METHODS, "adjusted", METHODS["welch"])
    (check,) = own.plan(history, units=2_000).checks
    assert check.status == "fail"
    assert "does not hold its 5%" in check.message


def test_a_constant_metric_cannot_be_planned():
    with pytest.raises(armwise.ArmwiseError, match="it is constant"):
        experiment({"mean": "y", "mde": 1.0}, {"time": None}).plan(shoppers(50).assign(y=1))


def test_a_tied_quantile_is_planned_only_for_effects_of_many_steps(monkeypatch):
    values = np.random.default_rng(0).normal(50, 10, 20_000)
    median = {"quantile": "y", "q": 0.5}

    def plan(step, metric=(), **options):
        table = pd.DataFrame({"y": np.round(values / step) * step})
        return experiment(median | dict(metric), {"unit": None, "time": None}).plan(
            table, **options
        )

    assert plan(0.2, effect=2).units == pytest.approx(plan(1e-9, effect=2).units, rel=0.03)
    with pytest.raises(armwise.ArmwiseError, match=r"steps of about 1.*share of rows"):
        plan(1, effect=2)
    (size,) = plan(1, {"mde": 2.0, "role": "secondary"}, units=5_000).sizes
    assert size.power is None
    assert "Ties" in size.note
    monkeypatch.setattr(planner, "MOST_AA_RUNS", 300)
    coarse = plan(2, units=5_000)
    assert coarse.sizes[0].detectable_effect == pytest.approx(16, rel=0.1)
    assert coarse.checks[0].status == "warn"
    assert "clearly under 5%" in coarse.checks[0].message


@pytest.mark.parametrize(("first", "kept"), [(3, 0.0), (18, 0.0), (18, 0.4)])
def test_an_outage_changes_neither_the_units_nor_a_total(first, kept):
    days = pd.date_range("2026-02-02", periods=28)[first : first + 3]
    is_lost = MONTH.time.dt.normalize().isin(days)
    is_lost &= np.random.default_rng(0).random(len(MONTH)) >= kept
    own = experiment({"sum": "y"}, planning={"outages": [str(day.date()) for day in days]})
    (broken,) = own.plan(MONTH[~is_lost], days=28).sizes
    (whole,) = experiment({"sum": "y"}).plan(MONTH, days=28).sizes
    assert (broken.units, broken.baseline) == pytest.approx((whole.units, whole.baseline), rel=0.02)


def test_an_outage_of_events_must_be_named_and_is_then_left_out():
    users, orders = running.with_orders(np.random.default_rng(0), 28)
    events = {"e": orders[~orders["at"].dt.day.isin([12, 13])]}

    def own(within="7d", **planning):
        metrics = {"m": {"count": True, "events": "e", "within": within}}
        return running.experiment(metrics, events={"e": {"time": "at"}}, planning=planning)

    for command in (own().plan, own().forecast):
        with pytest.raises(armwise.ArmwiseError, match=r"events.e has no rows .*12 to 2026-03-13"):
            command(users, events=events)
    listed = ["2026-03-12", "2026-03-13"]
    (size,) = own(outages=listed).plan(users, events=events).sizes
    assert size.baseline == pytest.approx(7 * 0.3, rel=0.04)
    with pytest.raises(armwise.ArmwiseError, match="Give it a within"):
        own(None, outages=listed).plan(users, events=events)


def test_the_planned_units_are_enough_when_units_return():
    rows = returning_users(28, users=3_000, shape=30).drop(columns="day")
    rows = pd.concat([rows, returning_users(28, 1, 3_000, 30).drop(columns="day")])
    own = experiment({"sum": "y", "relative_mde": 0.085})
    plan = own.plan(rows)
    again = own.plan(rows, units=plan.units)
    assert again.days == plan.days > 28
    assert again.sizes[0].power >= 0.8
    assert "sequential" not in plan.recommendation
    assert plan.units_range[0] <= plan.units == plan.sizes[0].units <= plan.expected_units + 1


def test_daily_looks_need_more_than_planned_units_when_everyone_comes_early():
    rows = pd.concat(returning_users(28, seed, 300, 30) for seed in range(12)).drop(columns="day")
    plan = experiment({"sum": "y"}).plan(rows, days=21)
    assert "sequential = true too" in plan.recommendation


@pytest.mark.parametrize(
    "stated", [{"baseline": 20.0}, {"std_dev": 40.0}, {"baseline": 20.0, "std_dev": 40.0}]
)
def test_what_is_stated_holds_at_any_length(stated):
    (size,) = experiment({"sum": "y"} | stated).plan(MONTH, days=56).sizes
    assert {key: getattr(size, key) for key in stated} == pytest.approx(stated)
