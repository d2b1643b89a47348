import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import armwise

from support.promotions import EFFECTS, FACTORS, analyze, arms_table, promotion
from support.tables import check

BEST = {"timing": "spread", "discount": "mid", "message": "plain"}
PROFIT = armwise.mean("profit", covariates=["before"])


@pytest.fixture
def by_arm(tmp_path):
    return {"data": {"arm": "arm", "unit": "user"}, "table": arms_table(tmp_path)}


def estimates(result):
    return [effect.estimate for effect in result.effects]


def refusal(*arguments, **options):
    with pytest.raises(armwise.ArmwiseError) as caught:
        analyze(*arguments, **options)
    return str(caught.value)


def test_the_best_of_all_policies_is_found_and_shipped(by_arm):
    result = analyze(promotion(), {"profit": PROFIT}, **by_arm)
    assert estimates(result) == pytest.approx(EFFECTS, abs=0.12)
    assert (result.decision, result.winner.close_calls) == ("ship", ("trigger",))
    assert result.winner.levels.items() >= BEST.items()
    values = [policy.predictions[0].value for policy in result.policies]
    assert values == sorted(values, reverse=True)
    assert (len(values), sum(policy.arm is not None for policy in result.policies)) == (24, 9)
    assert "Ship timing = spread" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["winner"]["rank"] == 1


def test_lower_is_better_mirrors_the_result(by_arm):
    table = promotion(effects=EFFECTS / 5)
    higher = analyze(table, **by_arm).winner
    loss = {"profit": armwise.mean("profit", better="lower")}
    lower = analyze(table.assign(profit=-table.profit), loss, **by_arm).winner
    (up,), (down,) = higher.effects, lower.effects
    assert lower.levels == higher.levels
    assert (-down.estimate, -down.ci_high, down.p_value) == pytest.approx(
        (up.estimate, up.ci_low, up.p_value)
    )


def test_columns_of_levels_read_like_arms_whatever_their_case(by_arm):
    table = promotion()
    shouted = table.drop(columns="arm").assign(timing=" " + table.timing.str.upper())
    found = analyze(shouted, table=by_arm["table"])
    assert estimates(found) == pytest.approx(estimates(analyze(table, **by_arm)))
    assert [arm.arm for arm in found.arms if arm.held_out] == ["arm9"]


def test_levels_that_look_like_numbers_are_labels():
    table = promotion()
    numbers = table.assign(discount=table.discount.map({"low": 0.1, "mid": 0.25, "high": 1.0}))
    found = analyze(numbers, factors=FACTORS | {"discount": ["0.10", 0.25, 1]})
    assert estimates(found) == pytest.approx(estimates(analyze(table)))


def test_a_held_out_arm_tests_the_model_and_stays_out_of_it(by_arm):
    table = promotion()
    fitting = analyze(table, features=["before"], **by_arm)
    assert (check(fitting, "held_out").df, check(fitting, "held_out_groups").df) == (3, 30)
    shifted = table.assign(profit=table.profit + 2 * (table.arm == "arm9"))
    broken = analyze(shifted, features=["before"], **by_arm)
    assert estimates(broken) == pytest.approx(estimates(fitting))
    assert (fitting.decision, broken.decision) == ("ship", "do_not_trust")
    means = shifted.groupby("arm").profit.mean()
    for gap in broken.validation[0].gaps:
        assert gap.observed == pytest.approx(means[gap.arm] - means[gap.against])
        assert gap.observed - gap.predicted == pytest.approx(2, abs=0.3)


def test_groups_show_an_interaction_that_cancels_overall(by_arm, tmp_path):
    table = promotion(9_000)
    table["profit"] += np.sign(table.before) * (table.arm == "arm9")
    promotion(900, seed=5)[["user", "before", "profit"]].to_csv(tmp_path / "history.csv")
    for history in ({}, {"history": tmp_path / "history.csv"}):
        options = by_arm | {"data": by_arm["data"] | history}
        result = analyze(table, features=["before"], **options)
        assert check(result, "held_out").p_value > 0.001
        assert check(result, "held_out_groups").status == "fail"


