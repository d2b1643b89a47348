"""Any small table gives a sound result or an ArmwiseError, and a fair share give a result."""

import pytest
from hypothesis import strategies as st

import armwise

from support.odd_cases import DESIGNS, Case, cases
from support.sound import accepted_share, result_or_refusal

pytestmark = pytest.mark.usefixtures("short_plans")
MEAN = {"mean": "y", "missing": "zero"}
ADJUSTED = MEAN | {"covariates": ["x"]}


@pytest.mark.parametrize("design", DESIGNS)
def test_analyze(design):
    def run(case):
        return result_or_refusal(case.run, page=case.table["seed"] % 2)

    assert accepted_share(cases(design, "analyze"), run, 8) >= 1 / 3


@pytest.mark.parametrize("design", DESIGNS)
def test_the_other_commands(design):
    commands = st.sampled_from(["simulate", "forecast", "plan", "policy"])
    inputs = commands.flatmap(lambda command: cases(design, command))
    assert accepted_share(inputs, lambda case: result_or_refusal(case.run), 8) >= 1 / 4


def has_no_estimate(case):
    effect, *_ = result_or_refusal(case.run).effects
    return (effect.estimate, effect.p_value) == (None, None) and "no estimate" in effect.note


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("table", [{"y": "rounded"}, {"y": "by arm"}, {"x": "y"}], ids=str)
def test_rounding_error_is_not_taken_for_noise(design, table):
    # With the outcome as its covariate, a switchback's default still has noise left.
    options = {"method": "cluster"} if design == "switchback" and "x" in table else {}
    assert has_no_estimate(Case(design, "analyze", ADJUSTED, {"rows": 200} | table, {}, options))


@pytest.mark.parametrize("method", ["cluster", "wls", "block-bootstrap"])
def test_a_switchback_regression_on_a_covariate_that_is_the_arm(method):
    metric, table = MEAN | {"covariates": ["x", "group"]}, {"rows": 400, "group": "by arm"}
    assert has_no_estimate(Case("switchback", "analyze", metric, table, {}, {"method": method}))


def test_a_factorial_contrast_without_variance_has_a_note():
    metric = {"ratio": ["y", "z"], "covariates": ["x", "group"]}
    table = {"seed": 7, "group": "own", "per_unit": 3, "y": "signs", "z": "tiny", "x": "flags"}
    assert has_no_estimate(Case("factorial", "analyze", metric, table, {"data": {"unit": "user"}}))


@pytest.mark.parametrize("design", DESIGNS)
def test_a_total_of_outcomes_that_are_all_dropped(design):
    metric, table = {"sum": "y", "missing": "drop"}, {"rows": 400, "y": "blank"}
    assert has_no_estimate(Case(design, "analyze", metric, table))


def test_values_whose_squares_vanish_are_refused():
    with pytest.raises(armwise.ArmwiseError, match="too small to compute with"):
        Case("factorial", "analyze", MEAN, {"y": "vanishing"}).run()
