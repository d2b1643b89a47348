"""The effect on everyone beside a trigger, and the effect on takers, from arrays."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

import armwise
from armwise.designs.units.scaled_effects import _baseline, _control_part, _figures, _solved
from armwise.stats.adjusted import adjusted
from armwise.stats.scaled_effects import JointEffects, diluted, on_takers
from armwise.workflows.effects import Estimate

from support.arrays import Sample, cells_of
from support.calibrate.scoring import ALPHA, Outcome, Study, misses

OVERALL, TAKERS = "The effect on everyone", "The effect on takers"
_METRIC = armwise.mean("y")


def effect_of(arm, top, bottom=None, covariates=()):
    found = adjusted(cells_of(Sample(arm, top, bottom, list(covariates))), 1, 0).difference
    estimate = Estimate(arm="new", inference=found, units=np.bincount(arm)[::-1].tolist())
    return estimate.effect("y", _METRIC, "adjusted", ALPHA)


def joint_of(arm, terms, covariates=()):
    scales = np.abs(terms[0]).mean() / np.abs(terms).mean(axis=1)
    sums = {
        pair: terms[0] + sum(scales[at] * terms[at] for at in pair if at)
        for pair in combinations_with_replacement(range(len(terms)), 2)
    }
    return _solved({k: effect_of(arm, own, None, covariates) for k, own in sums.items()}, scales)


def overall_of(arm, met, top, bottom=None):
    """What `analyze` gives where each unit is a row, and `met` its trigger."""
    effect = effect_of(arm[met], top[met], None if bottom is None else bottom[met])
    joint, rows = JointEffects(np.array([effect.estimate]), np.array([[effect.std_error**2]])), None
    if bottom is not None:
        joint, rows = joint_of(arm[met], [top[met], bottom[met]]), _baseline(effect_of(arm, bottom))
    counts, baseline = (met.sum(), len(met)), _baseline(effect_of(arm, top, bottom))
    found = diluted(joint, counts, _control_part(effect), effect.control_value, baseline, rows)
    return _figures(found, effect)


def takers_of(arm, took, top, bottom=None, covariates=()):
    terms = [top, took * top, *([1.0 * took] if bottom is None else [took * bottom, bottom])]
    found = on_takers(joint_of(arm, terms, covariates))
    return found and _figures(found, effect_of(arm, top, bottom, covariates))


def _judged(found, control, treated):
    if found is None:
        return Outcome()
    lift = misses((found.lift_low, found.lift_high), treated / control - 1)
    return Outcome(misses((found.ci_low, found.ci_high), treated - control), lift)


@dataclass(frozen=True)
class Triggered:
    """Triggered units have twice the others' orders, of 30 against 20 each."""

    units: int
    orders: float  # of a unit that does not trigger
    more_orders: float  # the effect, as a multiple
    larger_orders: float
    per_order: bool = False
    share: float = 0.15

    def __call__(self, rng, has_effect):
        arm, met = rng.integers(2, size=self.units), rng.random(self.units) < self.share
        more, larger = (self.more_orders, self.larger_orders) if has_effect else (1, 1)
        count = rng.poisson(self.orders * np.where(met, 2 * more**arm, 1)).astype(float)
        spend = rng.gamma(2 * count, np.where(met, 15 * larger**arm, 10))
        found = overall_of(arm, met, spend, count if self.per_order else None)
        return {OVERALL: _judged(found, self.value(1, 1), self.value(more, larger))}

    def value(self, more, larger):
        orders = np.array([1 - self.share, 2 * more * self.share]) * self.orders
        return orders @ [20, 30 * larger] / (orders.sum() if self.per_order else 1)


@dataclass(frozen=True)
class Offered:
    """Those who take it anyway have three times the orders of the rest, and compliers twice."""

    units: int
    compliers: float
    always: float
    orders: float
    per_order: bool = False
    has_covariate: bool = False

    def __call__(self, rng, has_effect):
        arm, kind = rng.integers(2, size=self.units), rng.random(self.units)
        is_always, complies = kind < self.always, kind > 1 - self.compliers
        took, wealth = is_always | (complies & (arm == 1)), rng.gamma(4, 1 / 4, self.units)
        more, larger = (1.5, 1.2) if has_effect else (1, 1)
        count = rng.poisson(self.orders * (1 + complies + 2 * is_always) * more**took).astype(float)
        spend = rng.gamma(2 * count, 10 * wealth * larger**took)
        bottom = count if self.per_order else None
        found = takers_of(arm, took, spend, bottom, [wealth] * self.has_covariate)
        control = 20 if self.per_order else 40 * self.orders
        return {TAKERS: _judged(found, control, control * larger * (1 if self.per_order else more))}


SETTINGS = {
    "Spend per user, +80% in the 15% that trigger; 4,000 users": Triggered(4_000, 2, 1.5, 1.2),
    "Rare spend, -50% in the 15% that trigger; 6,000 users": Triggered(6_000, 0.1, 0.5, 1),
    "Spend per order, with 30% fewer orders; 4,000 users": Triggered(4_000, 2, 0.7, 1.2, True),
    "40% take it, and 10% anyway; a covariate; 1,000 users": Offered(
        1_000, 0.4, 0.1, 3, False, True
    ),
    "A weak offer: 4% take it, and 10% anyway; 1,000 users": Offered(1_000, 0.04, 0.1, 3),
    "Rare spend, 20% take it; 2,000 users": Offered(2_000, 0.2, 0, 0.05),
    "Spend per order, with 50% more orders; 1,000 users": Offered(1_000, 0.4, 0.1, 3, True),
}
STUDIES = [Study.of_runs(title, run) for title, run in SETTINGS.items()]
