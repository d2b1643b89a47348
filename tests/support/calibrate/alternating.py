"""The model for schedules that alternate, on synthetic units with shocks that persist."""

from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
from scipy.signal import lfilter

from armwise.designs.switchback.grid import Grid
from armwise.designs.switchback.stats.alternation import alternation_effects
from armwise.designs.switchback.stats.panel import per_row
from armwise.stats.moments import Moments

from support.calibrate.scoring import ALPHA, Outcome, Study

ALTERNATING = "Switchbacks that alternate"


def outcome_of(grid, rows, means):
    """Units with these rows and means."""
    moments = Moments(
        rows, np.column_stack([means, rows * 0 + 1]), np.zeros((len(rows), 2, 2)), None
    )
    return per_row(moments, 0.0, grid.layout, np.ones(len(rows), dtype=bool))


def _run(grid, persistence, tails, rng, has_effect):
    layout, regions = grid.layout, len(grid.regions)
    shocks = lfilter(
        [1], [1, -persistence], rng.standard_t(tails, (regions + 1, grid.span.max() + 1))
    )
    rush = np.sin(layout.clock * 2 * np.pi / 86_400 + layout.region) ** 8
    rows = rng.poisson(5 + 40 * rush).astype(float)
    arms, effect = grid.span % 2, 2.0 * has_effect
    means = (
        10 * rush
        + 0.3 * layout.day
        + (shocks[1:] + shocks[0]).ravel()
        + rng.normal(0, 4, len(rows)) / np.sqrt(rows.clip(1))
        + effect * arms
    )
    (fit,) = alternation_effects(outcome_of(grid, rows, means), arms, 2)
    return {ALTERNATING: Outcome(fit.p_value(effect)[0] < ALPHA)}


def _study(title, regions, minutes, days, persistence=0.8, tails=30):
    origin = datetime(2026, 5, 4, tzinfo=UTC)
    grid = Grid.regular(list("abc"[:regions]), origin, timedelta(minutes=minutes), days)
    return Study.of_runs(title, partial(_run, grid, persistence, tails))


STUDIES = [
    _study("160-minute windows, a rush hour and a trend; 14 days, 3 regions", 3, 160, 14),
    _study("160-minute windows, heavy tails; 7 days, 1 region", 1, 160, 7, tails=2.5),
    _study("Shocks that swing back; 14 days, 1 region", 1, 160, 14, persistence=-0.5),
    _study("Daily windows; 42 days, 2 regions", 2, 1_440, 42),
]
