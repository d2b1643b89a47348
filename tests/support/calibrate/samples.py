"""Synthetic A/B tests with a known effect, hard in the ways that real ones are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.arrays import Sample


@dataclass(frozen=True)
class Setting:
    what: str
    units: int
    share: float  # of the treated arm
    outcomes: Callable  # from a generator and each unit's lift, a Sample's other fields
    level: float  # the control's true value
    lift: float  # where there is an effect

    @property
    def title(self):
        return title(self.what, self.units, self.share, self.lift)

    def draw(self, rng, lift=0.0):
        arm = (np.arange(self.units) < round(self.units * self.share)).astype(int)
        return Sample(arm, *self.outcomes(rng, lift * arm))


def title(what, units, share, lift):
    return f"{what}; {units:,} units, {100 * (1 - share):.0f}/{100 * share:.0f}, {lift:+.0%}"


def spend(share, lift=0.3, units=20_000):
    """One customer in a hundred buys, and baskets are lognormal."""

    def outcomes(rng, lifts):
        buyers = np.flatnonzero(rng.random(len(lifts)) < 0.01 * (1 + lifts))
        outcome = np.zeros(len(lifts))
        outcome[buyers] = rng.lognormal(4.4, 0.8, len(buyers))
        return (outcome,)

    level = 0.01 * np.exp(4.4 + 0.8**2 / 2)
    return Setting("Spend, 99% zeros", units, share, outcomes, level, lift)


def conversion(share, lift=0.5, units=20_000):
    def outcomes(rng, lifts):
        return (rng.random(len(lifts)) < 0.005 * (1 + lifts),)

    return Setting("0.5% conversion", units, share, outcomes, 0.005, lift)


def revenue(share, lift=0.2, units=4_000, blanks=0.0, strata=0):
    """Zero-heavy revenue, and a skewed covariate: the same metric before the test."""

    def outcomes(rng, lifts):
        size = len(lifts)
        appetite = rng.lognormal(0, 1, size)
        before, during = rng.poisson(0.3 * appetite, (2, size)) * rng.gamma(4, 5, (2, size))
        before[rng.random(size) < blanks] = np.nan
        levels = [np.minimum(appetite * rng.lognormal(0, 1, size), strata - 1).astype(int)]
        return during * (1 + lifts), None, [before], levels if strata else []

    what = "Revenue, a covariate" + (f", {blanks:.0%} blank" if blanks else "")
    what += f", {strata} strata" if strata else ""
    return Setting(what, units, share, outcomes, 6 * np.exp(0.5), lift)


def whales(share, spread, lift=0.2, units=4_000):
    """A few units dominate both the metric and its strong covariate."""

    def outcomes(rng, lifts):
        size = len(lifts)
        before, during = rng.lognormal(0, spread, size) * rng.lognormal(0, 0.4, (2, size))
        return during * (1 + lifts), None, [before]

    what = f"Lognormal (σ {spread:g}), a strong covariate"
    return Setting(what, units, share, outcomes, np.exp(spread**2 / 2 + 0.08), lift)


def additive(share, spread=0.5, lift=0.5, units=4_000, strata=0, rows=False):
    """The covariates predict nearly all, and the effect is one amount for every unit.

    The lift's error is then mostly that of the covariates' mean.
    """
    level = np.exp(spread**2 / 2) + max(strata - 1, 0) / 2

    def outcomes(rng, lifts):
        size = len(lifts)
        before, stratum = rng.lognormal(0, spread, size), rng.integers(max(strata, 1), size=size)
        count = 1 + rng.poisson(2, size) if rows else 1
        total = count * (before + stratum + level * lifts + rng.normal(0, 0.1, size))
        if rows:
            return total, count, [count * before, count * 1.0]
        return total, None, [before], [stratum] if strata else []

    what = f"An additive effect, a strong covariate (σ {spread:g})"
    what += f", {strata} strata" * bool(strata) + ", a mean over rows" * rows
    return Setting(what, units, share, outcomes, level, lift)


def multiplied(share, lift=0.5, units=4_000):
    """As `additive`, but here it is the difference that rests on the covariate's mean."""

    def outcomes(rng, lifts):
        before = rng.lognormal(0, 0.5, len(lifts))
        return before * (1 + lifts) + rng.normal(0, 0.1, len(lifts)), None, [before]

    what = "An effect in proportion to a strong covariate"
    return Setting(what, units, share, outcomes, np.exp(0.125), lift)


def sentinels(share, lift=0.1, units=4_000):
    """A strong covariate in which two units hold a placeholder, not a value."""

    def outcomes(rng, lifts):
        before = rng.gamma(4, 12, len(lifts))
        during = before + rng.normal(0, 10, len(lifts))
        before[rng.choice(len(lifts), 2)] = 9_999
        return during * (1 + lifts), None, [before]

    return Setting("A covariate with two 9999s", units, share, outcomes, 48, lift)


def basket(share, lift=0.1, units=4_000, covariate=False, more_orders=0.3):
    """Revenue per order. A real treatment also brings more orders."""

    def outcomes(rng, lifts):
        size = rng.lognormal(3, 0.5, len(lifts))
        orders = rng.poisson(rng.gamma(0.5, 2, len(lifts)) * (1 + more_orders * (lifts != 0)))
        total = rng.gamma(4 * orders, size / 4) * (1 + lifts)
        return total, orders, [size * rng.lognormal(0, 0.2, len(lifts))] if covariate else []

    what = "Revenue per order" + (", a covariate" if covariate else "")
    return Setting(what, units, share, outcomes, np.exp(3.125), lift)


def clusters(units, share, spread, icc, covariate=False, lift=0.05):
    """A mean over rows, in clusters whose sizes are lognormal with this `spread`."""

    def outcomes(rng, lifts):
        rows = np.ceil(rng.lognormal(4, spread, units))
        level = rng.normal(0, icc**0.5, units)
        mean = 10 * (1 + lifts) + level + rng.normal(0, ((1 - icc) / rows) ** 0.5)
        before = [level + rng.normal(0, 0.5 * icc**0.5, units)] if covariate else []
        return rows * mean, rows, before

    what = f"Clusters, size spread {spread:g}, ICC {icc:g}" + (", a covariate" if covariate else "")
    return Setting(what, units, share, outcomes, 10, lift)


def normal(units, share, covariates=0, lift=0.05):
    def outcomes(rng, lifts):
        numeric = rng.normal(size=(covariates, units))
        outcome = 20 * (1 + lifts) + numeric.sum(axis=0) + rng.normal(size=units)
        return outcome, None, list(numeric)

    what = "Normal" + (f", {covariates} covariates" if covariates else "")
    return Setting(what, units, share, outcomes, 20, lift)
