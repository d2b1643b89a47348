"""What is tested beside an event metric's effect: funnel steps, novelty, and a relative margin."""

from itertools import pairwise

import numpy as np

from armwise.stats.adjusted import adjusted
from armwise.stats.sequential import holm

from support.arrays import Sample, cells_of
from support.calibrate.scoring import ALPHA, Outcome, Study, judged, misses

EVENTS = "Funnels, novelty and relative margins"


def _arms(units, share):
    return (np.arange(units) < share * units).astype(int)


def _compared(*sample):
    return adjusted(cells_of(Sample(*sample)), 1, 0).difference


def _funnel(rng, has_effect):
    arm, rates = _arms(4_000, 0.2), np.tile([[0.6], [0.3], [0.5], [0.4]], 4_000)
    rates[2] += 0.1 * has_effect * arm
    reached = np.cumprod(rng.random(rates.shape) < rates, axis=0)
    if has_effect:
        return {EVENTS: judged(lambda: _compared(arm, reached[2], reached[1]), 0.1, 0.2)}
    steps = [_compared(arm, reached[0]), *(_compared(arm, b, a) for a, b in pairwise(reached))]
    return {EVENTS: Outcome(min(holm([step.p_value for step in steps])) < ALPHA)}


def _novelty(rng, has_effect):
    """Activity halves in both arms. The lift is 30% throughout, or ends halfway."""
    arm = _arms(4_000, 0.2)
    rate = rng.lognormal(-1, 1, len(arm))
    early = rng.poisson(rate * (1 + 0.3 * arm))
    late = rng.poisson(rate / 2 * (1 + 0.3 * arm * (not has_effect)))
    lift = (1 / 1.3 - 1) * has_effect
    return {EVENTS: judged(lambda: _compared(arm, late, early), lift / 2, lift)}


def _ratio_of(rng, has_effect):
    """Some units have revenue but no visit, as where the two come from different tables."""
    arm, lift = _arms(4_000, 0.2), 0.2 * has_effect
    rate = rng.gamma(0.5, 4, len(arm))
    revenue = rng.poisson(0.1 * rate * (1 + lift * arm)) * rng.lognormal(3, 0.8, len(arm))
    level = 0.1 * np.exp(3 + 0.8**2 / 2)
    return {EVENTS: judged(lambda: _compared(arm, revenue, rng.poisson(rate)), level * lift, lift)}


def _margin(rng, has_effect):
    """The harm is exactly the margin, so to pass is the false positive."""
    arm = _arms(4_000, 0.5)
    rate = rng.gamma(0.5, 1, len(arm))
    retained = rng.poisson(rate) * (rng.random(len(arm)) > 0.2 * arm) > 0
    lifts = _compared(arm, retained).lift_interval(ALPHA)
    return {EVENTS: Outcome(misses(lifts, -0.2) if has_effect else lifts[0] > -0.2)}


STUDIES = [
    Study.of_runs("Where four steps part; 4,000 units, 80/20, +20% at one step", _funnel),
    Study.of_runs("Novelty, as activity halves; 4,000 units, 80/20, +30% that ends", _novelty),
    Study.of_runs("`ratio_of` revenue and visits; 4,000 units, 80/20, +20%", _ratio_of),
    Study.of_runs("Retention at its `relative_margin`; 4,000 units, 50/50, -20%", _margin),
]
