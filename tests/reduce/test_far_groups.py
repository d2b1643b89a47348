"""No group's figures depend on how far it lies from the others. All data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import armwise
from armwise.reduce import moments as reduce
from armwise.reduce.moments import Request, Variable, reduce_to_moments
from armwise.sql.duck import embedded
from armwise.sql.expressions import column, number, when
from armwise.sql.table import Table
from armwise.stats.samples import Reducer, Sample

from support.markets import deliveries, switchback
from support.tables import analyze, effect, same_figures, shoppers

USERS = shoppers(900, arms=("control", "new", "third"))
ERRORS = ("estimate", "std_error")


def of_new(table, metric, **options):
    return next(one for one in analyze(table, metric, **options).effects if one.arm == "new")


@pytest.mark.parametrize("value", [999_999_999, -1e18])
@pytest.mark.parametrize("metric", [armwise.mean("spend"), armwise.ratio("spend", "orders")])
def test_a_placeholder_in_a_third_arm_leaves_the_others_alone(metric, value):
    users = USERS.assign(spend=USERS.spend.mask(USERS.index == 2, value))
    same_figures(of_new(users, metric), effect(USERS[USERS.arm != "third"], metric), names=ERRORS)


def test_a_third_arms_placeholder_moves_neither_the_adjustment_nor_the_interval():
    users = USERS.assign(spend=USERS.spend.mask(USERS.index == 2, 999_999_999))
    metric = armwise.mean("spend", covariates=["before"])
    same_figures(of_new(users, metric), of_new(USERS, metric))
    pair = USERS[USERS.arm != "third"]
    same_figures(of_new(users, metric, method="cuped"), effect(pair, metric, method="cuped"))


def test_a_far_arm_that_fills_the_first_rows_leaves_the_others_alone():
    third = pd.DataFrame({"arm": "third", "spend": 1e17 + 64 * np.arange(12_000)})
    pair = USERS.loc[USERS.arm != "third", ["arm", "spend"]]
    found = of_new(pd.concat([third, pair]), armwise.mean("spend"), method="welch")
    expected = stats.ttest_ind(*(own for _, own in pair.groupby("arm").spend), equal_var=False)
    assert found.p_value == pytest.approx(expected.pvalue, rel=1e-9)


def test_a_far_arm_keeps_its_own_variance():
    users = USERS.assign(spend=USERS.spend + 1e11 * (USERS.arm == "new"))
    metric = armwise.mean("spend", covariates=["before"])
    same_figures(of_new(users, metric), of_new(USERS, metric), 1e-6, ["std_error"])


@pytest.mark.parametrize(
    ("far", "method", "clustered"),
    [("new", "adjusted", True), ("control", "adjusted", False), ("third", "welch", True)],
)
def test_a_far_arm_keeps_the_variance_of_its_ratio(far, method, clustered):
    rows = USERS.loc[USERS.index.repeat(USERS.orders)] if clustered else USERS
    metric = armwise.mean("spend") if clustered else armwise.ratio("spend", "orders")
    moved = rows.spend + 1e9 * (rows.arm == far) * (1 if clustered else rows.orders)
    options = {"method": method, "unit": "user", "strata": ["country"], "segments": ["country"]}
    got, expected = (analyze(x, metric, **options) for x in (rows.assign(spend=moved), rows))
    for own, other in zip((got, *got.segments), (expected, *expected.segments), strict=True):
        for one, plain in zip(own.effects, other.effects, strict=True):
            gap = 1e9 * ((one.arm == far) - (far == "control"))
            assert one.estimate - gap == pytest.approx(plain.estimate, abs=1e-4)
            same_figures(one, plain, 1e-6, ["std_error", "df"])


def test_a_far_level_of_a_factor_keeps_the_variance_of_its_ratio():
    experiment = armwise.Experiment(
        design="factorial",
        factors={"offer": ["control", "new", "third"]},
        metrics={"m": armwise.ratio("spend", "orders", covariates=["before"])},
    )
    near = USERS.rename(columns={"arm": "offer"})
    far = near.assign(spend=near.spend + 1e9 * near.orders * (near.offer == "new"))
    for got, expected in zip(*(experiment.analyze(x).effects for x in (far, near)), strict=True):
        same_figures(got, expected, 1e-6, ["std_error"])


@pytest.mark.parametrize("name", ["spend", "before"])
def test_a_far_stratum_changes_nothing(name):
    users, metric = shoppers(300), armwise.mean("spend", covariates=["before"])
    far = users.assign(**{name: users[name] + 1e9 * (users.country == "DE")})
    got, expected = (effect(table, metric, strata=["country"]) for table in (far, users))
    same_figures(got, expected, 1e-6, ERRORS)


def test_a_placeholder_in_a_third_arms_window_leaves_the_others_alone():
    rows = deliveries(arms=("control", "new", "third"))
    broken = rows.assign(
        minutes=rows.minutes.mask(rows.index == rows.arm.eq("third").argmax(), 1e9)
    )
    got, expected = (switchback().analyze(x, method="cluster").effects[0] for x in (broken, rows))
    same_figures(got, expected, 1e-6, ERRORS)


@pytest.mark.parametrize("level", [0, 1e9])
def test_groups_of_any_keys_keep_their_moments_and_constants_stay_constant(level):
    rng = np.random.default_rng(0)
    group = np.arange(600) % 6
    noise = rng.lognormal(size=600) * np.array([1, 1, 1e-3, 0, 0, 0])[group]
    y = np.array([1e9, -1e12, 0, 0.1, 0, 1e9 + 0.1])[group] + noise
    columns = {"y": y, "n": group / 10, "word": np.array(list("aabbcc"), object)[group]}
    odd = column("n") > number(0.25)
    keys = (when(odd, column("n")), when(~odd, column("word")), column("n") > number(0.05))
    request = Request((Variable(column("y"), level),), (column("n"), *keys), third=True)
    with embedded("UTC") as engine:
        (found,) = reduce_to_moments(Table(engine, engine.upload(columns)), [request])
    centred = [own - own.mean() for own in (y[group == at] - y[at] for at in range(6))]
    means = [y[group == at].mean() for at in range(6)]
    assert found.moments.mean[:, 0] == pytest.approx(means, rel=1e-13, abs=0)
    for power, sums in ((2, found.moments.cross), (3, found.moments.third)):
        assert sums.ravel() == pytest.approx([sum(x**power) for x in centred], rel=1e-7, abs=0)


def test_cells_made_in_memory_keep_their_variance():
    arm = np.arange(300) % 3
    y = np.random.default_rng(0).normal(size=300) * (arm < 2) + np.array([10, 1e9, 0.1])[arm]
    cells = Reducer(Sample(y, np.ones(300), np.ones(300, bool))).cells(np.arange(300), arm)
    expected = [100 * np.var(y[arm == at] - y[at]) for at in range(3)]
    assert cells.by_arm.squares[:, 0] == pytest.approx(expected, rel=1e-9, abs=0)


def test_ordinary_tables_are_summed_once(monkeypatch):
    monkeypatch.setattr(reduce, "_sums_about", lambda *_: pytest.fail("summed again"))
    users = shoppers(4_000)
    users = users.assign(paid=users.country == "DE", stamp=users.before + 1e9)
    metrics = {name: armwise.mean(name) for name in ("paid", "stamp", "spend")}
    metrics["basket"] = armwise.ratio("spend", "orders", covariates=["before"])
    assert analyze(users, metrics=metrics, strata=["country"]).effects[-1].std_error
