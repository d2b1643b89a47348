"""data.where, and filters on times and short floats. All tables are synthetic."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

import armwise
from armwise import ArmwiseError

from support.markets import deliveries, switchback
from support.tables import analyze, effect, same_figures, shoppers

OWN = shoppers().assign(
    test="cart", at=pd.Timestamp("2026-03-02") + pd.to_timedelta(np.arange(400), "h")
)
# The same users in another experiment, with all that would stop an analysis.
OTHER = OWN.assign(test="menu", arm=None, spend="n.a.", at="soon", orders="many")
CART = {"test": "cart"}


def experiment(design="ab", name="cart", **data):
    factors = {"offer": ["control", "new"]} if design == "factorial" else {}
    return armwise.Experiment(
        design=design,
        name=name,
        data={"unit": "user", **({} if factors else {"arm": "arm"}), **data},
        factors=factors,
        metrics={"m": armwise.mean("spend", relative_mde=0.2)},
    )


@pytest.fixture
def several(tmp_path):
    rows = pd.concat([OTHER, OWN])
    rows.assign(offer=rows.arm).to_csv(tmp_path / "all.csv", index=False)
    return tmp_path / "all.csv"


def test_the_effect_is_that_of_the_experiments_own_rows(several):
    where = {"at": {"at_least": "2026-03-02"}, "orders": {"at_least": 0}, **CART}
    result = analyze(several, unit="user", time="at", where=where)
    means = OWN.groupby("arm").spend.mean()
    assert result.units == 400
    assert result.effects[0].estimate == pytest.approx(means.new - means.control)


def test_a_factorial(several):
    found = experiment("factorial", where=CART).analyze(several)
    expected = experiment("factorial").analyze(OWN.assign(offer=OWN.arm))
    same_figures(found.effects[0], expected.effects[0])


def test_a_switchback():
    own = deliveries().assign(test="cart")
    rows = pd.concat([own, own.assign(test="menu", arm=None, minutes=None, region=None)])
    found = switchback(data={"where": CART}).analyze(rows)
    same_figures(found.effects[0], switchback().analyze(own).effects[0])


def test_a_summary():
    own = pd.DataFrame({"arm": ["control", "new"], "units": 900, "mean": [5, 6], "variance": 4})
    rows = pd.concat([own.assign(test="cart"), own.assign(test="menu", mean=1)])
    result = experiment(where=CART).analyze(summary=rows.assign(metric="spend"))
    assert result.effects[0].estimate == 1


def test_parallel_tests_share_a_table():
    menu = OWN.assign(test="menu", arm=np.resize(["control", "control", "new", "new"], 400))
    tests = [experiment(name=name, where={"test": name}) for name in ("cart", "menu")]
    together = armwise.parallel(tests, pd.concat([OWN, menu]))
    for found, rows in zip(together.experiments, (OWN, menu), strict=True):
        same_figures(found.effects[0], effect(rows))


def test_a_forecast(several):
    found = experiment(time="at", where=CART).forecast(data=several, days=2)
    assert found.series == experiment(time="at").forecast(data=OWN, days=2).series


def test_assign_takes_the_conditions_whose_columns_the_units_have():
    chosen = experiment(where={"country": "DE", **CART}).assign(OWN[["user", "country"]])
    assert set(chosen.to_pandas().user) == set(OWN.user[OWN.country == "DE"])


class TestAHistory:
    def test_is_filtered_by_the_columns_that_it_has(self):
        history = OWN.drop(columns="test")
        plan = experiment(where={"country": "DE", **CART}).plan(history)
        assert plan.sizes == experiment().plan(history.query("country == 'DE'")).sizes
        assert "data.where.test is not applied to data.history, which has no such column." in (
            plan.notes
        )

    @pytest.mark.parametrize("where", [{"test": "next"}, {"at": {"at_least": date(2026, 3, 18)}}])
    def test_predates_the_experiments_id_and_times(self, where):
        plan = experiment(where=where).plan(OWN)
        assert plan.history.rows == 400
        assert any("is not applied to data.history" in note for note in plan.notes)

    @pytest.mark.parametrize("where", [{"country": "de"}, {"before": {"above": 1e6}}])
    def test_does_not_excuse_a_mistake(self, where):
        with pytest.raises(ArmwiseError, match=r"In data\.history, data\.where matches no row"):
            experiment(where=where).plan(OWN)


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"test": "kart"}, 'data.where matches no row: column "test" holds "cart" and "menu"'),
        ({"tests": "cart"}, 'data.where names "tests", but'),
        ({"at": {"above": "2027-01-01"}, **CART}, "from 2026-03-02T00:00:00 to 2026-03-18T15"),
        ({"at": {"above": "soon"}}, "is not a bound"),
        ({"at": {"above": "2026-03-02", "below": 3}}, "mixes times and numbers"),
    ],
)
def test_errors_show_the_cause(several, where, words):
    with pytest.raises(ArmwiseError) as error:
        analyze(several, where=where)
    assert words in str(error.value)


def test_a_misplaced_where_points_to_data():
    with pytest.raises(ArmwiseError, match=r"experiment's rows, put where under \[data\]"):
        armwise.Experiment(design="ab", where=CART)


PARIS = OWN["at"].dt.tz_localize("Europe/Paris")
TIMES = {
    "wall": OWN["at"],
    "instants": PARIS.dt.tz_convert("Asia/Tokyo"),
    "text": OWN["at"].dt.strftime("%d.%m.%Y %H:%M"),
    "epoch": PARIS.map(pd.Timestamp.timestamp) * 1_000,
}


@pytest.mark.parametrize("stored", TIMES)
@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ({"at_least": date(2026, 3, 3), "at_most": "2026-03-04"}, 48),
        ({"above": date(2026, 3, 3), "below": date(2026, 3, 5)}, 24),
        ({"above": "2026-03-02 05:00", "at_most": datetime(2026, 3, 3, 5)}, 24),
        ({"below": datetime(2026, 3, 3, tzinfo=UTC)}, 25),
        ([date(2026, 3, 3), date(2026, 3, 9)], 48),
    ],
)
def test_times_are_in_the_experiments_zone(stored, condition, rows):
    table = OWN.assign(at=TIMES[stored].mask(OWN.user == 399))
    assert analyze(table, where={"at": condition}, timezone="Europe/Paris").units == rows


def test_a_bound_in_a_file_sets_placeholder_dates_aside(tmp_path):
    wrong = OWN[:50].assign(at=np.resize(["1970-01-01 00:00:00", "9999-12-31 00:00:00"], 50))
    pd.concat([OWN, wrong]).to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "t.toml").write_text(
        'design = "ab"\n[data]\nsource = "t.csv"\narm = "arm"\ntime = "at"\n'
        "where = { at = { at_least = 2026-03-02, below = 2026-04-01T00:00:00 } }\n"
        '[metrics.m]\nmean = "spend"\n'
    )
    assert armwise.load(tmp_path / "t.toml").analyze().units == 400


def test_a_metrics_bound_on_times_is_in_the_experiments_zone():
    metric = armwise.mean("spend", where={"at": {"below": date(2026, 3, 4)}})
    found = effect(OWN.assign(at=TIMES["instants"]), metric, timezone="Europe/Paris")
    assert found.estimate == pytest.approx(effect(OWN[:48]).estimate)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ({"at_least": 9.99}, 200),
        ({"above": 0.1}, 300),
        ({"at_most": 0.1}, 100),
        ({"below": 9.99}, 200),
        ({"at_least": 9.9900001}, 100),
        (9.99, 100),
        (np.float32(9.99), 100),
        ({"none_of": [0.1, 9.99]}, 200),
    ],
)
def test_a_float_equals_its_digits(frame, condition, rows):
    table = OWN[["arm", "spend"]].assign(price=np.repeat([0.1, 5, 9.99, 20], 100).astype("f4"))
    assert analyze(frame(table), where={"price": condition}).units == rows


def test_a_double_beside_a_bound_is_not_taken_for_it():
    table = OWN.assign(price=np.repeat([1e6, 1e6 + 0.125], 200))
    assert analyze(table, where={"price": {"at_most": 1_000_000.1}}).units == 200
