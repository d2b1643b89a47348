"""Synthetic experiments with a known effect, hard in the ways that real ones are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.arrays import Sample


@dataclass(frozen=True)
class Setting:
    title: str
    draw: Callable[[np.random.Generator], Sample]
    effect: float = 0.0
    lift: float = 0.0


def split(units, share):
    return (np.arange(units) < round(units * share)).astype(int)


def title(what, units, share, lift=0.0):
    real = f", lift {lift:+.0%}" if lift else ""
    return f"{what}; {units:,} units, {100 * (1 - share):.0f}/{100 * share:.0f}{real}"


def spend(share, lift=0.0, units=20_000):
    """One customer in a hundred buys, and baskets are lognormal."""
    arm = split(units, share)

    def draw(rng):
        buyers = np.flatnonzero(rng.random(units) < 0.01 * (1 + lift * arm))
        outcome = np.zeros(units)
        outcome[buyers] = rng.lognormal(4.4, 0.8, len(buyers))
        return Sample(arm, outcome)

    mean = 0.01 * np.exp(4.4 + 0.8**2 / 2)
    return Setting(title("Spend, 99% zeros", units, share, lift), draw, lift * mean, lift)


def conversion(share, units=20_000):
    arm = split(units, share)
    name = title("0.5% conversion", units, share)
    return Setting(name, lambda rng: Sample(arm, rng.random(units) < 0.005))


def revenue(share, lift=0.0, units=4_000, blanks=0.0, strata=0):
    """Zero-heavy revenue, and a skewed covariate: the same metric before the test."""
    arm = split(units, share)

    def draw(rng):
        appetite = rng.lognormal(0, 1, units)
        before, during = rng.poisson(0.3 * appetite, (2, units)) * rng.gamma(4, 5, (2, units))
        before[rng.random(units) < blanks] = np.nan
        levels = [np.minimum(appetite * rng.lognormal(0, 1, units), strata - 1).astype(int)]
        return Sample(arm, during * (1 + lift * arm), None, [before], levels if strata else [])

    what = "Revenue with a covariate" + (f", {blanks:.0%} blank" if blanks else "")
    what += f", {strata} strata" if strata else ""
    return Setting(title(what, units, share, lift), draw, lift * 6 * np.exp(0.5), lift)


def whales(share, spread, lift=0.0, units=4_000):
    """A few units dominate both the metric and its strong covariate."""
    arm = split(units, share)

    def draw(rng):
        before, during = rng.lognormal(0, spread, units) * rng.lognormal(0, 0.4, (2, units))
        return Sample(arm, during * (1 + lift * arm), None, [before])

    what = f"Lognormal (sigma {spread:g}) with a strong covariate"
    return Setting(title(what, units, share, lift), draw, lift * np.exp(spread**2 / 2 + 0.08), lift)


def sentinels(share, units=4_000):
    """A strong covariate in which two units hold a placeholder, not a value."""
    arm = split(units, share)

    def draw(rng):
        before = rng.gamma(4, 12, units)
        during = before + rng.normal(0, 10, units)
        before[rng.choice(units, 2)] = 9_999
        return Sample(arm, during, None, [before])

    return Setting(title("Covariate with two 9999s", units, share), draw)


def basket(share, lift=0.0, units=4_000, covariate=False):
    """Revenue per order. A real treatment also brings 30% more orders."""
    arm = split(units, share)

    def draw(rng):
        size = rng.lognormal(3, 0.5, units)
        orders = rng.poisson(rng.gamma(0.5, 2, units) * (1 + 0.3 * bool(lift) * arm))
        total = rng.gamma(4 * orders, size / 4) * (1 + lift * arm)
        before = [size * rng.lognormal(0, 0.2, units)] if covariate else []
        return Sample(arm, total, orders, before)

    what = "Revenue per order" + (" with a covariate" if covariate else "")
    return Setting(title(what, units, share, lift), draw, lift * np.exp(3.125), lift)


def clusters(units, share, spread, icc, covariate=False, lift=0.0):
    """A mean over rows, in clusters whose sizes are lognormal with this `spread`."""
    arm = split(units, share)

    def draw(rng):
        rows = np.ceil(rng.lognormal(4, spread, units))
        level = rng.normal(0, icc**0.5, units)
        mean = 10 * (1 + lift * arm) + level + rng.normal(0, ((1 - icc) / rows) ** 0.5)
        before = [level + rng.normal(0, 0.5 * icc**0.5, units)] if covariate else []
        return Sample(arm, rows * mean, rows, before)

    what = f"Clusters, size spread {spread:g}, ICC {icc:g}" + (", a covariate" if covariate else "")
    return Setting(title(what, units, share, lift), draw, 10 * lift, lift)


def normal(units, share, covariates=0, lift=0.0):
    arm = split(units, share)

    def draw(rng):
        numeric = rng.normal(size=(covariates, units))
        outcome = 20 * (1 + lift * arm) + numeric.sum(axis=0) + rng.normal(size=units)
        return Sample(arm, outcome, None, list(numeric))

    what = "Normal" + (f" with {covariates} covariates" if covariates else "")
    return Setting(title(what, units, share, lift), draw, 20 * lift, lift)


HARD = [
    *(spend(share) for share in (0.5, 0.1, 0.05)),
    spend(0.05, lift=0.3),
    *(conversion(share) for share in (0.5, 0.05, 0.01)),
    *(revenue(share) for share in (0.5, 0.1, 0.05)),
    revenue(0.1, lift=0.1),
    revenue(0.1, blanks=0.3, strata=8),
    whales(0.5, spread=1.5),
    whales(0.05, spread=1.5),
    whales(0.05, spread=2),
    whales(0.1, spread=1, lift=0.1),
    whales(0.5, spread=2),
    sentinels(0.5),
    sentinels(0.1),
    basket(0.5),
    basket(0.05),
    basket(0.1, lift=0.1, covariate=True),
    clusters(24, 0.5, spread=0.5, icc=0.05),
    clusters(24, 0.5, spread=1, icc=0),
    clusters(24, 0.5, spread=1, icc=0.05),
    clusters(24, 0.5, spread=1.5, icc=0.3),
    clusters(24, 0.25, spread=1, icc=0.3),
    clusters(24, 0.5, spread=1, icc=0.3, covariate=True, lift=0.05),
    clusters(36, 0.5, spread=1, icc=0.3),
    clusters(1_000, 0.5, spread=2, icc=0.1),
    normal(20, 0.5, covariates=2),
]