def test_a_full_factorial_names_the_pair_that_interacts():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(levels, 6_000) for name, levels in FACTORS.items()})
    both = (table.timing == "spread") & (table.message == "urgent")
    table["profit"] = rng.normal(size=6_000) + both
    assert 'pair is ["timing", "message"].' in check(analyze(table), "held_out").message
    declared = analyze(table, interactions=[["timing", "message"]])
    assert check(declared, "held_out").status == "pass"
    assert estimates(declared)[-1] == pytest.approx(1, abs=0.15)


def test_heterogeneity_names_the_feature_and_only_warns(by_arm):
    table = promotion()
    table["profit"] += (table.trigger == "later") * (table.city == "NA")
    found = check(analyze(table, features=["before", "city"], **by_arm), "heterogeneity")
    assert (found.status, found.df) == ("warn", 15)
    assert 'trigger = later, with "city"' in found.message


@pytest.mark.parametrize("cell", ["Control", None])
def test_a_control_outside_the_factors_is_the_reference(cell):
    table = promotion()
    control = promotion(2_000, seed=1, effects=0 * EFFECTS).assign(**dict.fromkeys(FACTORS, cell))
    control["profit"] -= 3
    result = analyze(pd.concat([table, control]), data={} if cell else {"control": "none"})
    overall, *levels = result.effects
    assert overall.estimate == pytest.approx(table.profit.mean() - control.profit.mean())
    assert [effect.estimate for effect in levels] == pytest.approx(estimates(analyze(table)))
    assert result.winner.effects[0].estimate == pytest.approx(4.1, abs=0.3)
    assert check(result, "sample_ratio").status == "pass"


def test_a_policy_that_harms_a_guardrail_is_passed_over(by_arm):
    table = promotion()
    noise = np.random.default_rng(1).normal(size=len(table))
    table["tickets"] = noise + 0.4 * (table.timing == "spread")
    guardrail = armwise.mean("tickets", role="guardrail", better="lower")
    result = analyze(table, {"profit": PROFIT, "tickets": guardrail}, **by_arm)
    assert (result.decision, result.winner.levels["timing"]) == ("ship", "upfront")
    assert {p.harms for p in result.policies if p.levels["timing"] == "spread"} == {("tickets",)}


def with_tickets(table, tickets, margin):
    guardrail = armwise.mean("tickets", role="guardrail", better="lower", margin=margin)
    return analyze(table.assign(tickets=tickets), {"profit": PROFIT, "tickets": guardrail})


def test_a_leader_whose_margin_is_open_yields_to_a_policy_that_can_ship():
    table = promotion(9_000)
    tickets = np.random.default_rng(1).normal(size=len(table)) + 0.2 * (table.timing == "spread")
    result = with_tickets(table, tickets, margin=0.2)
    assert result.decision == "ship"
    assert result.winner.levels.items() >= (BEST | {"timing": "upfront"}).items()
    assert "policy 1 (timing = spread" in result.verdict
    assert "has yet to clear the margin of tickets" in result.verdict


def test_a_runner_up_does_not_clear_a_margin_by_being_one_of_many():
    """Every policy harms by just the margin, so none should ship."""
    table = promotion(1_800)
    table.loc[::2, list(FACTORS)] = "control"
    table["profit"] += 2 * (table.timing != "control")
    harm, rng = 0.05 * (table.timing != "control"), np.random.default_rng(2)
    results = [with_tickets(table, harm + rng.normal(size=1_800), 0.05) for _ in range(25)]
    # The leader and all the others together each err in 2.5% of runs.
    assert sum(result.decision == "ship" for result in results) <= binom.ppf(0.99, 25, 0.05)


def test_a_leader_whose_payback_is_open_yields_too():
    table = promotion(18_000)
    table["cost"] = 0.1 * (table.timing == "spread") + 1.0 * (table.discount == "mid")
    metrics = {"profit": PROFIT, "cost": armwise.mean("cost", role="secondary", better="lower")}
    payback = {"cost": "cost", "margin": "profit", "days": 28}
    leader = analyze(table, metrics, sections={"payback": payback}).winner.payback
    limit = (leader.days + leader.high) / 2
    result = analyze(table, metrics, sections={"payback": payback | {"limit": limit}})
    assert (result.decision, result.winner.levels["discount"]) == ("ship", "low")
    assert "has yet to clear the limit on payback" in result.verdict


