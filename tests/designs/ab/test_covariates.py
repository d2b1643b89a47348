"""Adjustment on the covariates that real tables have."""

import numpy as np
import pandas as pd
import pytest
from sqlglot import exp

import armwise
from armwise.reduce import moments as reduce
from armwise.reduce import summaries
from armwise.sql import duck

from support.tables import analyze, effect, refusal, same_figures, shoppers


def adjusted_for(*covariates):
    return armwise.mean("spend", covariates=covariates)


@pytest.mark.parametrize("method", ["adjusted", "cuped"])
@pytest.mark.parametrize("useless", [0.1, np.nan, "same", "double"])
def test_a_constant_or_collinear_covariate_is_dropped_with_a_note(useless, method):
    users = shoppers()
    users["extra"] = 2 * users.before + 1 if useless == "double" else useless
    found = effect(users, adjusted_for("before", "extra"), method=method)
    same_figures(found, effect(users, adjusted_for("before"), method=method))
    assert '"extra" is left out' in found.note


def test_a_blank_category_is_a_category():
    users, metric = shoppers(), adjusted_for("country")
    blank = users.assign(country=users.country.where(users.country != "DE"))
    same_figures(effect(blank, metric), effect(users, metric))


def test_a_single_blank_takes_the_mean_and_costs_no_unit():
    users, metric = shoppers(), adjusted_for("before")
    users.loc[0, "before"] = None
    found = effect(users, metric)
    same_figures(found, effect(users.fillna(users.before.mean()), metric))
    assert found.arm_units + found.control_units == len(users)


def test_post_stratification_weights_each_stratum_by_its_size():
    users = shoppers().assign(store=lambda table: table.country.map({"DE": 7, "NA": 1, "US": 3}))
    means = users.pivot_table("spend", "store", "arm")
    expected = ((means.new - means.control) * users.store.value_counts(normalize=True)).sum()
    assert effect(users, strata=["store"]).estimate == pytest.approx(expected)
    numeric_codes = effect(users, adjusted_for("store"), categorical=["store"])
    assert numeric_codes.estimate == pytest.approx(expected)


def test_levels_that_one_arm_lacks_are_merged():
    users, metric = shoppers(), adjusted_for("country")
    rare = users.country.mask(users.user < 6, "tiny" + users.user.astype(str))
    found = effect(users.assign(country=rare), metric)
    same_figures(
        found, effect(users.assign(country=users.country.mask(users.user < 6, "x")), metric)
    )
    assert 'Rare levels of "country" are merged' in found.note


def test_a_covariate_that_rests_on_one_unit_is_dropped():
    users = shoppers().assign(flag=lambda table: (table.user < 2).astype(int))
    found = effect(users, adjusted_for("flag", "before"))
    same_figures(found, effect(users, adjusted_for("before")))
    assert '"flag" is left out: too few units' in found.note


@pytest.mark.parametrize("users_with_it", [[1], [1, 4]], ids=["one", "two"])
def test_a_sentinel_value_in_a_covariate_does_not_fake_an_effect(users_with_it):
    users = shoppers(6_000, arms=("control", "new", "other"))
    users.loc[users_with_it, "before"] = 99_999
    found = analyze(users, adjusted_for("before")).effects[0]
    same_figures(found, analyze(users).effects[0])
    assert "extreme values" in found.note


def test_a_sentinel_in_a_third_arm_leaves_the_others_their_covariate():
    users = shoppers(6_000, arms=("control", "new", "other"))
    users.loc[2, "before"] = 99_999
    found = analyze(users, adjusted_for("before")).effects[0]
    same_figures(found, effect(users[users.arm != "other"], adjusted_for("before")))


def test_a_real_imbalance_is_adjusted_for():
    users = shoppers(2_000)
    users["before"] += 10 * (users.arm == "new")
    users["spend"] = users.before + users.orders % 2
    assert effect(users, adjusted_for("before")).estimate == pytest.approx(0, abs=0.1)


def test_a_covariate_that_is_the_outcome_in_disguise_gives_no_estimate():
    users = shoppers().assign(cents=lambda table: 100 * table.spend)
    found = effect(users, adjusted_for("cents"))
    assert found.estimate is None
    assert "predict the metric exactly" in found.note


def test_traffic_saved_compares_with_the_unadjusted_variance():
    users = shoppers()
    found, plain = effect(users, adjusted_for("before")), effect(users)
    assert found.traffic_saved == pytest.approx(1 - (found.std_error / plain.std_error) ** 2)
    assert plain.traffic_saved is None


def test_many_covariates_keep_the_skew_correction(monkeypatch):
    users = shoppers(3_000, arms=["control"] * 9 + ["new"])
    noise = np.random.default_rng(1).normal(size=(6, len(users)))
    users = users.assign(spend=users.spend**2, **{f"x{i}": row for i, row in enumerate(noise)})
    users.loc[users.user % 7 == 0, "before"] = None
    metric = adjusted_for("before", "country", *(f"x{i}" for i in range(6)))
    found = effect(users, metric)
    monkeypatch.setattr(summaries, "MOST_FOR_THIRD", 7)
    same_figures(found, effect(users, metric), rel=0.01, names=("ci_low", "ci_high"))
    assert found.ci_high - found.estimate > 1.1 * (found.estimate - found.ci_low)


