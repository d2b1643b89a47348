import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import armwise
from armwise.stats.adjusted import adjusted
from armwise.stats.split_normal import SplitNormal, all_equal

from support.arrays import Sample, cells_of
from support.tables import analyze, check, effect, refusal, same_figures, shoppers


def test_a_segments_effect_is_that_of_its_units():
    table, metric = shoppers(900), armwise.mean("spend", covariates=["before"])
    table.loc[:99, "country"] = None
    result = analyze(table, metric, segments=["country"])
    assert [segment.level for segment in result.segments] == ["DE", "NA", "US", None]
    same_figures(result.segments[1].effects[0], effect(table.query("country == 'NA'"), metric))
    same_figures(result.effects[0], effect(table, metric))
    assert "(blank)" in str(result)


def test_the_test_of_a_difference_is_the_robust_wald_test():
    table = shoppers(6_000).assign(spend=np.random.default_rng(3).normal(size=6_000))
    table["spend"] += 0.25 * ((table.arm == "new") & (table.country == "US"))
    result = analyze(table, segments=["country"])
    model = smf.ols("spend ~ arm * country", table).fit(cov_type="HC2")
    expected = model.wald_test(np.eye(6)[4:], scalar=True).pvalue
    assert (result.segment_tests[0].df, check(result, "segments").status) == (2, "warn")
    assert result.segment_tests[0].p_value == pytest.approx(expected, rel=0.05)


def test_segments_are_corrected_for_their_number():
    table = shoppers(2_000).assign(tier=lambda t: t.user % 7)
    result = analyze(table, segments=["country", "tier"])
    found = [segment.effects[0] for segment in result.segments]
    assert len(found) == 10
    assert min(e.p_adjusted for e in found) == pytest.approx(
        min(p * 10 / rank for rank, p in enumerate(sorted(e.p_value for e in found), 1))
    )
    assert min(test.p_adjusted / test.p_value for test in result.segment_tests) == 1
    assert max(test.p_adjusted / test.p_value for test in result.segment_tests) > 1


def test_equal_effects_are_rarely_called_different_on_skewed_data():
    rng, sizes, rejected = np.random.default_rng(0), (3_000, 1_000, 300, 100), []
    for _ in range(400):
        readings = []
        for size in sizes:
            arm = (rng.random(size) < 0.3).astype(int)
            found = adjusted(
                cells_of(Sample(arm, rng.lognormal(0, 1.2, size) + arm)), 1, 0
            ).difference
            readings.append(SplitNormal.of(found.estimate, *found.interval(0.05), 0.05))
        rejected.append(all_equal(readings).p_value < 0.05)
    assert 0.02 < np.mean(rejected) < 0.08


def test_a_segment_is_read_at_first_exposure():
    first = shoppers().assign(at=pd.Timestamp("2026-03-02"))
    rows = pd.concat([first, first.assign(at=pd.Timestamp("2026-03-03"), country="moved")])
    result = analyze(rows, unit="user", time="at", segments=["country"])
    assert [segment.level for segment in result.segments] == ["DE", "NA", "US"]
    assert "several values within some units" in refusal(rows, unit="user", segments=["country"])


def test_a_segment_without_both_arms_has_no_estimate():
    table = shoppers().assign(country=lambda t: t.country.where(t.user > 0, "XX"))
    lone = analyze(table, segments=["country"]).segments[-1].effects[0]
    assert (lone.estimate, lone.finding) == (None, "no_estimate")


def test_a_number_is_no_segment():
    assert "the limit is 100" in refusal(shoppers(), segments=["before"])
