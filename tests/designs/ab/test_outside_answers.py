"""Every estimator against R. reference/make_answers.R wrote the tables and the answers."""

import json
import math

import pandas as pd
import pytest
import statsmodels.formula.api as smf

import armwise
from armwise.stats.sequential import benjamini_hochberg, holm

from support import ROOT
from support.tables import analyze, check, effect

FOLDER = ROOT / "tests/reference"
ANSWERS = json.loads((FOLDER / "answers.json").read_text())
COVARIATES = ["before", "age", "country"]
PER_ORDER = armwise.ratio("spend", "orders")


def agrees(result, answer, of_mean=None, **looser):
    """R takes the covariates' mean as known, so `of_mean` is each arm's error from it."""
    for found in result.effects:
        for name, expected in ANSWERS[answer][found.arm].items():
            if of_mean and name == "std_error":
                expected = math.hypot(expected, of_mean[found.arm])
            assert getattr(found, name) == pytest.approx(expected, rel=looser.get(name, 1e-8)), name
    assert [found.arm for found in result.effects] == ["blue", "green"]


@pytest.mark.parametrize(
    ("answer", "method", "metric"),
    [
        ("welch", "welch", armwise.mean("spend", covariates=["before"])),
        ("fieller", "welch", armwise.mean("spend")),
        ("cuped", "cuped", armwise.mean("score", covariates=["before", "country"])),
        ("delta", "welch", PER_ORDER),
        ("linearized", "linearized", PER_ORDER),
    ],
)
def test_method_matches_r(answer, method, metric):
    agrees(analyze(FOLDER / "users.csv", metric, method=method, unit="user"), answer)


def errors_of_mean(file, formula):
    """The standard error of the mean of all units' predicted effects."""
    table = pd.read_csv(FOLDER / file, keep_default_na=False, na_values=[""])
    table = table.assign(age_blank=table.age.isna(), age=table.age.fillna(table.age.mean()))
    under = {arm: smf.ols(formula, own).fit().predict(table) for arm, own in table.groupby("arm")}
    return {arm: (own - under["control"]).sem() for arm, own in under.items()}


def test_adjusted_matches_lm_lin():
    result = analyze(
        FOLDER / "users.csv", armwise.mean("score", covariates=COVARIATES), unit="user"
    )
    agrees(result, "lin", errors_of_mean("users.csv", "score ~ before + age + age_blank + country"))


def test_skew_correction_matches_a_numerical_inversion():
    agrees(analyze(FOLDER / "many_users.csv"), "hall")


def test_post_stratification_matches_lm_lin():
    result = analyze(FOLDER / "many_users.csv", armwise.mean("score"), strata=["country"])
    agrees(result, "post_stratified", errors_of_mean("many_users.csv", "score ~ country"))


def test_shared_cells_stay_within_one_percent_of_hc2():
    result = analyze(FOLDER / "many_users.csv", armwise.mean("spend", covariates=COVARIATES))
    agrees(result, "lin_many", std_error=0.01)


def test_adjusted_ratio_matches_a_calibrated_survey_ratio():
    # survey makes no correction for leverage, which is about 1% in the arm of 300.
    metric = armwise.ratio("spend", "orders", covariates=["before"])
    agrees(analyze(FOLDER / "many_users.csv", metric), "calibrated_ratio", std_error=0.02)


def test_clusters_of_similar_size_match_lm_robust():
    found = effect(FOLDER / "even_stores.csv", armwise.mean("value"), unit="store")
    for name in ("estimate", "std_error", "df", "p_value", "ci_low", "ci_high"):
        assert getattr(found, name) == pytest.approx(ANSWERS["even_stores"][name], rel=1e-8), name


def test_very_unequal_clusters_get_cr2_and_fewer_degrees_of_freedom():
    found = effect(FOLDER / "uneven_stores.csv", armwise.mean("value"), unit="store")
    answer = ANSWERS["uneven_stores"]
    assert found.estimate == pytest.approx(answer["estimate"], rel=1e-8)
    assert found.std_error == pytest.approx(answer["std_error"], rel=1e-8)
    assert 1 / found.df == pytest.approx(1 / answer["df_if_correlated"] - 0.04, rel=1e-8)
    assert found.df < answer["df"]


def test_cuped_on_a_table_small_enough_to_work_out():
    # cov(y, x) = 1 and var(x) = 2.5, so theta = 0.4 and the arms' means are 5.3 and 3.8.
    table = pd.DataFrame({"arm": [0, 1, 1, 0, 0], "x": [4, 5, 6, 7, 8], "y": [5, 7, 8, 7, 7]})
    found = effect(table, armwise.mean("y", covariates=["x"]), method="cuped", control=0)
    assert found.estimate == pytest.approx(1.5)


def test_corrections_match_p_adjust():
    answer = ANSWERS["corrections"]
    assert holm(answer["p_values"]) == pytest.approx(answer["holm"])
    assert benjamini_hochberg(answer["p_values"]) == pytest.approx(answer["bh"])


def test_sample_ratio_matches_chisq_test():
    result = analyze(FOLDER / "users.csv", split={"control": 35, "blue": 40, "green": 25})
    found, answer = check(result, "sample_ratio"), ANSWERS["sample_ratio"]
    assert (found.p_value, found.df) == (pytest.approx(answer["p_value"]), answer["df"])
