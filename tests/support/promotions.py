"""Synthetic 2 x 3 x 2 x 2 promotion experiments: eight arms, and a ninth that is held out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import armwise
from armwise.designs.factorial.fractions.model import FactorialModel
from armwise.designs.factorial.stats.policy_space import PolicySpace

FACTORS = {
    "timing": ["upfront", "spread"],
    "discount": ["low", "mid", "high"],
    "trigger": ["now", "later"],
    "message": ["plain", "urgent"],
}
RUNS = np.array(
    [
        list(map(int, run))
        for run in ["0000", "1011", "0101", "1110", "0110", "1101", "0211", "1200", "0200"]
    ]
)
HELD_OUT = np.arange(9) == 8
MODEL = FactorialModel((2, 3, 2, 2))
SPACE, TERMS = PolicySpace(MODEL), MODEL.matrix(RUNS)
EFFECTS = np.array([0.6, 0.5, -0.3, 0.0, -0.4])


def promotion(units=3_600, seed=0, effects=EFFECTS, noise=1.0):
    """A row per user, with the arm's name and a column per factor."""
    rng = np.random.default_rng(seed)
    arm, before = np.resize(np.arange(9), units), rng.normal(size=units)
    table = pd.DataFrame({"user": np.arange(units), "arm": [f"arm{i + 1}" for i in arm]})
    for position, (name, levels) in enumerate(FACTORS.items()):
        table[name] = np.array(levels)[RUNS[arm, position]]
    profit = 10 + TERMS[arm, 1:] @ effects + before + rng.normal(0, noise, units)
    return table.assign(before=before, city=rng.choice(["A", "B", "NA"], units), profit=profit)


def arms_table(folder):
    arms = promotion(9)[["arm", *FACTORS]].assign(share=1, held_out=HELD_OUT)
    arms.to_csv(folder / "arms.csv", index=False)
    return folder / "arms.csv"


def analyze(rows, metrics=None, data=None, factors=FACTORS, sections=None, **factorial):
    experiment = armwise.Experiment(
        design="factorial",
        data=data or {},
        factors=factors,
        factorial=factorial,
        metrics=metrics or {"profit": armwise.mean("profit")},
        **(sections or {}),
    )
    return experiment.analyze(rows)


@dataclass(frozen=True)
class Setting:
    """`draw(rng, mean, x)` gives numerators and denominators whose ratio has that mean."""

    title: str
    units: int
    base: float
    step: float  # the size of the effects, where there are any
    draw: object
    shares: tuple = (1,) * 9

    def sample(self, rng, effects):
        arm = rng.choice(9, self.units, p=np.array(self.shares) / sum(self.shares))
        x = rng.normal(size=(self.units, 3))
        top, bottom = self.draw(rng, self.base + TERMS[arm, 1:] @ effects, x[:, 0])
        return arm, top.astype(float), bottom * np.ones(self.units), x


def _normal(rng, mean, x):
    return mean + x + rng.normal(0, 2, len(x)), 1


def _rare(rng, mean, x):
    return rng.random(len(x)) < mean * (1 + 0.5 * np.tanh(x)), 1


def _spend(rng, mean, x):
    bought = rng.random(len(x)) < 0.1
    return bought * mean * 10 * rng.lognormal(-0.625 + 0.5 * x, 1), 1


def _baskets(rng, mean, x):
    rows = 1 + rng.negative_binomial(1, 0.2, len(x))
    return rows * (mean + x + rng.normal(size=len(x))) + rng.normal(0, 3 * rows**0.5), rows


SETTINGS = [
    Setting("Normal, 4,500 users", 4_500, 10, 0.3, _normal),
    Setting("Normal, 180 users", 180, 10, 1, _normal),
    Setting("Conversion of 2%, 9,000 users", 9_000, 0.02, 0.01, _rare),
    Setting("Spend, 90% zeros, 9,000 users", 9_000, 5, 2, _spend),
    Setting(
        "Spend, 90% zeros, 9,000 users in arms up to 8:1",
        9_000,
        5,
        2,
        _spend,
        (8, 8, 4, 4, 4, 4, 1, 1, 1),
    ),
    Setting("Mean over unequal, correlated rows, 900 users", 900, 10, 1, _baskets),
]