@pytest.mark.parametrize(("limit", "decision"), [(200, "ship"), (5, "do_not_ship")])
def test_payback_is_added_cost_over_added_margin_per_day(limit, decision):
    table = promotion(18_000)
    table["cost"] = 1.0 * (table.timing == "spread") + 3 * (table.discount == "mid")
    table["cost"] += table.isin(["later", "high", "urgent"]).sum(axis=1)
    metrics = {"profit": PROFIT, "cost": armwise.mean("cost", role="secondary", better="lower")}
    payback = {"cost": "cost", "margin": "profit", "days": 28, "limit": limit}
    result = analyze(table, metrics, sections={"payback": payback})
    by_levels = {" ".join(policy.levels.values()): policy for policy in result.policies}
    cheap = by_levels["spread low now plain"]
    assert cheap.payback.days == pytest.approx(28 / result.effects[0].estimate)
    assert cheap.payback.low < 28 / 0.6 < cheap.payback.high
    assert by_levels["upfront low now urgent"].payback.days is None
    assert (cheap.viable, result.decision) == (limit == 200, decision)


def test_payback_keeps_its_skew_correction_with_many_covariates(monkeypatch):
    table, rng = promotion(), np.random.default_rng(1)
    table = table[(table.arm != "arm1") | (table.user < 900)]  # a small baseline
    noise = {f"x{i}": rng.normal(size=len(table)) for i in range(6)}
    table = table.assign(cost=1.0 * (table.timing == "spread"), **noise)
    table["profit"] = 3 * table.profit + rng.lognormal(0, 1.5, len(table))
    metrics = {"profit": armwise.mean("profit", covariates=["before", *noise])}
    metrics["cost"] = armwise.mean("cost", role="secondary")
    sections = {"payback": {"cost": "cost", "margin": "profit", "days": 28}}

    def bounds():
        payback = analyze(table, metrics, sections=sections).policies[0].payback
        return payback.low, payback.high

    found = bounds()
    monkeypatch.setattr("armwise.reduce.summaries.MOST_FOR_THIRD", 7)
    assert found == pytest.approx(bounds(), rel=0.002)


def test_a_ratio_is_not_moved_by_a_change_in_its_denominator():
    rng, table = np.random.default_rng(2), promotion(18_000)
    table["orders"] = rng.poisson(1 + 3 * (table.trigger == "later"))
    table["spend"] = table.orders * table.profit
    metrics = {"basket": armwise.ratio("spend", "orders", covariates=["before", "city"])}
    assert estimates(analyze(table, metrics)) == pytest.approx(EFFECTS, abs=0.08)


def test_a_large_common_value_costs_no_digits():
    table = promotion()
    near, far = (analyze(table.assign(profit=table.profit + shift)) for shift in (0, 1e9))
    assert estimates(far) == pytest.approx(estimates(near), abs=1e-6)
    assert far.effects[0].std_error == pytest.approx(near.effects[0].std_error, rel=1e-6)
    assert far.effects[0].control_value - 1e9 == pytest.approx(near.effects[0].control_value)


def test_forbidden_policies_are_not_ranked_nor_their_interaction_asked_for():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(levels, 3_000) for name, levels in FACTORS.items()})
    table = table.assign(profit=rng.normal(size=3_000))
    options = {
        "forbid": [{"timing": "spread", "discount": "high"}],
        "interactions": [["timing", "discount"]],
    }
    result = analyze(table.query("timing != 'spread' or discount != 'high'"), **options)
    assert (len(result.policies), result.effects[-1].level) == (20, "spread & mid")
    assert "factorial.forbid rules out" in refusal(table, **options)


def test_the_best_of_a_vast_number_of_policies_is_found():
    rng, factors = np.random.default_rng(0), {f"f{i}": ["off", "on"] for i in range(40)}
    on, truth = np.tile(rng.random((80, 40)) < 0.5, (10, 1)), np.resize([1, -1], 40)
    table = pd.DataFrame(np.where(on, "on", "off"), columns=list(factors))
    result = analyze(table.assign(profit=on @ truth + rng.normal(size=800)), factors=factors)
    assert result.policy_count == 2**40
    assert list(result.winner.levels.values()) == ["on", "off"] * 20


