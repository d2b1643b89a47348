"""The regular windows that explain where a switchback's arm changes."""

from dataclasses import dataclass

import numpy as np

from armwise.data.clock import DAY
from armwise.stats.moments import Floats, Indices

_MINUTE, _DAY = 60, DAY // 60
# In minutes, the longest first: half of the true window fits as well, but doubles the units.
_LENGTHS = (*range(14 * _DAY, _DAY, -_DAY), *range(_DAY, 0, -5), 4, 3, 2, 1)
_ROUND_STARTS = (_DAY, 60, 30, 15, 5, 1)
_SCREENED = 2_000


@dataclass(frozen=True)
class Windows:
    length: int  # in seconds
    start: float  # at or before the first row
    is_beyond_chance: bool


def fitting_windows(before: Floats, after: Floats, first: float) -> Windows | None:
    """The longest windows that have an edge within each gap, from `before` up to `after`."""
    midnight = first // DAY * DAY
    order = np.argsort(after - before)
    # The whole minutes since that midnight at which each change may have happened.
    earliest = np.floor((before[order] - midnight) / _MINUTE).astype(np.intp) + 1
    choices = np.floor((after[order] - midnight) / _MINUTE).astype(np.intp) + 1 - earliest
    if not len(choices) or choices.min() < 1:
        return None
    for length in _LENGTHS:
        if not _edges(earliest[:_SCREENED], choices[:_SCREENED], length).size:
            continue
        if (edges := _edges(earliest, choices, length)).size:
            edge = next(edges[edges % step == 0] for step in _ROUND_STARTS if 0 in edges % step)[0]
            seconds, start = length * _MINUTE, midnight + int(edge) * _MINUTE
            start -= seconds * (start > first)
            luck = np.log(np.minimum((after - before) / seconds, 1)).sum() + np.log(length)
            return Windows(seconds, start, bool(luck < np.log(1e-6)))
    return None


def _edges(earliest: Indices, choices: Indices, length: int) -> Indices:
    """The minutes within a window at which an edge would fall into every gap."""
    telling = choices < length
    opens = earliest[telling] % length
    closes = opens + choices[telling]
    steps = np.bincount(opens, minlength=2 * length) - np.bincount(closes, minlength=2 * length)
    covered = steps.cumsum().reshape(2, length).sum(axis=0)
    return np.flatnonzero(covered == telling.sum())