class TestSharedScan:
    METRICS = {  # noqa: RUF012
        "a": adjusted_for("before", "country"),
        "b": armwise.ratio("spend", "orders", covariates=["parity"]),
        "c": armwise.mean("orders"),
    }

    @pytest.fixture
    def users(self):
        users = shoppers(20_000)
        return users.assign(parity=np.where(users.user % 4 < 2, "even", "odd"))

    def test_one_query_returns_a_row_per_cell_for_all_metrics(self, users, monkeypatch):
        fetch, sizes = duck.DuckDB.fetch, []

        def counting(engine, query):
            columns = fetch(engine, query)
            # Reading text sums the repeats of its few distinct cells, which is no scan.
            sums = any("repeats" not in node.sql() for node in query.find_all(exp.Sum))
            sizes.append((len(columns[0]), sums))
            return columns

        monkeypatch.setattr(duck.DuckDB, "fetch", counting)
        analyze(users, metrics=self.METRICS, unit="user")
        assert [rows for rows, sums in sizes if sums] == [2 * 3 * 2]
        assert max(rows for rows, _ in sizes) == 12

    @pytest.mark.parametrize("most_groups", [reduce.MOST_GROUPS, 6])
    def test_a_metric_does_not_depend_on_the_others(self, users, monkeypatch, most_groups):
        monkeypatch.setattr(reduce, "MOST_GROUPS", most_groups)
        for found in analyze(users, metrics=self.METRICS).effects:
            same_figures(found, effect(users, self.METRICS[found.metric]))

    def test_too_many_cells_are_refused(self, users, monkeypatch):
        monkeypatch.setattr(reduce, "MOST_GROUPS", 5)
        assert "more than 5 combinations" in refusal(users, metrics=self.METRICS)


class TestCovariatesThatChangeWithinAUnit:
    @pytest.fixture
    def trips(self):
        """Stores of unequal size, in which a trip's time follows its distance and vehicle."""
        rng = np.random.default_rng(0)
        store = np.repeat(np.arange(60), rng.integers(2, 80, 60))
        distance = rng.normal(5, 1, 60)[store] + rng.normal(size=len(store))
        bike = rng.random(len(store)) < rng.random(60)[store]
        return pd.DataFrame(
            {
                "store": store,
                "arm": np.where(store % 2, "new", "control"),
                "distance": distance,
                "vehicle": np.where(bike, "bike", "car"),
                "minutes": 3 * distance + 8 * bike + store % 2 + rng.normal(size=len(store)),
            }
        )

    def test_a_rows_own_attributes_remove_their_variance(self, trips):
        metric = armwise.mean("minutes", covariates=["distance", "vehicle"])
        result = analyze(trips, metric, unit="store")
        assert result.effects[0].traffic_saved == pytest.approx(0.99, abs=0.005)
        assert result.effects[0].estimate == pytest.approx(1, abs=0.15)
        assert "summed over its rows" in result.notes[0]

    @pytest.mark.parametrize(
        "spelling",
        [None, "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S+02:00", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%s"],
    )
    def test_the_first_exposure_counts_when_there_is_a_time(self, spelling):
        users, metric = shoppers(), armwise.sum("spend", covariates=["before", "country"])
        first = users.assign(at=pd.Timestamp("2026-01-20"), spend=0.0)
        later = users.assign(at=pd.Timestamp("2026-02-03"), before=users.spend, country="moved")
        rows = pd.concat([later, first])
        if spelling:
            rows["at"] = [moment.strftime(spelling) for moment in rows["at"].dt.to_pydatetime()]
        same_figures(effect(rows, metric, unit="user", time="at"), effect(users, metric))

    def test_a_value_that_arrives_after_exposure_is_blank(self):
        users, metric = shoppers(), armwise.sum("spend", covariates=["country"])
        first = users.assign(at=1, spend=0.0, country=users.country.where(users.user % 3 == 0))
        rows = pd.concat([first, users.assign(at=2).query("spend > 0")])
        expected = effect(first.assign(spend=users.spend), metric)
        same_figures(effect(rows, metric, unit="user", time="at"), expected)

    def test_a_sum_is_not_adjusted_for_the_rows_that_it_counts(self, trips):
        found = effect(trips, armwise.sum("minutes", covariates=["vehicle"]), unit="store")
        same_figures(found, effect(trips, armwise.sum("minutes"), unit="store"))

    def test_a_sum_is_adjusted_where_all_units_have_as_many_rows(self, trips):
        panel = trips.groupby("store").head(2)
        metric = armwise.sum("minutes", covariates=["distance", "vehicle"])
        assert effect(panel, metric, unit="store").traffic_saved > 0.9

    def test_dates_that_read_both_ways_need_their_order(self):
        users, metric = shoppers(), armwise.sum("spend", covariates=["before"])
        later = users.assign(at="01/02/2026", before=users.spend)
        rows = pd.concat([later, users.assign(at="02/01/2026", spend=0.0)])
        assert 'dates = "day-first"' in refusal(rows, metric, unit="user", time="at")
        found = effect(rows, metric, unit="user", time="at", dates="day-first")
        same_figures(found, effect(users, metric))

    def test_a_stray_change_does_not_adjust_away_an_effect_on_the_number_of_rows(self):
        users = shoppers(2_000)
        # The treatment gives heavy users two more rows.
        rows = users.loc[users.index.repeat(2 + 2 * ((users.arm == "new") & (users.before > 20)))]
        rows, metric = rows.reset_index(drop=True), armwise.count(covariates=["before"])
        expected = effect(rows, metric, unit="user")
        rows.loc[0, "before"] += 1
        same_figures(effect(rows, metric, unit="user"), expected, rel=1e-3, names=("estimate",))
