"""Sizes without a history, against outside answers."""

import pytest
from statsmodels.stats.power import TTestIndPower
from statsmodels.stats.proportion import power_proportions_2indep

import armwise

from support.planned import PROMO

SPEND = {"mean": "y", "baseline": 50.0, "std_dev": 20.0, "mde": 2.0}


def experiment(metric=SPEND, **settings):
    return armwise.Experiment(**{"design": "ab", "metrics": {"m": metric}} | settings)


def t_test_units(size, alpha=0.05, ratio=1, power=0.8):
    return (1 + ratio) * TTestIndPower().solve_power(size, alpha=alpha, power=power, ratio=ratio)


@pytest.mark.parametrize(("mde", "ratio"), [(2.0, 1), (2.0, 9), (16.0, 1)])
def test_a_mean_needs_what_the_t_test_needs(mde, ratio):
    plan = experiment(SPEND | {"mde": mde}, split={"control": ratio, "new": 1}).plan()
    assert plan.units == pytest.approx(t_test_units(mde / 20, ratio=ratio), rel=0.005, abs=1)
    assert (plan.solved_for, plan.days, plan.end) == ("size", None, None)


def test_a_plan_has_the_arms_that_only_phases_name():
    phases = [{"start": "2026-03-08", "split": {"control": 2, "b": 1, "c": 1}}]
    equal = experiment(split=dict.fromkeys(["control", "b", "c"], 1)).plan()
    assert experiment(phases=phases).plan().arms == equal.arms


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_a_rate_has_the_variance_of_its_new_value(better):
    metric = {"mean": "y", "baseline": 0.05, "mde": 0.01, "better": better}
    plan = experiment(metric).plan()
    (size,) = plan.sizes
    assert "takes m to be a rate" in plan.notes[0]
    outside = power_proportions_2indep(size.effect, 0.05, size.units / 2).power
    assert outside == pytest.approx(0.8, abs=0.002)


def test_size_effect_and_power_are_one_equation():
    units = experiment().plan().units
    without = experiment({key: SPEND[key] for key in ("mean", "baseline", "std_dev")})
    plan = without.plan(units=units)
    assert (plan.solved_for, plan.sizes[0].power) == ("effect", None)
    assert plan.sizes[0].detectable_effect == pytest.approx(2, rel=1e-3)
    assert plan.sizes[0].detectable_lift == pytest.approx(0.04, rel=1e-3)
    plan = without.plan(units=units, effect=-2)
    assert (plan.solved_for, plan.sizes[0].power) == ("power", pytest.approx(0.8, abs=1e-3))
    assert without.plan(effect=2).units == units


def test_holm_counts_arms_and_primary_metrics_but_no_guardrail():
    metrics = {
        "a": SPEND,
        "b": SPEND | {"mde": 4.0},
        "c": SPEND | {"mde": 0.1, "role": "secondary"},
        "d": {"mean": "y", "std_dev": 20.0, "role": "guardrail", "margin": 3.0},
    }
    plan = experiment(metrics=metrics, split={"control": 1, "b": 1, "c": 1}).plan()
    assert [size.decides for size in plan.sizes] == [True, False, False, False]
    assert plan.units == pytest.approx(1.5 * t_test_units(0.1, alpha=0.05 / 4), rel=0.002)
    assert plan.sizes[3].units == pytest.approx(1.5 * t_test_units(0.15), rel=0.002)
    assert plan.sizes[3].effect == -3


def test_days_allow_for_traffic_the_window_and_whole_weeks():
    settings = {
        "data": {"unit": "user", "time": "time"},
        "events": {"e": {"time": "time"}},
        "planning": {"units_per_day": 400, "start": "2026-03-02"},
        "assignment": {"traffic": 0.5},
    }
    plan = experiment(SPEND | {"events": "e", "within": "10d"}, **settings).plan()
    # 3,142 units at 200 a day take 15.7 days, and the window 10 more.
    assert (plan.days, plan.end, plan.expected_units) == (28, "2026-03-29", 3_600)
    powers = [point.power for point in plan.curve]
    assert powers == sorted(powers)
    assert "2026-03-29" in repr(plan)
    assert list(plan.to_pandas().days) == [28]


def factorial(metric=SPEND, **settings):
    return experiment(metric, design="factorial", factors=PROMO, factorial=settings).plan()


