"""Inherited schedules that alternate. Synthetic data."""

from datetime import timedelta

import numpy as np
import pytest
import statsmodels.formula.api as smf

import armwise
from armwise import ArmwiseError

from support.calibrate.alternating import ALTERNATING, STUDIES
from support.markets import START, deliveries, switchback
from support.settings import changed

ROWS = deliveries(days=14, hours=1, rate=4)


def alternated(minutes, arms=("control", "new")):
    window = (ROWS["at"] - START) // timedelta(minutes=minutes)
    arm = (window + (ROWS.region == "r1")) % len(arms)
    return ROWS.assign(window=window, arm=np.array(arms)[arm], minutes=ROWS.minutes + 3 * arm)


def experiment(minutes=160, metric=None, **settings):
    return switchback(metric, window=f"{minutes}m", alternating=True, **settings)


def test_the_estimate_is_that_of_statsmodels_and_the_error_is_clustered_by_day():
    rows = alternated(160)
    result = experiment().analyze(rows)
    # Regions that switch together count as one.
    rows = rows.assign(day=rows.window // 9, slot=rows.window % 9, region=rows.region == "r1")
    # A trend is a sum of effects of the day and of the slot.
    fit = smf.ols("minutes ~ arm + region * (C(slot) + C(day))", rows).fit(
        cov_type="cluster", cov_kwds={"groups": rows.day}
    )
    (effect,) = result.effects
    assert effect.estimate == pytest.approx(fit.params["arm[T.new]"])
    # The two differ in their correction for a small sample.
    assert effect.std_error == pytest.approx(fit.bse["arm[T.new]"], rel=0.05)
    assert result.decision == "ship"
    assert "rests on a model" in result.verdict
    assert "model-based" in str(result).replace("\n", " ")


@pytest.mark.parametrize("study", STUDIES[1:3], ids=lambda study: study.title)
def test_the_intervals_cover(study):
    assert study.rates(True, 400)[ALTERNATING].erred.value < 0.05 + 2.5 * 0.011


@pytest.mark.parametrize(("minutes", "cause"), [(120, "time of day"), (420, "time of the week")])
def test_an_arm_that_follows_the_clock_gets_no_estimate(minutes, cause):
    result = experiment(minutes).analyze(alternated(minutes))
    assert (result.decision, result.effects[0].estimate) == ("do_not_trust", None)
    assert cause in result.verdict


def test_several_arms_and_a_covariate():
    rows = alternated(100, ("control", "b", "c"))
    plain, adjusted = (
        experiment(100, armwise.mean("minutes", covariates=names)).analyze(rows).effects
        for names in ([], ["distance"])
    )
    assert [
        one.ci_low < true < one.ci_high for one, true in zip(adjusted, (3, 6), strict=True)
    ] == [True] * 2
    assert adjusted[0].std_error < plain[0].std_error


def test_what_needs_a_random_schedule_is_refused():
    own, rows = experiment(start=START, days=14, regions=["NA", "r1", "r2"]), alternated(160)
    for call in (own.assign, own.plan, own.simulate):
        with pytest.raises(ArmwiseError, match="not random"):
            call()
    with pytest.raises(ArmwiseError, match="one method"):
        own.analyze(rows, method="mlm")
    with pytest.raises(ArmwiseError, match="burn_in as long as"):
        changed(own, planning={"carryover": "30m"}).analyze(rows)
