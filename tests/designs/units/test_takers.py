"""The effect on takers, against two-stage least squares. The data are synthetic."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.sandbox.regression.gmm import IV2SLS

import armwise
from armwise import ArmwiseError

from support.calibrate.scaled import takers_of
from support.triggered import offer, offer_test


@pytest.fixture(scope="module")
def table():
    return offer(np.random.default_rng(1))


@pytest.mark.parametrize("covariates", [[], ["x"]])
def test_it_agrees_with_two_stage_least_squares(table, covariates):
    found = offer_test({"mean": "y", "covariates": covariates}).analyze(table)
    # Each arm has its own slope, so the covariate's product with the arm is a regressor too.
    is_new, x = (table.arm == "new").to_numpy(), (table[covariates] - table[covariates].mean())
    others = [np.ones(len(table)), x.to_numpy(), x.to_numpy() * is_new[:, None]]
    regressors, instruments = (np.column_stack([own, *others]) for own in (table.took, is_new))
    fit = IV2SLS(table.y.to_numpy(), regressors, instruments).fit()
    weights = np.linalg.solve(instruments.T @ regressors, instruments.T)[0]
    takers = found["m"].on_takers
    assert takers.estimate == pytest.approx(fit.params[0])
    assert takers.std_error == pytest.approx(np.linalg.norm(weights * fit.resid), rel=0.01)
    assert takers.control_value == pytest.approx(12, abs=0.4)
    assert takers.lift_low < 2 / 12 < takers.lift_high
    assert "On takers" in repr(found)


def test_the_offer_still_decides(table):
    found = offer_test().analyze(table)
    without = offer_test(data={"received": None}).analyze(table)
    assert (found.verdict, found["m"].p_value) == (without.verdict, without["m"].p_value)


def test_where_the_whole_arm_takes_it_the_figures_are_those_of_the_offer(table):
    effect = offer_test().analyze(table.assign(took=table.arm == "new"))["m"]
    for field in ("estimate", "std_error", "ci_low", "ci_high", "lift", "control_value"):
        assert getattr(effect.on_takers, field) == pytest.approx(getattr(effect, field))


def test_a_weak_first_stage_gives_an_open_interval():
    found = offer_test().analyze(offer(np.random.default_rng(2), compliers=0, always=0.3))
    takers = found["m"].on_takers
    assert (takers.ci_low, takers.ci_high, takers.lift_low) == (None, None, None)
    assert "An open interval" in repr(found)


def test_there_is_no_figure_where_everyone_takes_it(table):
    effect = offer_test().analyze(table.assign(took=True))["m"]
    assert effect.on_takers is None
    assert "as many take it in both arms" in effect.note


def test_a_large_offset_costs_no_digits(table):
    near, far = (offer_test().analyze(table.assign(y=table.y + x))["m"] for x in (0, 1e6))
    assert far.on_takers.estimate == pytest.approx(near.on_takers.estimate)
    assert far.on_takers.std_error == pytest.approx(near.on_takers.std_error, rel=1e-3)


def test_a_mean_over_rows_is_that_of_the_takers_rows_even_if_they_get_more(table):
    sizes = 1 + 2 * table.took
    rows = table.rename_axis("user").reset_index().loc[np.repeat(table.index, sizes)]
    rows = rows.assign(took=rows.took & ~rows.user.duplicated(), row=np.arange(len(rows)))
    takers = offer_test(data={"unit": "user"}).analyze(rows)["m"].on_takers
    arm = (table.arm == "new").to_numpy(int)
    expected = takers_of(
        arm, table.took.to_numpy(), (table.y * sizes).to_numpy(), 1.0 * sizes.values
    )
    assert takers.ci_low < 2 < takers.ci_high
    assert takers.ci_low == pytest.approx(expected.ci_low)
    assert takers.share == pytest.approx(table.groupby("arm").took.mean().diff()["new"])


def test_a_factorial_and_words_with_blanks(table):
    took = np.where(table.took, "Yes", np.where(table.arm == "new", "no", None))
    other = np.random.default_rng(3).choice(["a", "b"], len(table))
    factors = {"offer": ["none", "new"], "other": ["a", "b"]}
    experiment = offer_test(design="factorial", factors=factors, data={"arm": None})
    rows = table.assign(took=took, other=other, offer=table.arm.replace("control", "none"))
    offered, unrelated = experiment.analyze(rows).effects
    expected = offer_test().analyze(table)["m"].on_takers
    assert offered.on_takers.estimate == pytest.approx(expected.estimate, abs=0.05)
    assert unrelated.on_takers.ci_low is None


@pytest.mark.parametrize(
    ("took", "words"),
    [(False, "Nobody took the treatment"), (2, 'holds "2"'), ("maybe", 'holds "maybe"')],
)
def test_bad_columns_are_refused(table, took, words):
    with pytest.raises(ArmwiseError, match=words):
        offer_test().analyze(table.assign(took=took))


def test_a_history_needs_no_such_column(table):
    assert offer_test({"mean": "y", "mde": 1}).simulate(table[["y"]], runs=10).units == len(table)


@pytest.mark.parametrize(("segment", "status"), [("took", "fail"), ("complies", "pass")])
def test_a_segment_that_the_arm_changed_fails(table, segment, status):
    data = {"arm": "arm", "segments": segment}
    found = armwise.Experiment(design="ab", data=data, metrics={"m": {"mean": "y"}}).analyze(table)
    check = pd.Series({check.name: check for check in found.checks})["covariate_balance"]
    assert check.status == status
    assert "segment" in check.message
