"""Synthetic experiments in which every user's mean under every arm is known."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import armwise
from armwise.designs.factorial.arms import PolicyArm, model_of
from armwise.policy.learn import PolicyOptions, fit_policy
from armwise.policy.logged_data import LoggedData, UnitFeatures
from armwise.reduce.unit_arrays import Values
from armwise.workflows.interim import InterimAnalysis

FACTORS = {
    "spread": ["upfront", "spread"],
    "discount": ["low", "mid", "high"],
    "trigger": ["now", "later"],
    "message": ["plain", "urgent"],
}
RUNS = np.array(
    [
        list(map(int, run))
        for run in ("0000", "1011", "0101", "1110", "0110", "1101", "0211", "1200", "1210")
    ]
)


@dataclass(frozen=True)
class World:
    experiment: armwise.Experiment
    table: pd.DataFrame
    means: np.ndarray  # (users, arms), which are named arm1, arm2 and so on
    arm: np.ndarray

    def learned(self, sample=None):
        """The result and every user's arm by the rule, without the time that reading a table takes.

        With `sample`, the rule is learned and valued on only that many users.
        """
        spec, size = self.experiment._stated.spec, sample or len(self.arm)
        runs = sorted(map(tuple, RUNS.tolist())) if spec.factors else [(i,) for i in range(9)]
        shares = list(spec.split.values()) if spec.split else [1] * len(runs)
        arms = tuple(PolicyArm(f"arm{i + 1}", runs[i], own) for i, own in enumerate(shares))
        outcomes = {"y": Values(self.table.y.to_numpy()[:size], np.ones(size), np.full(size, True))}
        known = {name: self.table[name].to_numpy() for name in spec.features}
        features, arm = {name: own[:size] for name, own in known.items()}, self.arm[:size]
        phase, users = np.zeros(size, int), np.arange(size)
        look = InterimAnalysis.at(spec, size)
        logged = LoggedData(arms, arm, (None,), phase, users, outcomes, features, {}, (), (), look)
        logged = replace(logged, factors=model_of(spec) if spec.factors else None)
        result, recommender = fit_policy(spec, logged, PolicyOptions("y", always=True))
        everyone = UnitFeatures(len(self.arm), np.arange(len(self.arm)), known)
        return result, recommender.table(everyone)["recommended_arm"]

    def worth(self, arms):
        """The true value of giving the users, in order, these arms; or all of them this one."""
        number = pd.Series(arms).str.removeprefix("arm").astype(int).to_numpy() - 1
        return self.means[np.arange(len(self.means)), number].mean()

    def captured(self, arms):
        single, ideal = self.means.mean(axis=0).max(), self.means.max(axis=1).mean()
        return (self.worth(arms) - single) / (ideal - single)


def promotions(units, seed, effects=1.0, moves=0.0, interaction=0.0, features=2):
    """2x3x2x2 in nine arms, noise of sd 4. The effect of spread `moves` per sd of x1."""
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=(units, features)), rng.integers(len(RUNS), size=units)
    spread, discount, trigger, message = RUNS.T
    average = 0.5 * spread + np.array([0, 0.4, 0.1])[discount] + 0.3 * trigger - 0.2 * message
    average = effects * average + interaction * spread * message * trigger
    means = 10 + x[:, [0]] + 0.5 * x[:, [1]] + average + moves * x[:, [0]] * spread
    table = _table(x, means[np.arange(units), arm] + 4 * rng.normal(size=units))
    for (name, levels), level in zip(FACTORS.items(), RUNS.T, strict=True):
        table[name] = pd.Categorical.from_codes(level[arm], levels)
    experiment = _experiment(features, seed, design="factorial", factors=FACTORS)
    # Without an arms table, arms are numbered in the order of their levels.
    order = np.lexsort(RUNS.T[::-1])
    return World(experiment, table, means[:, order], np.argsort(order)[arm])


def offers(units, seed, effects=0.0, moves=0.0, shares=(1, 1, 1), noise="normal", features=2):
    """An A/B test. The last arm adds `effects`, and `moves` per sd of x1, in sds of the noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(units, features))
    arm = rng.choice(len(shares), units, p=np.divide(shares, sum(shares)))
    is_last = np.arange(len(shares)) == len(shares) - 1
    means = 0.3 * x[:, [1]] + (effects + moves * x[:, [0]]) * is_last
    if noise == "normal":
        y = means[np.arange(units), arm] + rng.normal(size=units)
    else:
        # 5% buy; an effect is then in log odds.
        means = 1 / (1 + 19 * np.exp(-means))
        y = (rng.random(units) < means[np.arange(units), arm]).astype(float)
        y *= rng.lognormal(-0.5, 1, units) if noise == "spend" else 1
    names = [f"arm{number + 1}" for number in range(len(shares))]
    table = _table(x, y).assign(arm=np.array(names)[arm])
    data, split = {"arm": "arm", "control": "arm1"}, dict(zip(names, shares, strict=True))
    return World(_experiment(features, seed, data, design="ab", split=split), table, means, arm)


def headline(result, rule, metric="y"):
    (only,) = (v for v in result.values if v.headline and (v.rule, v.metric) == (rule, metric))
    return only


def rates(make, runs, sample=None):
    """How often a gain is claimed, and each headline's interval covers its rule's true value."""
    rows = []
    for seed in range(runs):
        world = make(seed)
        result, arms = world.learned(sample)
        truth = {
            "best_single": world.worth(result.best_single),
            "personalized": world.worth(arms),
        }
        row = {"claims": result.gains[0].finding == "better" and bool(result.segments)}
        for rule, value in truth.items():
            own = headline(result, rule)
            row[rule] = own.ci_low <= value <= own.ci_high
            row[f"{rule}_bias"] = (own.value - value) / own.std_error
        gain, true_gain = result.gains[0], truth["personalized"] - truth["best_single"]
        row["gain"] = np.nan if gain.ci_low is None else gain.ci_low <= true_gain <= gain.ci_high
        if np.ptp(world.means.argmax(axis=1)):
            row |= {"captured": world.captured(arms), "captures_85": world.captured(arms) >= 0.85}
        rows.append(row)
    return pd.DataFrame(rows).astype(float).mean()


def _table(x, y):
    names = [f"x{number + 1}" for number in range(x.shape[1])]
    return pd.DataFrame(x, columns=names).assign(user=np.arange(len(y)), y=y)


def _experiment(features, seed, data=None, **settings):
    return armwise.Experiment(
        seed=seed,
        data={"unit": "user", **(data or {})},
        metrics={"y": armwise.mean("y")},
        personalization={"features": [f"x{number + 1}" for number in range(features)]},
        **settings,
    )
