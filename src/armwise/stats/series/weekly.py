"""A quick forecast: the recent level, a weekly pattern and a trend that fades."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK, find_anomalies, find_steps

FEWEST_DAYS = 2 * WEEK  # that show a weekly pattern
_LEVEL_HALF_LIFE, _PATTERN_HALF_LIFE = 10, 42  # days
_TREND_WEEKS, _DAMPING = 8, 0.97  # a trend adds a month's growth at most
_LARGEST_TREND = 0.5  # as a share of the level, all told
_SETTLED = 3 * WEEK  # fewer days before a step may be a ramp, which no one ratio undoes


@dataclass(frozen=True)
class WeeklyForecast:
    value: Floats  # on each coming day
    noise: float  # the standard deviation of one day about its level
    drift: Floats  # that of the level on each coming day, which neighbouring days share


def weekly_outlook(values: Floats, days: int, counts: bool = True) -> WeeklyForecast:
    """Forecast the `days` after `values`, which holds a week at least, without its anomalies.

    Counts have a weekly pattern that grows with their level, and are never negative.
    Their level restarts at a lasting step.
    """
    restart = 0
    if counts and (steps := find_steps(values)).day:
        values, restart = values * steps.scale, steps.day
        if restart < _SETTLED:
            values, restart = values[restart:], 0
    clean = find_anomalies(values, counts).cleaned(values)
    past, ahead = np.arange(len(clean)), np.arange(len(clean), len(clean) + days)
    age = past[::-1]
    weights = 0.5 ** (age / _LEVEL_HALF_LIFE) * (past >= restart)
    factor, offset = _pattern(clean, counts)
    scale, shifted = factor[past % WEEK], clean - offset[past % WEEK]
    level = float(weights @ shifted / (weights @ scale))
    lag = float(weights @ age / weights.sum())

    weeks = clean[len(clean) % WEEK :].reshape(-1, WEEK).mean(axis=1)
    trend = _slope(weeks[-_TREND_WEEKS:]) / WEEK * (lag + np.cumsum(_DAMPING ** (ahead - past[-1])))
    if counts:
        trend = np.clip(trend, -_LARGEST_TREND * level, _LARGEST_TREND * level)
    value = (level + trend) * factor[ahead % WEEK] + offset[ahead % WEEK]

    changes = (clean[WEEK:] - clean[:-WEEK])[-2 * _TREND_WEEKS * WEEK :]
    noise = float(np.sqrt(np.mean(changes**2) / 2)) if len(changes) else float(clean.std())
    moves = np.diff(weeks)[-2 * _TREND_WEEKS :]
    # Weekly means differ by their noise too; a part is kept, since few weeks hide a slow drift.
    step = float(np.mean(moves**2)) if len(moves) else 0.0
    wander = max(step - 2 * noise**2 / WEEK, step / 4)
    variance = noise**2 * (weights @ weights) / weights.sum() ** 2
    return WeeklyForecast(
        value, noise, np.sqrt(variance + wander * (lag + ahead - past[-1]) / WEEK)
    )


def _pattern(clean: Floats, counts: bool) -> tuple[Floats, Floats]:
    """The factor and the offset of each weekday, counted from the series' first day."""
    day = np.arange(len(clean))
    weights = 0.5 ** (day[::-1] / _PATTERN_HALF_LIFE)
    level = np.pad(np.convolve(clean, np.ones(WEEK) / WEEK, "valid"), WEEK // 2, "edge")

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(day % WEEK, weights * values, WEEK), dtype=float)

    if counts:
        factor = np.divide(total(clean), total(level), out=np.ones(WEEK), where=total(level) > 0)
        return factor / factor.mean(), np.zeros(WEEK)
    sizes = total(np.ones(len(clean)))
    offset = total(clean - level) / sizes
    # Metrics often have no pattern at all, so it is shrunk by the share that noise explains.
    noise = np.mean((clean - level - offset[day % WEEK]) ** 2) * WEEK / max(len(clean) - WEEK, 1)
    kept = max(1 - noise / offset.var(), 0.0) if offset.var() else 0.0
    return np.ones(WEEK), kept * (offset - offset.mean())


def _slope(weeks: Floats) -> float:
    """The change per week, shrunk to nothing unless it is steady."""
    steps = np.diff(weeks)
    if len(steps) < 3 or not (slope := float(np.median(steps))):
        return 0.0
    return slope * max(1 - 2 * float(steps.var(ddof=1)) / len(steps) / slope**2, 0.0)
