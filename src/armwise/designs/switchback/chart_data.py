"""A bounded picture of a switchback's units, for its charts."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache, partial

import numpy as np

from armwise.designs.switchback.data import SwitchbackData
from armwise.designs.switchback.result import (
    REGIONS_SHOWN,
    UnitOutcomes,
    UnitsSeen,
    Window,
    windows_shown,
)
from armwise.text import natural_order

_BINS, _TAIL = 24, 0.005


def chart_data(data: SwitchbackData, timezone: str) -> UnitsSeen:
    """The start of the schedule, and a histogram of each metric's unit values."""
    grid, arms = data.summaries.grid, list(data.shares)
    units = np.flatnonzero(data.summaries.active & (data.arms >= 0))
    present = np.unique(grid.region[units]).tolist()
    regions = sorted(present, key=lambda region: natural_order(grid.regions[region]))[
        :REGIONS_SHOWN
    ]
    by_region = [units[grid.region[units] == region] for region in regions]
    most, zone = windows_shown(len(regions)), grid.origin.tzinfo
    end = min((grid.start[own[most]] for own in by_region if len(own) > most), default=np.inf)
    shown = np.concatenate([own[grid.start[own] < end] for own in by_region])
    columns = (values[shown].tolist() for values in (grid.region, grid.start, grid.end, data.arms))
    at = cache(partial(datetime.fromtimestamp, tz=zone))  # regions mostly share their windows
    schedule = tuple(
        Window(grid.regions[region], at(opens), at(closes), arms[arm])
        for region, opens, closes, arm in zip(*columns, strict=True)
    )
    metrics = tuple(_outcomes(data))
    return UnitsSeen(timezone=timezone, units=len(units), schedule=schedule, metrics=metrics)


def _outcomes(data: SwitchbackData) -> Iterator[UnitOutcomes]:
    for name, model in data.models().items():
        if data.summaries.metrics[name].bins:
            continue  # a unit's mean influence is not its quantile
        outcome = model.outcome
        filled = outcome.panel.filled
        values = outcome.level + outcome.total[filled] / outcome.panel.size[filled]
        # One extreme unit would squeeze all the others into one bin.
        low, high = np.quantile(values, [_TAIL, 1 - _TAIL])
        values = np.clip(values, low, high) if high - low > 1e-9 * abs(high) else values
        edges = np.linspace(values.min(), values.max(), _BINS + 1)
        counts = (
            np.histogram(values[data.arms[filled] == arm], edges)[0].tolist()
            for arm in range(len(data.shares))
        )
        yield UnitOutcomes(name, tuple(edges.tolist()), tuple(map(tuple, counts)))
