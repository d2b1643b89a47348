"""One body for each kind of analysis, on all three engines. The data are synthetic."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import armwise

from support.settings import changed
from support.stores import as_arrow
from support.tables import shoppers

START = pd.Timestamp("2026-03-02")


def ab(source, metrics, *, events=None, analysis=None, **data):
    return armwise.Experiment(
        design="ab",
        data={"source": source, "arm": "arm", **data},
        metrics=metrics,
        events=events or {},
        analysis={"path_points": 0, **(analysis or {})},
    )


def visits(rows=900, users=300, days=14):
    """Several rows for most users, whose platform and score sometimes change."""
    rng = np.random.default_rng(1)
    user = rng.integers(users, size=rows)
    return pd.DataFrame(
        {
            "user": [f"{'aB'[n % 3 % 2]}{n}" for n in user],
            "arm": np.where(user % 2, "New", "control"),
            "at": START + pd.to_timedelta(rng.integers(days * 86_400, size=rows), "s"),
            "platform": np.where((user % 5 < 2) ^ (rng.random(rows) < 0.05), "ios", "Web"),
            "score": np.where(user % 11, user % 7 + (rng.random(rows) < 0.05), np.nan),
            "wait": rng.gamma(2, 3, rows).round(1),
            "clicked": rng.random(rows) < 0.3,
        }
    )


def test_means_ratios_covariates_segments_and_a_cap(agreed):
    table = shoppers(600)
    table.loc[::17, "before"] = np.nan
    table.loc[::23, "country"] = None
    table["country"] = table["country"].replace("DE", "de")
    metrics = {
        "spend": {"mean": "spend", "covariates": ["before", "country"], "cap": 0.95},
        "basket": {"ratio": ["spend", "orders"], "covariates": ["before"]},
    }
    found = agreed(lambda put: ab(put(table), metrics, unit="user", segments="country").analyze())
    assert found["units"] == 600


def test_units_with_several_rows(agreed):
    metrics = {
        "wait": {"mean": "wait", "covariates": ["platform", "score"]},
        "clicks": {"sum": "clicked", "where": {"platform": "ios"}},
    }
    agreed(lambda put: ab(put(visits()), metrics, unit="user", time="at").analyze())


def test_events_across_a_clock_change_with_ids_of_another_type(agreed):
    rng = np.random.default_rng(2)
    seen = START + pd.to_timedelta(rng.integers(12 * 86_400, size=300), "s")
    exposures = shoppers(300)[["user", "arm"]].assign(seen=seen).astype({"user": float})
    ordered = START + pd.to_timedelta(rng.integers(-7 * 86_400e6, 14 * 86_400e6, 2_000), "us")
    orders = pd.DataFrame(
        {
            "user": rng.integers(320, size=2_000).astype(str),
            "at": ordered.tz_localize("UTC"),
            "amount": rng.gamma(2, 20, 2_000).round(2),
        }
    )
    metrics = {
        "revenue": {"sum": "amount", "events": "orders", "within": "3d", "before": "7d"},
        "bought": {"any": True, "events": "orders", "within": "36h"},
    }

    def body(put):
        events = {"orders": {"source": put(orders), "time": "at"}}
        data = {"unit": "user", "time": "seen", "timezone": "America/New_York"}
        return ab(put(exposures), metrics, events=events, **data).analyze()

    agreed(body)


def test_quantiles(agreed):
    # In doubles 0.07 times 100 exceeds 7, and each arm has 100 rows.
    table = visits(200).assign(user=np.arange(200) // 2, wait=np.sqrt(np.arange(200)))
    table["arm"] = np.where(table["user"] % 2, "new", "control")
    metrics = {"fast": {"quantile": "wait", "q": 0.07}}
    agreed(lambda put: ab(put(table), metrics, unit="user").analyze())


@pytest.mark.parametrize(
    ("method", "unit"), [("buckets", "user"), ("buckets", None), ("bootstrap", "user")]
)
def test_resampling_draws_the_same_weights(agreed, method, unit):
    table = shoppers(300).assign(user=lambda t: t["user"].map(lambda n: f"{'aB'[n % 3 % 2]}{n}"))
    table["spend"] *= 10_000  # which each engine spells in its own way
    metrics = {"basket": {"ratio": ["spend", "orders"]}}
    agreed(lambda put: ab(put(table), metrics, unit=unit).analyze(method=method))


def test_a_predicted_covariate(agreed):
    metrics = {"spend": {"mean": "spend", "predictors": ["before", "country"]}}
    agreed(lambda put: ab(put(shoppers()), metrics, unit="user").analyze())


def test_a_factorial(agreed):
    rng = np.random.default_rng(3)
    table = shoppers(800).assign(
        text=rng.choice(["plain", 'it\'s 5% ${off} \\ "now"'], 800),
        discount=rng.choice([5.0, 12.5], 800),
    )
    factors = {"text": sorted(set(table["text"])), "discount": [5, 12.5]}
    agreed(
        lambda put: armwise.Experiment(
            design="factorial",
            data={"source": put(table)},
            factors=factors,
            metrics={"spend": {"mean": "spend", "covariates": ["before"]}},
            analysis={"path_points": 0},
        ).analyze()
    )


def deliveries(start):
    """Four days in New York around a change of its clocks, in windows of two hours."""
    rng = np.random.default_rng(4)
    seconds, city = rng.integers(4 * 86_400, size=1_500), rng.integers(3, size=1_500)
    at = pd.Timestamp(start, tz="America/New_York") + pd.to_timedelta(seconds, "s")
    window = seconds // 7_200
    return pd.DataFrame(
        {
            "city": np.array(["bronx", "Queens", "Île"])[city],
            "at": at,
            "arm": rng.choice(["control", "new"], (3, 50))[city, window],
            "distance": (distance := rng.gamma(3, 1, 1_500)),
            "minutes": 20 + 2 * distance + city + rng.normal(size=1_500),
        }
    )


def switchback(**data):
    return armwise.Experiment(
        design="switchback",
        data={"region": "city", "time": "at", "timezone": "America/New_York", **data},
        switchback={"window": "2h", "days": 4},
        metrics={"minutes": {"mean": "minutes", "covariates": ["distance"], "mde": 1}},
        analysis={"path_points": 0},
    )


@pytest.mark.parametrize(
    ("start", "stored"),
    [
        ("2026-03-06", lambda at: at.dt.tz_localize(None)),
        ("2026-10-30", lambda at: at),
        ("2026-10-30", lambda at: at.dt.strftime("%Y-%m-%dT%H:%M:%S%z")),
        ("2026-10-30", lambda at: at.dt.strftime("%Y-%m-%d %H:%M%z")),
        ("2026-10-30", lambda at: at.dt.strftime("%d/%m/%Y %H:%M")),
    ],
    ids=["spring-wall", "autumn-instants", "autumn-offsets", "autumn-minutes", "autumn-text"],
)
def test_a_switchback_across_a_clock_change(agreed, start, stored):
    table = deliveries(start).assign(at=lambda rows: stored(rows["at"]))
    agreed(lambda put: switchback(source=put(table), arm="arm").analyze())


def test_a_switchbacks_segments_quantiles_and_events(agreed):
    table = deliveries("2026-03-06")
    events = table.drop(columns="arm").round({"minutes": 0})
    metrics = {
        "p90": {"quantile": "minutes", "q": 0.9, "covariates": ["distance"]},
        "median": {"quantile": "minutes", "q": 0.5, "events": "trips"},
        "long": {"count": True, "events": "trips", "where": {"distance": {"above": 3}}},
    }

    def body(put):
        data = {"source": put(table), "arm": "arm", "region": "city", "time": "at"}
        return armwise.Experiment(
            design="switchback",
            data={**data, "timezone": "America/New_York", "segments": ["time_of_day"]},
            switchback={"window": "2h"},
            events={"trips": {"source": put(events), "time": "at"}},
            metrics=metrics,
        ).analyze(method="cluster")

    assert len(agreed(body, 1e-6)["segments"]) == 4


def test_simulating_a_switchback(agreed):
    table = deliveries("2026-03-06")
    agreed(lambda put: switchback(history=put(table)).simulate(runs=50, methods=["adjusted"]))


@pytest.mark.parametrize("command", ["simulate", "plan"])
def test_planning_from_history(agreed, command):
    table = visits(1_500, 900, 28).drop(columns=["arm", "score", "clicked"])
    table["at"] = table["at"].dt.date
    options = {"runs": 50} if command == "simulate" else {}

    def body(put):
        data = {"history": put(table), "unit": "user", "time": "at"}
        metrics = {"wait": {"mean": "wait", "mde": 1}}
        experiment = armwise.Experiment(design="ab", data=data, metrics=metrics)
        return getattr(experiment, command)(**options)

    agreed(body)


@pytest.fixture
def few_fit(monkeypatch):
    """Only 200 units fit in memory, and each engine cuts its batches elsewhere."""
    monkeypatch.setattr("armwise.reduce.sampling.MOST_UNITS", 200)
    monkeypatch.setattr("armwise.sql.table._VALUES_AT_ONCE", 1_000)
    monkeypatch.setattr("armwise.sql.postgres._ROWS_AT_ONCE", 77)


@pytest.mark.usefixtures("few_fit")
@pytest.mark.parametrize(("method", "unit"), [("bootstrap", None), ("buckets", "user")])
def test_resampling_more_units_than_fit(agreed, method, unit):
    metrics = {
        "wait": {"mean": "wait"},
        "median": {"quantile": "wait", "q": 0.5},
        "spread": armwise.statistic(np.std, "wait"),
    }
    found = agreed(lambda put: ab(put(visits()), metrics, unit=unit).analyze(method=method))
    assert "random parts" in found["effects"][2]["note"]


@pytest.mark.usefixtures("few_fit")
@pytest.mark.parametrize(("command", "unit"), [("simulate", "user"), ("plan", None)])
def test_planning_from_more_units_than_fit(agreed, command, unit):
    table = visits(4_000, 2_000)[["user", "wait", "score"]]
    options = {"runs": 20, "methods": "adjusted"} if command == "simulate" else {}
    metrics = {
        "wait": {"mean": "wait", "mde": 1, "covariates": ["score"]},
        "median": {"quantile": "wait", "q": 0.5, "role": "secondary"},
    }

    def body(put):
        data = {"history": put(table if unit else table.drop(columns="user")), "unit": unit}
        experiment = armwise.Experiment(design="ab", data=data, metrics=metrics)
        return getattr(experiment, command)(**options)

    assert sum("stands for the history" in note for note in agreed(body)["notes"]) == 2


@pytest.mark.usefixtures("few_fit")
def test_a_rule_for_more_units_than_fit(agreed, tmp_path):
    table, out, written = shoppers(700), tmp_path / "out.csv", []
    likes = np.sign(table["before"].rank() - 350)
    table["spend"] += (table["arm"] == "new") * 5 * table["spend"].std() * likes

    def body(put):
        metrics = {"spend": {"mean": "spend", "covariates": ["before", "country"]}}
        experiment = ab(put(table), metrics, unit="user")
        result = experiment.policy(models="linear", always=True, out=out)
        written.append(pd.read_csv(out))
        return result

    assert agreed(body)["units"] < 300
    assert written[0].equals(written[1])
    assert (len(written[0]), written[0]["recommended_arm"].nunique()) == (700, 2)


@pytest.mark.usefixtures("few_fit")
@pytest.mark.parametrize("in_a_file", [False, True])
def test_parallel_tests_in_one_engine_or_two(agreed, in_a_file):
    table = shoppers(600)
    other = table.assign(arm=np.where(table["user"] % 3, "new", "control"), again=table["spend"])

    def body(put):
        first = ab(put(table), {"spend": {"mean": "spend"}}, unit="user")
        second = ab(None, {"again": {"mean": "again"}}, unit="user")
        tests = [first, changed(second, name="second")]
        return armwise.parallel(tests, [None, other if in_a_file else put(other)])

    assert [one["units"] for one in agreed(body)["interactions"]] == [600, 600]


def test_odd_names_and_types(agreed):
    table, long = shoppers(), "é" * 40
    cents = [Decimal(f"{value:.2f}") for value in table["spend"]]
    ids = [Decimal(10**19 + number) for number in table["user"]]
    columns = {
        "User ID": pa.array(ids, pa.decimal128(20, 0)),
        "arm": pa.array(table["arm"] == "new"),
        'net "%s" $1; --': pa.array(cents, pa.decimal128(12, 2)),
        "a.b `c` ${d}": pa.array(table["orders"], pa.int16()),
        "select": pa.array(table["before"].mask(table["user"] % 9 == 0).to_numpy(), pa.float32()),
        long: pa.array([f" {value:,.2f} €" for value in 100 * table["before"]]),
    }
    _, _, spend, orders, before, _ = columns
    metrics = {
        "basket": {"ratio": [spend, orders], "covariates": [before]},
        "text": {"mean": long},
    }
    data = {"unit": "user_id", "control": "false"}
    found = agreed(lambda put: ab(put(pa.table(columns)), metrics, **data).analyze())
    assert found["units"] == len(table)


def test_values_near_a_billion_keep_their_variance(agreed):
    table = shoppers()
    table["big"] = 10**9 + table["orders"]
    stored = as_arrow(table[["arm", "big"]].astype({"big": "int32"}))
    found = agreed(
        lambda put: ab(put(stored), {"big": {"mean": "big"}}).analyze(method="welch"), 1e-6
    )
    arms = table.groupby("arm")["orders"]
    expected = np.sqrt((arms.var() / arms.size()).sum())
    assert found["effects"][0]["std_error"] == pytest.approx(expected, rel=1e-9)


def test_an_arm_without_events_is_constant_however_its_sum_is_rounded(agreed):
    table = pd.DataFrame({"arm": ["new", "control"] * 5_000, "bought": np.arange(10_000) < 1})
    agreed(lambda put: ab(put(table), {"bought": {"mean": "bought"}}).analyze())


@pytest.mark.parametrize("cell", [None, "12 apples", "1d", "inf"])
def test_bad_cells_are_refused_in_the_same_words(store, cell):
    table = shoppers(40).astype({"spend": "str"})
    table.loc[3, "spend"] = cell
    messages = []
    for source in (table, store(table)):
        with pytest.raises(armwise.ArmwiseError) as refusal:
            ab(None, {"spend": {"mean": "spend"}}).analyze(source)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]