def test_metrics_without_an_estimate_say_so(by_arm):
    table = promotion().assign(flat=3.0)
    result = analyze(table, {"flat": armwise.mean("flat"), "profit": PROFIT}, **by_arm)
    assert (result.effects[0].finding, result.decision) == ("constant", "no_clear_answer")
    assert "flat has no estimate" in str(result)


def test_segments_and_paths_hold_the_effects_of_their_units():
    table = promotion()
    table["seen"] = pd.Timestamp("2026-03-01") + pd.to_timedelta(table.user // 1_200, "D")
    result = analyze(table, data={"time": "seen", "segments": ["city"]})
    assert estimates(result.segments[2]) == pytest.approx(
        estimates(analyze(table.query("city == 'NA'")))
    )
    first_day = [effect.path[0].estimate for effect in result.effects]
    assert first_day == pytest.approx(estimates(analyze(table.head(1_200))))


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda t: t.replace("mid", "medium"), {}, 'has the level "medium", but factors.discount'),
        (lambda t: t.query("discount != 'high'"), {}, 'factors.discount lists "high", but none'),
        (lambda t: t.assign(message=t.message.where(t.user > 3)), {}, '"message" is blank'),
        (
            lambda t: t.query("arm in ['arm1', 'arm2', 'arm3', 'arm7']"),
            {},
            "needs 6 different arms",
        ),
        (
            lambda t: t.assign(message=t.trigger.map({"now": "plain", "later": "urgent"})),
            {},
            "cannot separate the effect of message = urgent from trigger = later.",
        ),
        (
            lambda t: t.query("arm != 'arm9'"),
            {"interactions": [["trigger", "message"]]},
            "trigger = later & message = urgent from",
        ),
        (lambda t: t, {"metrics": {"m": armwise.quantile("profit", 0.5)}}, "do not add up"),
        (lambda t: t.drop(columns="timing"), {"data": {"arm": "arm"}}, "no factorial.table"),
    ],
)
def test_bad_input_names_its_cause(change, options, words):
    assert words in refusal(change(promotion(360)), **options)


def test_an_arm_that_the_table_lacks_is_refused(by_arm):
    assert 'the arm "arm10", but' in refusal(promotion().replace("arm2", "arm10"), **by_arm)


def test_a_harm_that_every_policy_shares_is_not_hidden_by_choosing_among_them():
    shipped = []
    for seed in range(5):
        control = promotion(1_500, seed + 10, 0 * EFFECTS).assign(
            **dict.fromkeys(FACTORS, "control")
        )
        table = pd.concat([promotion(3_500, seed), control.assign(profit=control.profit - 1)])
        noise = np.random.default_rng(seed).normal(size=len(table))
        table["tickets"] = noise + 0.13 * (table.timing != "control")
        guardrail = armwise.mean("tickets", role="guardrail", better="lower")
        result = analyze(table, {"profit": PROFIT, "tickets": guardrail})
        assert result.effects[6].finding == "worse"
        shipped.append(result.decision == "ship")
    assert not any(shipped)


def test_a_harmless_policy_is_found_far_down_a_long_ranking():
    rng, factors = np.random.default_rng(0), {f"f{i}": ["off", "on"] for i in range(14)}
    on = np.tile(rng.random((40, 14)) < 0.5, (50, 1))
    table = pd.DataFrame(np.where(on, "on", "off"), columns=list(factors))
    table["profit"] = 9 * on[:, 0] + on[:, 1] + rng.normal(size=2_000)
    table["tickets"] = on[:, 0] + rng.normal(size=2_000)
    guardrail = armwise.mean("tickets", role="guardrail", better="lower", margin=0.5)
    result = analyze(table, {"p": armwise.mean("profit"), "t": guardrail}, factors=factors)
    assert (result.winner.levels["f0"], result.winner.levels["f1"]) == ("off", "on")


def test_payback_refuses_a_cost_that_is_repeated_on_a_units_rows():
    table = pd.concat([promotion(360).assign(cost=1.0)] * 2)
    metrics = {"profit": PROFIT, "cost": armwise.mean("cost")}
    payback = {"payback": {"cost": "cost", "margin": "profit", "days": 28}}
    assert "Make it a sum" in refusal(table, metrics, {"unit": "user"}, sections=payback)
