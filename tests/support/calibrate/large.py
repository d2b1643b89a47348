"""Large effects on heavy tails, where the population holds extreme units that a test lacks."""

from dataclasses import replace
from functools import partial

import numpy as np

from armwise.stats.adjusted import adjusted
from armwise.stats.contrasts import contrasts
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.resampling.statistic import ArmRows, statistic_bootstrap
from armwise.stats.term_regression import fit

from support.arrays import Sample, cells_of
from support.calibrate import samples
from support.calibrate.scoring import Study, judged
from support.promotions import HELD_OUT, TERMS

LARGE = "Large effects on heavy tails"
_FITTED = TERMS[~HELD_OUT]


def _outcome(found, setting, lift):
    return {LARGE: judged(lambda: found, lift * setting.level, lift)}


def _ab_run(setting, rng, has_effect):
    lift = setting.lift * has_effect
    sample = setting.draw(rng, lift)
    found = adjusted(cells_of(sample), 1, 0).difference
    return _outcome(found, setting, lift)


def _factorial_run(setting, shares, rng, has_effect):
    """One level, drawn anew in each run, has the lift."""
    lift, level = setting.lift * has_effect, rng.integers(1, _FITTED.shape[1])
    arm = _arms(rng, setting, shares)
    lifts = lift * _FITTED[arm, level]
    sample = Sample(arm, *setting.outcomes(rng, lifts))
    change = np.eye(_FITTED.shape[1])[[level]]
    (found,) = contrasts(fit(cells_of(sample), _FITTED), change, _FITTED[0])
    return _outcome(found, setting, lift)


def _arms_run(setting, shares, rng, has_effect):
    """Only the second arm has the lift."""
    lift, arm = setting.lift * has_effect, _arms(rng, setting, shares)
    lifts = lift * (arm == 1)
    sample = Sample(arm, *setting.outcomes(rng, lifts))
    return _outcome(adjusted(cells_of(sample), 1, 0).difference, setting, lift)


def _statistic_run(spread, rng, has_effect):
    """Two arms of 300, of which one is doubled."""
    values, lift = rng.lognormal(0, spread, (2, 300)), float(has_effect)
    scaled = values * [[1 + lift], [1]]
    arms = tuple(ArmRows(np.std, (own,), np.arange(300)) for own in scaled)
    resampler = Resampler(200, (rng.integers(2**32),))
    bootstrap = partial(statistic_bootstrap, arms, [resampler.branch(arm) for arm in (1, 0)])
    deviation = np.sqrt(np.exp(spread**2) * np.expm1(spread**2))
    return {LARGE: judged(bootstrap, lift * deviation, lift)}


def _arms(rng, setting, shares):
    return rng.choice(len(shares), setting.units, p=np.array(shares) / sum(shares))


def _whales(share, lift, units, has_covariate):
    setting = samples.whales(share, 2, lift, units)
    if has_covariate:
        return replace(setting, what="a strong covariate")
    return replace(setting, what="no covariate", outcomes=lambda *own: setting.outcomes(*own)[:1])


def _ab(share, lift, units=600, has_covariate=True):
    setting = _whales(share, lift, units, has_covariate)
    return Study.of_runs(f"A/B, {setting.title}", partial(_ab_run, setting))


def _several_arms(shares, lift, has_covariate):
    setting, split = _whales(None, lift, 1_500, has_covariate), "/".join(map(str, shares))
    title = f"A/B, {setting.what}; 1,500 units, {split}, {lift:+.0%}"
    return Study.of_runs(title, partial(_arms_run, setting, shares))


def _statistic(spread):
    title = f"`statistic(np.std)`, σ {spread}; 600 units, 50/50, +100%"
    return Study.of_runs(title, partial(_statistic_run, spread))


def _factorial(shares, lift, units=900, has_covariate=True):
    setting, split = _whales(None, lift, units, has_covariate), max(shares) // min(shares)
    arms = f"arms up to {split}:1" if split > 1 else "equal arms"
    title = f"Factorial, {setting.what}; {units:,} units, {arms}, {lift:+.0%}"
    return Study.of_runs(title, partial(_factorial_run, setting, shares))


def _factorial_of(setting):
    title = f"Factorial. {setting.what}; {setting.units:,} units, equal arms, {setting.lift:+.0%}"
    return Study.of_runs(title, partial(_factorial_run, setting, _EQUAL))


_EQUAL, _UNEQUAL = (1,) * 8, (8, 8, 4, 4, 4, 4, 1, 1)
STUDIES = [
    *(_ab(share, lift) for share in (0.05, 0.5, 0.95) for lift in (1, -0.5)),
    *(_ab(share, 1, has_covariate=False) for share in (0.05, 0.5)),
    _ab(0.5, 1, units=4_000),
    _several_arms((10, 10, 80), 1, has_covariate=False),
    _several_arms((20,) * 5, -0.5, has_covariate=True),
    *(_statistic(spread) for spread in (1, 2)),
    *(_factorial(shares, lift) for shares in (_EQUAL, _UNEQUAL) for lift in (1, -0.5)),
    *(_factorial(shares, 1, has_covariate=False) for shares in (_EQUAL, _UNEQUAL)),
    _factorial(_UNEQUAL, -0.5, units=4_500),
    *(_factorial_of(samples.additive(None, spread, units=900)) for spread in (0.5, 2)),
    _factorial_of(samples.multiplied(None, units=900)),
]
