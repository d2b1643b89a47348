"""What holds back a rule that gains on its own metric, on synthetic data."""

import numpy as np
import pytest

import armwise

from support.responders import FACTORS, promotions

# The ideal rule spreads the offer where x1 > 0: it earns 6 E[max(x1, 0)] and costs 10 for half.
TRUE_PAYBACK_DAYS = 30 * 5 / (6 / np.sqrt(2 * np.pi))


@pytest.fixture(scope="module")
def world():
    return promotions(3_000, seed=0, effects=0, moves=6)


@pytest.fixture(scope="module")
def table(world):
    noise = np.random.default_rng(1).normal(size=len(world.table))
    return world.table.assign(untouched=noise, cost=10 * (world.table.spread == "spread") + noise)


def changed(world, **settings):
    return armwise.Experiment(**world.experiment.model_dump(exclude_defaults=True) | settings)


@pytest.mark.parametrize(("margin", "decision"), [(0.001, "no_clear_answer"), (1, "personalize")])
def test_a_guardrail_must_be_shown_within_its_margin(world, table, margin, decision):
    guardrail = armwise.mean("untouched", role="guardrail", margin=margin)
    found = changed(world, metrics={"y": armwise.mean("y"), "untouched": guardrail}).policy(table)
    assert (found.gains[0].finding, found.decision) == ("better", decision)


@pytest.mark.parametrize(
    ("role", "decision"), [("primary", "do_not_ship"), ("secondary", "personalize")]
)
def test_harm_to_another_primary_metric_stops_the_rule(world, table, role, decision):
    metrics = {
        "y": armwise.mean("y", role="primary"),
        "cost": armwise.mean("cost", role=role, better="lower"),
    }
    found = changed(world, metrics=metrics).policy(table, metric="y")
    assert (found.gains[0].finding, found.decision) == ("better", decision)


@pytest.mark.parametrize(
    ("limit", "decision"),
    [(10, "do_not_ship"), (TRUE_PAYBACK_DAYS, "no_clear_answer"), (365, "personalize")],
)
def test_the_rule_must_pay_back_within_the_limit(world, table, limit, decision):
    metrics = {
        "y": armwise.mean("y", role="primary"),
        "cost": armwise.mean("cost", role="secondary", better="lower"),
    }
    payback = {"cost": "cost", "margin": "y", "days": 30, "limit": float(limit)}
    assert changed(world, metrics=metrics, payback=payback).policy(table).decision == decision


def test_a_control_of_unplanned_size_is_left_out_of_the_sample_ratio(world):
    table = world.table.astype(dict.fromkeys(FACTORS, str))
    table.loc[table.user % 2 == 0, list(FACTORS)] = "control"
    checks = {check.name: check.status for check in world.experiment.policy(table).checks}
    assert checks["sample_ratio"] == "pass"
