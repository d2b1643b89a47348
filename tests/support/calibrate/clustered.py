"""Synthetic views that each draw their own levels, from people who differ in level and effect."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from armwise.stats.contrasts import contrasts
from armwise.stats.sandwich import NormalEquations, SandwichFit, Scores

from support.calibrate.scoring import ALPHA, Outcome, Study, misses

CLUSTERED = "Cluster-robust errors"


@dataclass(frozen=True)
class Views:
    title: str
    people: int
    views: float  # the median of a person's
    spread: float = 0.0  # of the logarithm of their views
    varying: float = 0.5  # the standard deviation of a person's effect
    factors: int = 1
    share: float = 0.5
    rate: float | None = None  # of clicks, in place of a normal outcome

    @property
    def level(self):
        return self.rate or 5.0

    def draw(self, rng, effect):
        """Each view's person, levels and outcome. Only the first factor has an effect."""
        sizes = np.ceil(self.views * rng.lognormal(0, self.spread, self.people)).astype(int)
        person = np.repeat(np.arange(self.people), sizes)
        levels = rng.random((len(person), self.factors)) < self.share
        own, response = rng.uniform(-1, 1, (2, self.people))[:, person] * 3**0.5
        if self.rate:
            mean = self.rate * (1 + 0.3 * own + levels[:, 0] * self.varying * response)
            return person, levels, 1.0 * (rng.random(len(person)) < mean + effect * levels[:, 0])
        gain = levels[:, 0] * (effect + self.varying * response)
        return person, levels, self.level + own + gain + rng.normal(size=len(person))


def fit_of(person, levels, outcome):
    """From the sums that the engine would take."""
    terms, units = np.column_stack([np.ones(len(outcome)), levels]), len(outcome)
    products = terms.T @ terms
    equations = NormalEquations(products, products, terms.T @ outcome, (), (), units)
    residuals, sizes = outcome - terms @ equations.solution, np.bincount(person) * 1.0
    totals = np.array([*(np.bincount(person, own * residuals) for own in terms.T), 0 * sizes])
    powers = np.array([np.sum(sizes**power) for power in range(1, 5)])
    scores = Scores(totals / (1 - sizes / units) @ totals.T, residuals @ residuals, powers)
    return SandwichFit.of(equations, scores, 0.0)


def _run(setting, rng, has_effect):
    effect = 0.2 * setting.level * has_effect
    model = fit_of(*setting.draw(rng, effect))
    baseline, change = np.eye(setting.factors + 1)[:2]
    (found,) = contrasts(model, change[None], baseline)
    if found is None:
        return {CLUSTERED: Outcome()}
    if has_effect:
        missed = misses(found.interval(ALPHA), effect), misses(found.lift_interval(ALPHA), 0.2)
        return {CLUSTERED: Outcome(*missed)}
    as_if_independent = abs(found.estimate) > 1.96 * found.pooled_error
    return {CLUSTERED: Outcome(found.p_value < ALPHA, None, as_if_independent)}


SETTINGS = [
    Views("300 people, 20 views each; effects vary", 300, 20),
    Views("10 people, 50 views each; effects vary", 10, 50),
    Views("40 people, unequal views; effects vary", 40, 15, spread=1),
    Views("300 people, very unequal views; effects vary", 300, 4, spread=1.5),
    Views("300 people, very unequal views; one effect", 300, 4, spread=1.5, varying=0),
    Views("60 people, 30 views each, 9 factors", 60, 30, factors=9),
    Views("Clicks at 5%, 500 people, 10/90", 500, 6, 1, varying=0.25, share=0.1, rate=0.05),
    Views("15 factors, 500 units, no clusters", 500, 1, factors=15),
]
STUDIES = [Study.of_runs(setting.title, partial(_run, setting)) for setting in SETTINGS]
