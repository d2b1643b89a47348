"""Synthetic populations to plan on, and the power of fresh experiments of the planned size.

The estimators take arrays here; workflows/test_simulate.py shows that they give what analyze gives.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

import armwise
from armwise.designs import design_named
from armwise.designs.units.samples import MetricSample
from armwise.designs.units.simulation import PotentialOutcomes, Run
from armwise.stats.samples import Sample
from armwise.stats.sequential import holm
from armwise.workflows.interim import InterimAnalysis

PROMO = {"spread": ["a", "b"], "discount": ["low", "mid", "high"], "c": ["a", "b"], "d": ["a", "b"]}


def normal(rng, on):
    before = rng.normal(size=len(on))
    return {"user": np.arange(len(on)), "x": before, "y": before + rng.normal(10 + 0.15 * on)}


def converts(rate, lift):
    return lambda rng, on: {
        "user": np.arange(len(on)),
        "y": 1.0 * (rng.random(len(on)) < rate + lift * on),
    }


def spend(rng, on):
    bought = rng.random(len(on)) < 0.3
    return {
        "user": np.arange(len(on)),
        "y": bought * rng.lognormal(3, 0.7, len(on)) * (1 + 0.25 * on),
    }


def buyers(share, lift):
    return lambda rng, on: {
        "user": np.arange(len(on)),
        "y": (rng.random(len(on)) < share * (1 + lift * on)) * rng.lognormal(3, 0.7, len(on)),
    }


def orders(rng, on):
    user = np.repeat(np.arange(len(on)), 1 + rng.poisson(rng.gamma(1, 2, len(on))))
    items = 1.0 + rng.poisson(2, len(user))
    price = rng.normal(20 + 0.7 * on, 3)[user] + rng.gamma(2, 4, len(user))
    return {"user": user, "y": price, "items": items, "total": price * items}


def visits(rng, on):
    user = np.repeat(
        np.arange(len(on)), 1 + rng.poisson(rng.gamma(2, 1, len(on)) * (1 + 0.12 * on))
    )
    return {"user": user, "y": np.ones(len(user))}


@dataclass(frozen=True)
class Setting:
    name: str
    draw: Callable
    metric: dict
    more: dict = field(default_factory=dict)

    @property
    def experiment(self):
        settings = {"design": "ab", "data": {"unit": "user"}, "metrics": {"m": self.metric}}
        return armwise.Experiment(**settings | self.more)


def _split(*weights):
    return {"split": dict(zip(["control", "b", "c", "d"], weights, strict=False))}


_FACTORIAL = {"design": "factorial", "factors": PROMO, "factorial": {"arms": 8}}
_ADJUSTED = {"mean": "y", "covariates": ["x"], "mde": 0.15}
_DOUBLED = {"sum": "y", "mde": 0.02 * np.exp(3 + 0.7**2 / 2)}
SETTINGS = [
    Setting("Normal, a covariate", normal, _ADJUSTED),
    Setting("Normal, four arms", normal, _ADJUSTED, _split(4, 2, 2, 1)),
    Setting("Normal, sequential", normal, _ADJUSTED, {"analysis": {"sequential": True}}),
    Setting("Rate 5% to 7%", converts(0.05, 0.02), {"mean": "y", "mde": 0.02}),
    Setting("Rate 5% to 8%, 90/10", converts(0.05, 0.03), {"mean": "y", "mde": 0.03}, _split(9, 1)),
    Setting(
        "Rate 8% to 4%, 90/10",
        converts(0.08, -0.04),
        {"mean": "y", "mde": 0.04, "better": "lower"},
        _split(9, 1),
    ),
    Setting("Spend, buyers 2% to 4%", buyers(0.02, 1), _DOUBLED),
    Setting("Spend, buyers 2% to 4%, 90/10", buyers(0.02, 1), _DOUBLED, _split(9, 1)),
    Setting("Spend, buyers 30% to 37.5%", buyers(0.3, 0.25), {"sum": "y", "relative_mde": 0.25}),
    Setting("Spend, 30% buy, each 25% more", spend, {"sum": "y", "relative_mde": 0.25}),
    Setting("Count", visits, {"count": True, "mde": 0.24}),
    Setting("Mean over rows", orders, {"mean": "y", "mde": 0.7}),
    Setting("Ratio", orders, {"ratio": ["total", "items"], "mde": 0.7}),
    Setting("Median over rows", orders, {"quantile": "y", "q": 0.5, "mde": 0.7}),
    Setting("Factorial, normal", normal, _ADJUSTED, _FACTORIAL),
    Setting("Factorial, rate", converts(0.2, 0.07), {"mean": "y", "mde": 0.07}, _FACTORIAL),
    Setting("Factorial, mean over rows", orders, {"mean": "y", "mde": 0.7}, _FACTORIAL),
]


def observed_of(rows, metric, units):
    def total(values):
        return np.bincount(rows["user"], values, units).astype(float)

    top, bottom = (
        total(rows["y"]),
        total(None) if metric.is_row_mean or metric.needs_rows else np.ones(units),
    )
    if metric.is_ratio:
        top, bottom = (total(rows[name]) for name in metric.columns)
    numeric = {name: rows[name][:, None] for name in metric.covariates}
    sample, order = Sample(top, bottom, np.full(units, True), numeric), np.argsort(rows["y"])
    return MetricSample(sample, rows["y"][order], rows["user"][order])


def planned_and_reached(setting, runs, history=100_000, seed=0):
    """The planned units, and the share of fresh experiments in which the effect is clear."""
    rng, experiment = np.random.default_rng(seed), setting.experiment
    plan = experiment.plan(pd.DataFrame(setting.draw(rng, np.zeros(history))))
    (size,), metric = [size for size in plan.sizes if size.decides], experiment.metrics["m"]
    inputs = experiment._inputs(None)
    simulator = design_named(inputs.spec.design)(inputs).simulator()
    layout, look = simulator.layout, InterimAnalysis.at(inputs.spec, plan.units)
    (lead,) = [one for one in layout.comparisons if one.factor == size.factor]
    # Only one arm, or one level, has the effect: the case that the plan must cover.
    treated = lead.treated if size.factor else np.arange(len(layout.shares)) == lead.position
    estimators = [
        partial(simulator.fit, "adjusted", metric, at + 1) for at in range(layout.effects)
    ]
    clear = 0
    for number in range(runs):
        arm = rng.choice(len(layout.shares), plan.units, p=list(layout.shares.values()))
        outcomes = PotentialOutcomes(
            observed_of(setting.draw(rng, 1.0 * treated[arm]), metric, plan.units)
        )
        run = Run(outcomes, np.arange(plan.units), arm, (seed, number))
        found = estimators[lead.position - 1](run)
        p_value = look.p_value(found.p_value)
        if p_value < 0.05 <= p_value * layout.effects:
            p_value = holm([look.p_value(one(run).p_value) for one in estimators])[
                lead.position - 1
            ]
        clear += p_value < 0.05 and found.estimate * size.effect > 0
    return plan.units, clear / runs


def returning_users(days, seed=0, users=60_000, shape=0.3, newcomers=0, lifetime=None):
    """A row per visit. With a `lifetime` in days, users leave and others take their place."""
    rng = np.random.default_rng(seed)
    habit, taste = rng.gamma(shape, 0.03 / shape, users), rng.gamma(3, 1 / 3, users)
    name, parts = np.arange(users), []
    for day in range(days):
        busy = 0.7 if day % 7 > 4 else 1.12
        seen = np.repeat(np.arange(users), rng.poisson(habit * busy))
        once = rng.poisson(newcomers * busy)
        user = np.append(name[seen], -(day * 100_000 + 1 + np.arange(once)))
        worth = np.append(taste[seen], rng.gamma(3, 1 / 3, once))
        time = pd.Timestamp("2026-02-02") + pd.to_timedelta(day + rng.random(len(user)), "D")
        parts.append(
            pd.DataFrame(
                {
                    "user": user,
                    "time": time.floor("s"),
                    "day": day,
                    "y": worth * rng.gamma(2, 10, len(user)),
                }
            )
        )
        if lifetime:
            left = np.flatnonzero(rng.random(users) < 1 / lifetime)
            name[left] += users
    return pd.concat(parts, ignore_index=True)
