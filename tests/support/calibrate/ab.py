"""The A/B default, on plain and on capped metrics."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from armwise.stats.adjusted import adjusted
from armwise.stats.classic import welch

from support.arrays import cells_of
from support.calibrate import samples
from support.calibrate.scoring import Study, judged

ADJUSTED, CAP = "A/B means and ratios", "Capped metrics"
_POPULATION = 100_000

HARD = [
    *(samples.spend(share) for share in (0.5, 0.05)),
    samples.spend(0.1, lift=-0.3),
    *(samples.conversion(share) for share in (0.5, 0.01)),
    samples.conversion(0.05, lift=-0.5),
    *(samples.revenue(share) for share in (0.5, 0.1, 0.05)),
    samples.revenue(0.1, blanks=0.3, strata=8),
    samples.whales(0.1, spread=1),
    *(samples.whales(share, spread) for spread in (1.5, 2) for share in (0.5, 0.05)),
    *(samples.sentinels(share) for share in (0.5, 0.1)),
    *(samples.basket(share) for share in (0.5, 0.05)),
    samples.basket(0.1, covariate=True),
    samples.clusters(24, 0.5, spread=0.5, icc=0.05),
    samples.clusters(24, 0.5, spread=1, icc=0),
    samples.clusters(24, 0.5, spread=1, icc=0.05),
    samples.clusters(24, 0.5, spread=1.5, icc=0.3),
    samples.clusters(24, 0.25, spread=1, icc=0.3),
    samples.clusters(24, 0.5, spread=1, icc=0.3, covariate=True),
    samples.clusters(36, 0.5, spread=1, icc=0.3),
    samples.clusters(1_000, 0.5, spread=2, icc=0.1),
    samples.normal(20, 0.5, covariates=2),
    *(samples.additive(share) for share in (0.5, 0.1)),
    samples.additive(0.5, spread=2, units=600),
    samples.additive(0.5, lift=-0.3, strata=4),
    samples.additive(0.5, rows=True),
    samples.multiplied(0.5),
]
# In each of these the treatment scales every unit's numerator, which `_capped_run` relies on.
CAPPED = [
    (samples.whales(0.5, spread=2), 0.99),
    (samples.whales(0.05, spread=2), 0.99),
    (samples.revenue(0.1, lift=0.5, units=1_000), 0.9),
    (samples.basket(0.05, lift=0.3, more_orders=0), 0.95),
]


def study_of(setting, method=adjusted):
    def run(rng, has_effect):
        lift = setting.lift * has_effect
        return {ADJUSTED: _compared(setting.draw(rng, lift), setting.level * lift, lift, method)}

    return Study.of_runs(setting.title, run)


def _compared(sample, effect, lift, method=adjusted):
    cells = cells_of(sample)
    return judged(
        lambda: method(cells, 1, 0).difference,
        effect,
        lift,
        lambda _: welch(cells, 1, 0).difference,
    )


def caps_of(sample, share):
    """Of a numerator and a denominator that are never negative."""
    parts = sample.numerator, sample.denominator
    return [np.inf if part is None else np.quantile(part[part > 0], share) for part in parts]


def capped(sample, caps):
    if sample.denominator is None:
        return replace(sample, numerator=np.minimum(sample.numerator, caps[0]))
    excess = np.maximum(np.maximum(sample.numerator / caps[0], sample.denominator / caps[1]), 1)
    return replace(
        sample, numerator=sample.numerator / excess, denominator=sample.denominator / excess
    )


@cache
def _population(setting):
    return replace(setting, units=_POPULATION).draw(np.random.default_rng(0))


def _capped_value(setting, lift, caps):
    everyone = _population(setting)
    own = capped(replace(everyone, numerator=everyone.numerator * (1 + lift)), caps)
    return own.numerator.mean() / (1 if own.denominator is None else own.denominator.mean())


def _capped_run(setting, share, rng, has_effect):
    """The truth is the effect at this run's cap, which is the one that the report names."""
    sample = setting.draw(rng, setting.lift * has_effect)
    caps, effect, lift = caps_of(sample, share), 0.0, 0.0
    if has_effect:
        treated, control = (_capped_value(setting, own, caps) for own in (setting.lift, 0))
        effect, lift = treated - control, treated / control - 1
    return {CAP: _compared(capped(sample, caps), effect, lift)}


STUDIES = [
    *map(study_of, HARD),
    *(
        Study.of_runs(f"{setting.title}; cap {share}", partial(_capped_run, setting, share))
        for setting, share in CAPPED
    ),
]
