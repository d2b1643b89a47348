"""Rows that move together, and factors drawn by themselves. The data are synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import armwise
from armwise import ArmwiseError

from support.calibrate import clustered
from support.stores import in_file

LEVELS = ["a", "b", "c"]


def views(factors=1, people=120, each=25):
    rng, size = np.random.default_rng(factors), people * each
    rows = pd.DataFrame({f"f{at}": rng.choice(LEVELS, size) for at in range(factors)})
    person = np.repeat(np.arange(people), each)
    own, response = rng.normal(size=(2, people))[:, person]
    rows = rows.assign(person=person, before=own + rng.normal(size=size), shop=person % 3)
    return rows.assign(y=1e3 + own + (rows.f0 == "b") * (0.3 + response) + rng.normal(size=size))


def experiment(rows, metric=None, factorial=None, **data):
    names, metrics = list(rows.filter(regex=r"^f\d")), {"m": metric or {"mean": "y"}}
    data = {"source": in_file(Path.cwd(), rows), "cluster": "person"} | data
    if len(names) == 1:
        data |= {"arm": "f0", "control": "a"}
        return armwise.Experiment(design="ab", data=data, metrics=metrics)
    factors = dict.fromkeys(names, LEVELS)
    return armwise.Experiment(
        design="factorial", data=data, metrics=metrics, factors=factors, factorial=factorial or {}
    )


@pytest.fixture(autouse=True)
def folder_and_few_policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Ranking thousands of policies would take most of the time.
    monkeypatch.setattr("armwise.designs.factorial.ranking.MOST_LISTED", 100)


def check(result, name):
    return next(own for own in result.checks if own.name == name)


def assert_matches(effects, model):
    names = [name for name in model.params.index if name.startswith("f")]
    assert [own.estimate for own in effects] == pytest.approx(list(model.params[names]), 1e-7)
    assert [own.std_error for own in effects] == pytest.approx(list(model.bse[names]), 1e-7)


@pytest.mark.parametrize(("factors", "adjusted"), [(1, False), (1, True), (3, True), (9, True)])
def test_errors_are_those_of_clustered_ols(factors, adjusted):
    rows = views(factors)
    terms = [f"f{at}" for at in range(factors)] + ["before", "C(shop)"] * adjusted
    model = smf.ols(f"y ~ {' + '.join(terms)}", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows.person}, use_t=True
    )
    metric = {"mean": "y", "covariates": ["before"] * adjusted}
    result = experiment(rows, metric, strata=["shop"] * adjusted).analyze()
    assert_matches(result.effects, model)
    first = result.effects[0]
    assert (first.ci_low, first.ci_high) == pytest.approx(tuple(model.conf_int().loc["f0[T.b]"]))
    assert (first.arm_units, first.control_units) == tuple(rows.f0.value_counts()[["b", "a"]])


def test_fifteen_factors_and_an_interaction_without_clusters_are_ols_with_hc1():
    rows = views(15).drop(columns="person")
    model = smf.ols(f"y ~ {' + '.join(rows.columns[:15])} + f0:f1", rows).fit(cov_type="HC1")
    result = experiment(rows, factorial={"interactions": [["f0", "f1"]]}, cluster=None).analyze()
    found = {own.arm: own for own in result.effects}
    names = [name for name in model.params.index if name != "Intercept"]
    labels = [x.replace("[T.", " = ").replace("]", "").replace(":", " & ") for x in names]
    assert_matches([found[label] for label in labels], model)
    assert result.policy_count == 3**15


def test_units_with_several_rows_are_clusters_of_a_mean_and_crossing_ones_are_left_out():
    units = views(7, each=25).assign(user=range(3_000)).drop(columns="person")
    again = units[::2].assign(y=units.y[::2] + 1)
    crossing = units[:3].assign(f4=units.f4[:3].map({"a": "b", "b": "c", "c": "a"}))
    rows = pd.concat([units, again, crossing])
    result = experiment(rows, cluster=None, unit="user").analyze()
    kept = rows[rows.user > 2]
    model = smf.ols(f"y ~ {' + '.join(rows.columns[:7])}", kept).fit(
        cov_type="cluster", cov_kwds={"groups": kept.user}
    )
    assert result.units == 2_997
    assert result.effects[0].estimate == pytest.approx(model.params["f0[T.b]"])
    assert result.effects[0].std_error == pytest.approx(model.bse["f0[T.b]"], rel=0.002)


def test_the_calibration_fits_what_analyze_does_where_clusters_are_unequal():
    person, levels, y = clustered.SETTINGS[2].draw(np.random.default_rng(0), 0.3)
    rows = pd.DataFrame({"person": person, "f0": np.where(levels[:, 0], "b", "a"), "y": y})
    (found,) = experiment(rows).analyze().effects
    spread = clustered.fit_of(person, levels, y).spread(np.array([[0.0, 1]]))
    assert (found.std_error**2, found.df) == pytest.approx((spread.variance[0], spread.df[0]))
    assert found.df < 39


def test_error_rate_and_coverage_hold_with_few_unequal_clusters():
    score = clustered.STUDIES[2].scores(runs=1_000)[clustered.CLUSTERED]
    assert not score.is_fault
    assert score.null.textbook_erred.value > 0.1


def test_counts_within_clusters_give_the_result_of_their_rows():
    rows = views().assign(y=lambda own: 1 * (own.y > 1_001))
    table = rows.groupby(["person", "f0"], as_index=False).y.agg(["size", "sum"])
    found = experiment(table, {"sum": "sum"}, units_per_row="size").analyze().effects[0]
    expected = experiment(rows).analyze().effects[0]
    assert (found.ci_low, found.ci_high) == pytest.approx((expected.ci_low, expected.ci_high))


def test_a_control_is_compared_with_the_policies_that_ran():
    rows = views(7)
    untreated = rows.index % 10 == 0
    rows.loc[untreated, rows.columns[:7]] = "control"
    result = experiment(rows).analyze()
    assert result.effects[0].estimate == pytest.approx(
        rows.y[~untreated].mean() - rows.y[untreated].mean()
    )
    assert [(arm.arm, arm.units) for arm in result.arms] == [("control", 300), ("any policy", 2700)]


def test_each_factor_has_its_own_sample_ratio_check_against_its_shares():
    rows = views(7)
    lost = (rows.f5 == "c") & (rows.index % 3 == 0)
    found = check(experiment(rows[~lost]).analyze(), "sample_ratio")
    assert found.status == "fail"
    assert '"f5 = c" has' in found.message
    for table in (rows[~lost], rows[~lost].drop(columns=["f1", "f2", "f3", "f4", "f6"])):
        stated = experiment(table, factorial={"shares": {"f5": [3, 3, 2]}}).analyze()
        assert check(stated, "sample_ratio").status == "pass"


def test_too_few_clusters_or_rows_give_no_estimate():
    (effect, _) = experiment(views(people=4)).analyze().effects
    assert (effect.estimate, "4 clusters" in effect.note) == (None, True)
    rows = views()
    plenty, few = (
        experiment(rows[(rows.f0 != "c") | (rows.f0.eq("c").cumsum() < 3)]).analyze().effects
    )
    assert plenty.estimate
    assert (few.estimate, "too few units" in few.note) == (None, True)


@pytest.mark.parametrize(
    ("factors", "change", "message"),
    [
        (1, {"f0": lambda rows: np.array(LEVELS)[rows.person % 3]}, 'set unit = "person"'),
        (2, {"f1": lambda rows: np.array(LEVELS)[rows.person % 3]}, '"f1" hardly ever changes'),
        (1, {"person": lambda rows: rows.person.mask(rows.index == 5)}, "is blank in some rows"),
        (8, {"f2": lambda rows: rows.f2.mask(rows.index == 2_999, "d")}, 'has the level "d"'),
        (8, {"f2": lambda rows: rows.f2.mask(rows.index == 2_999)}, "is blank in some rows"),
        (8, {"f2": lambda rows: rows.f2.replace("c", "a")}, "No unit has f2 = c"),
    ],
)
def test_rows_that_did_not_draw_their_levels_are_refused(factors, change, message):
    with pytest.raises(ArmwiseError, match=message):
        experiment(views(factors).assign(**change)).analyze()


def test_what_would_ignore_the_clusters_is_refused():
    rows = views()
    for refused in (
        lambda: experiment(rows, {"quantile": "y", "q": 0.5}).analyze(),
        lambda: experiment(rows).analyze(method="welch"),
        lambda: experiment(rows, history="unread.csv").simulate(),
        lambda: experiment(rows, unit="person").analyze(),
    ):
        with pytest.raises(ArmwiseError, match=r"data\.cluster"):
            refused()