def test_each_factor_has_its_own_size_and_the_largest_decides():
    plan = factorial(arms=24, held_out=0, mde={"c": 1.0})
    units = {size.factor: size.units for size in plan.sizes}
    # Five effects share alpha, and a level of three has a third of the units.
    two = t_test_units(0.1, alpha=0.01)
    expected = {"spread": two, "discount": 1.5 * two, "c": 4 * two, "d": two}
    assert units == pytest.approx(expected, rel=0.003)
    assert plan.units == units["c"]
    every = 12 * t_test_units(0.05, alpha=0.05 / 23)
    assert plan.fraction.every_policy_units == pytest.approx(every, rel=0.003)
    assert (plan.fraction.policies, plan.fraction.levels_ratio) == (24, 9 / 24)
    assert "all 24 policies" in " ".join(repr(plan).split())


def test_held_out_and_control_arms_take_traffic():
    bare, more = factorial(arms=8, held_out=0), factorial(arms=8, held_out=1)
    assert more.units == pytest.approx(bare.units / (1 - more.arms[-1].share), rel=0.002)
    controlled = factorial(arms=8, held_out=0, control_share=0.2)
    assert controlled.sizes[0].alpha == 0.05 / 6
    assert controlled.units > bare.units / 0.8


@pytest.mark.parametrize(
    ("metric", "settings", "options", "words"),
    [
        ({"mean": "y", "baseline": 3.0, "mde": 1.0}, {}, {}, "a baseline and a std_dev"),
        ({"sum": "y", "baseline": 0.8, "mde": 0.1}, {}, {}, "a baseline and a std_dev"),
        ({"count": True, "baseline": 0.8, "mde": 0.1}, {}, {}, "a baseline and a std_dev"),
        ({"ratio": ["y", "x"], "baseline": 0.8, "mde": 0.1}, {}, {}, "a baseline and a std_dev"),
        ({"mean": "y", "std_dev": 3.0, "relative_mde": 0.1}, {}, {}, "no baseline"),
        ({"mean": "y", "baseline": 0.2, "mde": 5.0}, {}, {}, "relative_mde = 0.05"),
        ({"quantile": "y", "q": 0.5, "std_dev": 1.0}, {}, {}, "is a quantile"),
        ({"mean": "y", "std_dev": 3.0}, {}, {}, "nothing to solve for"),
        (SPEND, {"planning": {"units_per_day": 2}}, {}, "within a year.*728 units"),
        (SPEND, {"split": {"a": 1, "b": 1}}, {}, 'control is "control", but the arms are'),
        (SPEND, {"assignment": {"traffic": 0}}, {}, "traffic is 0"),
        (SPEND, {}, {"days": 14}, "traffic is unknown"),
        (SPEND, {}, {"days": 14, "units": 100}, "Keep one"),
        (SPEND, {}, {"units": 1.5}, "units is 1.5"),
        (SPEND, {}, {"effect": 0}, "effect is 0"),
    ],
)
def test_bad_input_names_its_cause(metric, settings, options, words):
    with pytest.raises(armwise.ArmwiseError, match=words):
        experiment(metric, **settings).plan(**options)


def test_an_interaction_gets_a_size_but_does_not_decide():
    plan = factorial(arms=24, held_out=0, interactions=[["c", "d"]])
    both = plan.sizes[-1]
    assert (both.factor, both.arm, both.decides) == ("c & d", "b & b", False)
    # A difference of differences between four equal cells, among six effects.
    assert both.units == pytest.approx(4 * t_test_units(0.1, alpha=0.05 / 6), rel=0.003)
    assert plan.units == pytest.approx(both.units / 2, rel=0.003)
    assert both.detectable_effect == pytest.approx(2 * 2**0.5, rel=0.003)


def test_an_interaction_with_a_stated_effect_decides():
    plan = factorial(arms=24, held_out=0, interactions=[["d", "c"]], mde={"c & d": 1.0})
    assert (plan.sizes[-1].factor, plan.sizes[-1].decides) == ("c & d", True)


def test_the_recommendation_names_the_line_for_daily_looks():
    plan = experiment(planning={"units_per_day": 400}).plan()
    assert "planned_units = 5600 under [analysis]" in plan.recommendation
    assert (
        "planned_units" not in experiment(analysis={"planned_units": 3_000}).plan().recommendation
    )
