"""Days that stand out from their weekday and their neighbours."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from armwise.stats.moments import Floats, Mask

WEEK = 7
_THRESHOLD = 4.0  # in robust standard deviations
_POISSON_NOISE = 0.5  # of the square root of a count
NORMAL_MEDIAN = 0.6745  # of absolute values


@dataclass(frozen=True)
class Anomalies:
    expected: Floats  # on every day, known or not
    is_anomalous: Mask

    def cleaned(self, values: Floats) -> Floats:
        """The series with the expected value on anomalous and unknown days."""
        return np.where(self.is_anomalous | np.isnan(values), self.expected, values)


def find_anomalies(values: Floats, counts: bool = True) -> Anomalies:
    """Find the days that lie far from a robust fit of level and weekday.

    `values` needs a known day. A shift that lasts over a week is a new level, not an anomaly.
    """
    scaled = np.sqrt(values) if counts else values
    weekday, level = np.arange(len(values)) % WEEK, np.full(len(values), _median(scaled))
    for _ in range(3):
        pattern = np.nan_to_num([_median((scaled - level)[day::WEEK]) for day in range(WEEK)])
        level = _running_median(scaled - pattern[weekday])
    fitted = level + pattern[weekday]
    # Residuals of medians are often exactly zero, so the noise is read from week-to-week changes.
    changes = np.abs(scaled[WEEK:] - scaled[:-WEEK])
    noise = np.nan_to_num(_median(changes)) / NORMAL_MEDIAN / np.sqrt(2)
    noise = max(noise, _POISSON_NOISE if counts else 0.0)
    # Few changes give an unsure noise, and call for a wider margin.
    margin = _THRESHOLD * noise * (1 + 5 / max(np.isfinite(changes).sum(), 1))
    is_anomalous = (np.abs(scaled - fitted) > margin) & (margin > 0)
    return Anomalies(np.maximum(fitted, 0) ** 2 if counts else fitted, is_anomalous)


def _median(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else np.nan


def _running_median(values: Floats) -> Floats:
    days = np.flatnonzero(~np.isnan(values))
    padded = np.pad(values[days], WEEK, constant_values=np.nan)
    windows = np.sort(sliding_window_view(padded, 2 * WEEK + 1), axis=1)
    sizes, rows = (~np.isnan(windows)).sum(axis=1), np.arange(len(days))
    medians = (windows[rows, (sizes - 1) // 2] + windows[rows, sizes // 2]) / 2
    return np.asarray(np.interp(np.arange(len(values)), days, medians))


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
    """Find lasting shifts of level. Each needs a week on both sides."""
    scale, found = np.ones(len(counts)), list[tuple[int, float]]()
    while len(found) < _MOST_STEPS:
        step = _latest(counts * scale, found[-1][0] if found else len(counts))
        if step is None:
            break
        scale[: step[0]] *= step[1]
        found.append(step)
    return Steps(scale, *found[0]) if found else Steps(scale)


def _latest(counts: Floats, before: int) -> tuple[int, float] | None:
    """The day and ratio of the latest level shift, from a week of week-on-week changes."""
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
