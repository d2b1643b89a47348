"""Synthetic marketplaces, as rows for the engine and as unit summaries for simulations."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

import armwise
from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.stats.panel import per_row
from armwise.stats.moments import Moments

START = pd.Timestamp("2026-05-04")


def deliveries(regions=3, days=7, hours=2, effect=0.0, seed=0, rate=8, arms=("control", "new")):
    """A row per delivery. Coin flips give each region and window its arm."""
    rng, windows = np.random.default_rng(seed), days * 24 // hours
    unit = np.repeat(np.arange(regions * windows), rng.poisson(rate, regions * windows))
    region, window = np.divmod(unit, windows)
    arm = rng.integers(len(arms), size=regions * windows)[unit]
    distance = rng.gamma(4, 1, len(unit)).round(2)
    shocks = rng.normal(0, 2, windows)[window] + rng.normal(size=regions * windows)[unit]
    minutes = 30 + region + shocks + 2 * distance + effect * (arm > 0) + rng.normal(0, 3, len(unit))
    seconds = (window + rng.random(len(unit))) * hours * 3_600
    return pd.DataFrame(
        {
            "region": np.array(["NA", *(f"r{i}" for i in range(1, regions))])[region],
            "at": START + pd.to_timedelta(seconds.astype(int), "s"),
            "arm": np.array(arms)[arm],
            "distance": distance,
            "minutes": minutes.round(2),
            "window": window,
        }
    )


def switchback(metric=None, *, metrics=None, data=None, split=None, seed=0, **settings):
    """An experiment on those columns; other keywords go under [switchback]."""
    return armwise.Experiment(
        design="switchback",
        name="experiment",
        seed=seed,
        data={"region": "region", "time": "at", "arm": "arm", **(data or {})},
        split=split,
        switchback={"window": "2h", **settings},
        metrics=metrics or {"minutes": metric or armwise.mean("minutes")},
    )


class Rush:
    """Three regions with a rush hour, whose units the treatment may change in time and volume."""

    def __init__(self, days=14, quiet_rate=6.0, peak_rate=60.0):
        origin = datetime(2026, 5, 4, tzinfo=UTC)
        self.grid = Grid.regular(["a", "b", "c"], origin, timedelta(hours=2), days)
        self.peak = np.isin(self.grid.layout.slot, (6, 9))
        self.rate = np.where(self.peak, peak_rate, quiet_rate)
        self.mean = np.where(self.peak, 40.0, 30.0)

    def truth(self, effect, growth):
        """The change in the mean over all rows."""
        launched = np.average(self.mean + effect, weights=self.rate * growth)
        return launched - np.average(self.mean, weights=self.rate)

    def measure(self, rng, arms, effect, growth):
        return self.measure_of(self.moments(rng, arms, effect, growth), self.grid)

    @staticmethod
    def measure_of(moments, grid):
        return per_row(moments, 0.0, grid.layout, np.ones(len(grid.start), dtype=bool))

    def moments(self, rng, arms, effect, growth):
        layout, units = self.grid.layout, len(arms)
        rows = rng.poisson(self.rate * np.where(arms, growth, 1)).astype(float)
        shocks = rng.normal(size=layout.window.max() + 1)[layout.window] + rng.normal(size=units)
        means = (
            self.mean
            + arms * effect
            + shocks
            + rng.normal(0, 8, units) / np.sqrt(np.maximum(rows, 1))
        )
        cross = np.zeros((units, 2, 2))
        cross[:, 0, 0] = 64 * 2 * rng.gamma(np.maximum(rows - 1, 0) / 2)
        return Moments(rows, np.column_stack([means, np.ones(units)]), cross, None)
