"""Lasting steps in a series of counts, such as a launch, a ramp or a lost channel."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import NORMAL_MEDIAN, WEEK

_LEAST_STEP, _LEAST_EARLY = np.log(1.2), np.log(1.5)
_CLEARLY = 2.0  # standard deviations, on nearly every day of a week
_MOST_STEPS, _LATEST_DAYS = 6, 3


@dataclass(frozen=True)
class Steps:
    """The latest step, and what brings every day to the level after it."""

    scale: Floats
    day: int = 0  # the first of the new level; 0 without a step
    ratio: float = 1.0  # of the new level to the one before


def find_steps(counts: Floats) -> Steps:
    """A step needs a week on each side; a shorter shift is an anomaly."""
    scale, found = np.ones(len(counts)), list[tuple[int, float]]()
    while len(found) < _MOST_STEPS:
        step = _latest(counts * scale, found[-1][0] if found else len(counts))
        if step is None:
            break
        scale[: step[0]] *= step[1]
        found.append(step)
    return Steps(scale, *found[0]) if found else Steps(scale)


def _latest(counts: Floats, before: int) -> tuple[int, float] | None:
    """For a week after a step, and only then, days differ from those of the week before."""
    logs = np.log(np.where(counts > 0, counts, np.nan))
    changes = logs[WEEK:] - logs[:-WEEK]
    known = changes[~np.isnan(changes)]
    if len(known) < WEEK - 2:
        return None
    # Steady growth is no step, but under three weeks of changes cannot tell the two apart.
    trend, least = (
        (np.median(known), _LEAST_STEP) if len(known) >= 3 * WEEK else (0.0, _LEAST_EARLY)
    )
    noise = np.median(np.abs(np.diff(known))) / NORMAL_MEDIAN / np.sqrt(2)
    chance = np.sqrt(2 / np.nanmedian(np.exp(logs)))
    margin = max(least, _CLEARLY * max(noise, chance))
    for day in range(min(len(counts) - WEEK, before - 1), WEEK - 1, -1):
        week = changes[day - WEEK : day] - trend
        week = week[~np.isnan(week)]
        if len(week) < WEEK - 2:
            continue
        size = float(np.median(week))
        is_clear = np.sign(size) * week > margin
        if is_clear[0] and is_clear[-1] and (~is_clear).sum() <= 1 and _lasts(logs, day, size):
            return day, float(np.exp(size))
    return None


def _lasts(logs: Floats, day: int, size: float) -> bool:
    """Whether the last days of the next three weeks are still nearer the new level than the old."""
    later = np.arange(day, min(day + 3 * WEEK, len(logs)))
    changes = logs[later] - logs[day - WEEK + (later - day) % WEEK]
    return bool(np.median(changes[~np.isnan(changes)][-_LATEST_DAYS:]) / size > 0.5)
