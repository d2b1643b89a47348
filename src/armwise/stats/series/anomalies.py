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
    """`values` needs a known day. A shift that lasts over a week is a new level, not an anomaly."""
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
