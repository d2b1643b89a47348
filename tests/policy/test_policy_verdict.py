"""What holds back a rule that gains on its own metric, on synthetic data."""

from dataclasses import astuple

import numpy as np
import pytest

import armwise

from support.responders import FACTORS, promotions
from support.settings import settings_of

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
    return armwise.Experiment(**settings_of(world.experiment) | settings)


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


def with_payback(world, limit=365.0):
    metrics = {"y": armwise.mean("y"), "cost": armwise.mean("cost", role="secondary")}
    payback = {"cost": "cost", "margin": "y", "days": 30, "limit": limit}
    return changed(world, metrics=metrics, payback=payback)


def test_a_cost_in_step_with_the_margin_gives_a_tight_payback(world, table):
    noise = np.random.default_rng(2).normal(size=len(table))
    found = with_payback(world).policy(table.assign(cost=2 * table.y + 0.01 * noise))
    days, low, high = astuple(found.payback)
    assert low <= 60 <= high
    assert days == pytest.approx(60, abs=3)
    margin = next(g for g in found.gains if (g.metric, g.against) == ("y", "baseline"))
    # Without the covariance, the interval would be wider than the margin's own.
    assert (high - low) / days < (margin.ci_high - margin.ci_low) / margin.estimate


def test_a_fixed_cost_is_paid_back(world, table):
    found = with_payback(world).policy(table.assign(cost=10.0 * (table.spread == "spread")))
    _, low, high = astuple(found.payback)
    assert low < TRUE_PAYBACK_DAYS < high


def payback_is_covered(seed):
    world = promotions(1_500, seed, effects=0, moves=6)
    spread, noise = world.table.spread == "spread", np.random.default_rng([seed, 1]).normal
    table = world.table.assign(cost=10 * spread + 0.5 * world.table.y + noise(size=len(spread)))
    found = with_payback(world).policy(table, models="linear", always=True)
    share = (found.recommend().to_pandas().set_index("user").sort_index().spread == "spread").values
    margin = 6 * np.mean(world.table.x1 * share)
    truth = 30 * (10 * share.mean() + 0.5 * margin) / margin
    return found.payback.low <= truth <= (found.payback.high or np.inf)


def test_the_payback_interval_covers():
    # At 95%, more than five misses in 40 happen about once in 70.
    assert sum(map(payback_is_covered, range(40))) >= 35


def test_an_early_look_widens_the_gain(world):
    ordinary = world.experiment.policy(world.table).gains[0]
    early = changed(world, analysis={"planned_units": 30_000}).policy(world.table)
    gain = early.gains[0]
    assert gain.estimate == ordinary.estimate
    assert gain.ci_low < ordinary.ci_low - ordinary.std_error / 2
    assert gain.p_value > ordinary.p_value
    assert any("repeated looks" in note for note in early.notes)


def test_a_control_of_unplanned_size_is_left_out_of_the_sample_ratio(world):
    table = world.table.astype(dict.fromkeys(FACTORS, str))
    table.loc[table.user % 2 == 0, list(FACTORS)] = "control"
    checks = {check.name: check.status for check in world.experiment.policy(table).checks}
    assert checks["sample_ratio"] == "pass"
