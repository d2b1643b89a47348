"""A factorial's effects, its winner and the checks of its model."""

from functools import partial

import numpy as np

from armwise.designs.factorial.stats.winners_curse import luck_of
from armwise.stats.contrasts import contrasts
from armwise.stats.model_tests import (
    ArmValues,
    Outcomes,
    compare_in_groups,
    heterogeneity,
    misfit,
    out_of_fold,
)
from armwise.stats.term_regression import fit

from support.arrays import Sample, cells_of
from support.calibrate.scoring import ALPHA, Outcome, Study, misses
from support.promotions import EFFECTS, HELD_OUT, MODEL, SETTINGS, SPACE, TERMS

LEVELS, WINNER = "Factorial effects", "The winner's gain"
CHECKS = "`held_out`", "`held_out_groups`", "`heterogeneity`"


def model_of(cells, may_be_exact=False):
    return fit(cells, TERMS * ~HELD_OUT[:, None], may_be_exact=may_be_exact)


def winner_of(model):
    """The best policy's terms less the baseline's, its gain, and its luck."""
    run = next(run for run in SPACE.best(model.coefficients, 2) if run.any())
    change = MODEL.matrix(run[None])[0] - TERMS[0]
    (gain,) = contrasts(model, change[None], TERMS[0])
    return change, gain, luck_of(SPACE, run, change, model.coefficients, model.covariance, ALPHA, 0)


def winners_interval(gain, luck):
    return gain.estimate - luck.reach(gain, 1, ALPHA), gain.interval(ALPHA)[1]


def in_groups(units, features, rng):
    predicted = out_of_fold(features, units.linear, rng)
    return compare_in_groups(units, predicted, TERMS, HELD_OUT, 10, rng)


def check_p_values(cells, units, features, rng):
    groups, fitted = in_groups(units, features, rng), ~HELD_OUT[units.arm]
    return (
        misfit(ArmValues.of(fit(cells, np.eye(9))), TERMS).p_value,
        groups.misfit.p_value if groups else None,
        heterogeneity(units.take(fitted), TERMS[:, 1:], features[fitted]).test.p_value,
    )


def _run(setting, rng, has_effect):
    effects = EFFECTS * setting.step * has_effect
    arm, top, bottom, features = setting.sample(rng, effects)
    cells = cells_of(Sample(arm, top, bottom, [features[:, 0]]))
    model = model_of(cells)
    pairs = list(zip(contrasts(model, np.eye(6)[1:], TERMS[0]), effects, strict=True))
    lifts = [misses(own.lift_interval(ALPHA), true / setting.base) for own, true in pairs]
    change, gain, luck = winner_of(model)
    truth = change[1:] @ effects
    outcomes = {
        LEVELS: Outcome(
            [misses(own.interval(ALPHA), true) for own, true in pairs],
            lifts if has_effect else None,
        ),
        WINNER: Outcome(
            misses(winners_interval(gain, luck), truth),
            textbook_erred=misses(gain.interval(ALPHA), truth),
            bias=(gain.estimate - luck.bias - truth) / gain.std_error,
            textbook_bias=(gain.estimate - truth) / gain.std_error,
        ),
    }
    if not has_effect:
        p_values = check_p_values(cells, Outcomes(arm, top, bottom), features, rng)
        for name, p_value in zip(CHECKS, p_values, strict=True):
            outcomes[name] = Outcome() if p_value is None else Outcome(p_value < ALPHA)
    return outcomes


STUDIES = [Study.of_runs(setting.title, partial(_run, setting)) for setting in SETTINGS]
