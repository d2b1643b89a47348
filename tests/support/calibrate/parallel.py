"""Two tests on the same units. Each has an effect of its own, even where they do not interact."""

from functools import partial

import numpy as np

from armwise.designs.factorial.fractions.model import FactorialModel
from armwise.stats.contrasts import contrasts
from armwise.stats.inference import NotEstimableError
from armwise.stats.model_tests import ArmValues, misfit
from armwise.stats.term_regression import fit

from support.arrays import Sample, cells_of
from support.calibrate import samples
from support.calibrate.scoring import ALPHA, Outcome, Study, misses

INTERACTION = "Parallel tests"
_ADDITIVE = FactorialModel((2, 2))
_TERMS = _ADDITIVE.matrix(_ADDITIVE.policies())


def crossed(setting, rng, lifts):
    """A sample whose arm is the pair of arms."""
    first, second = rng.random((2, setting.units)) < setting.share
    pair = 2 * first + second
    return Sample(pair, *setting.outcomes(rng, np.asarray(lifts)[pair]))


def interaction_of(sample):
    """The p-value, and each pair's value."""
    own = fit(cells_of(sample), np.eye(4))
    return misfit(ArmValues.of(own), _TERMS).p_value, contrasts(own, np.eye(4), np.zeros(4))


def _run(setting, rng, has_effect):
    sample = crossed(setting, rng, setting.lift * np.array([0, 1, 1, 2 + has_effect]))
    try:
        p_value, values = interaction_of(sample)
    except NotEstimableError:
        return {INTERACTION: Outcome()}
    if not has_effect:
        return {INTERACTION: Outcome(p_value < ALPHA)}
    truth = setting.level * (1 + 3 * setting.lift)
    return {INTERACTION: Outcome(misses(values[-1].interval(ALPHA), truth))}


SETTINGS = [
    samples.conversion(0.5, units=8_000),
    samples.spend(0.2),
    samples.revenue(0.1),
    samples.whales(0.5, spread=1.5),
    samples.additive(0.5),
    samples.clusters(60, 0.5, spread=1, icc=0.3, lift=0.1),
]
STUDIES = [Study.of_runs(setting.title, partial(_run, setting)) for setting in SETTINGS]
