"""The history in slices of time so fine that every design's windows are made of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np
from scipy import sparse

from armwise.planning.switchback.designs import Design
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats, Indices, Mask
from armwise.switchback.grid import Grid, day_starts
from armwise.switchback.log import Log
from armwise.switchback.observed import Observed, observe

Span = tuple[float, float]  # in seconds since 1970


@dataclass(frozen=True)
class Period:
    """The part of the history that a plan rests on."""

    origin: datetime
    days: int
    gaps: tuple[Span, ...]  # in which the rows are unknown


@dataclass(frozen=True)
class Cut:
    """The slices, pooled into one design's units."""

    observed: Observed
    slices: Grid
    kept: Indices  # the slices that are measured
    unit: Indices  # of each of those

    @property
    def load(self) -> float:
        """The rows in an average unit, with which a sum or a count grows."""
        return float(self.observed.rows.sum() / self.observed.active.sum())

    def exposure(self, weights: Floats, delay: timedelta) -> sparse.csr_array:
        """(units, units): the weight in each unit that lies `delay` after each other one."""
        grid, slices = self.observed.grid, self.slices
        edges = np.append(grid.start[grid.region == 0], grid.end.max())
        first = grid.region[self.unit] * (len(edges) - 1)
        start, end = (x[self.kept] - delay.total_seconds() for x in (slices.start, slices.end))
        window = np.searchsorted(edges, start, side="right") - 1
        # No slice is longer than a window, so it reaches into two at most.
        early = np.minimum((edges[window + 1] - start) / (end - start), 1)
        source, share = np.append(window, window + 1), np.append(early, 1 - early)
        real = (source >= 0) & (share > 0)
        values = (np.tile(weights[self.kept], 2) * share)[real]
        at = np.tile(self.unit, 2)[real], (np.tile(first, 2) + source)[real]
        return sparse.csr_array((values, at), shape=(len(grid.start),) * 2)


@dataclass(frozen=True)
class Slices:
    observed: Observed
    period: Period
    burn_out: timedelta

    @property
    def regions(self) -> int:
        return len(self.observed.grid.regions)

    def cut(self, design: Design, days: range | None = None) -> Cut:
        """The windows that start on these days of the period; by default, on any."""
        fine, grid = self.observed.grid, self._grid(design, days)
        starts, ends = grid.start[grid.region == 0], grid.end[grid.region == 0]
        active = np.ones(len(starts), dtype=bool)
        for opens, closes in self.period.gaps:
            active &= (ends <= opens) | (starts >= closes)
        window = np.searchsorted(starts, fine.start, side="right") - 1
        measured: Mask = (window >= 0) & active[window]
        measured &= fine.start >= starts[window] + design.burn_in.total_seconds()
        measured &= fine.end <= ends[window] - self.burn_out.total_seconds()
        kept = np.flatnonzero(measured)
        unit, units = (fine.region * len(starts) + window)[kept], len(grid.start)
        rows = np.bincount(unit, self.observed.rows[kept], units).astype(float)
        metrics = {
            name: replace(item, moments=item.moments.take(kept).pool(unit, units))
            for name, item in self.observed.metrics.items()
        }
        observed = replace(
            self.observed,
            grid=grid,
            active=np.tile(active, self.regions),
            rows=rows,
            logged=rows[:, None],
            metrics=metrics,
            predictors={},
        )
        return Cut(observed, fine, kept, unit)

    def _grid(self, design: Design, days: range | None) -> Grid:
        period = self.period
        grid = Grid.regular(self.observed.grid.regions, period.origin, design.window, period.days)
        if days is None:
            return grid
        bounds = day_starts(period.origin, period.days)
        kept = (grid.start >= bounds[days.start]) & (grid.start < bounds[days.stop])
        return replace(grid, region=grid.region[kept], start=grid.start[kept], end=grid.end[kept])


def read_slices(
    spec: ExperimentSpec, log: Log, regions: list[str], period: Period, designs: Sequence[Design]
) -> Slices:
    """One pass over the rows serves all the designs."""
    burn_out, bounds = spec.switchback.burn_out, []
    for design in designs:
        grid = Grid.regular(regions, period.origin, design.window, period.days)
        start, end = grid.start[grid.region == 0], grid.end[grid.region == 0]
        bounds += [start, end, start + design.burn_in.total_seconds()]
        bounds += [end - burn_out.total_seconds()]
    edges = np.unique(np.concatenate(bounds))
    region = np.repeat(np.arange(len(regions)), len(edges) - 1)
    starts, ends = np.tile(edges[:-1], len(regions)), np.tile(edges[1:], len(regions))
    unburnt = spec.switchback.model_copy(update={"burn_in": timedelta(0), "burn_out": timedelta(0)})
    observed = observe(
        spec.model_copy(update={"switchback": unburnt}),
        log,
        Grid(tuple(regions), region, starts, ends, period.origin),
    )
    return Slices(observed.with_regions_ranked(spec.switchback.together), period, burn_out)
