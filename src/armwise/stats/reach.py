"""How many different units a test meets. Units return, so that grows more slowly than days."""

import numpy as np

from armwise.stats.moments import Floats
from armwise.stats.series.anomalies import WEEK

_SCALES = np.geomspace(0.1, 300, 36)  # days
_SHAPES = np.geomspace(0.15, 6, 24)


def unseen_shares(gaps: Floats, days: int) -> Floats:
    """For t = 0 to `days` - 1, the share of a day's units that were not seen in the t days before.

    gaps[day, g] counts the units of a day that were last seen g days before; g = 0 is never.
    """
    length = len(gaps)
    active = gaps.sum(axis=1)
    returned = np.cumsum(gaps, axis=1) - gaps[:, :1]
    # Only the days that have t days of history behind them can tell.
    can_tell = np.arange(length)[:, None] >= np.arange(length)
    asked = active @ can_tell
    shares = 1 - (returned * can_tell).sum(axis=0) / np.maximum(asked, 1)
    # The longest lags rest on less than a week, and so on a few weekdays.
    trusted = length - WEEK + 1
    return continued(shares[:trusted], asked[:trusted], days)


def continued(curve: Floats, weights: Floats, days: int) -> Floats:
    """A falling curve, carried on as c + a (1 + t / b) ** -r.

    That is exact for a steady flow of newcomers beside regulars whose rates of visiting follow a
    gamma distribution. The fits are averaged by their likelihood, since many fit almost alike.
    """
    known = len(curve)
    if days <= known:
        return curve[:days]
    scale, shape = (grid.reshape(-1, 1) for grid in np.meshgrid(_SCALES, _SHAPES))
    decay = (1 + np.arange(days) / scale) ** -shape
    # The tail is what carries on, so it counts for more.
    weights = weights * np.arange(known) / np.maximum(curve, 0.01 * curve.max())
    weights = weights / weights.sum()
    x = decay[:, :known]
    centred = x - (x @ weights)[:, None]
    slope = np.maximum(centred @ (weights * curve) / (centred**2 @ weights), 0)
    floor = curve @ weights - slope * (x @ weights)
    slope = np.where(floor < 0, x @ (weights * curve) / (x**2 @ weights), slope)
    fits = np.maximum(floor, 0)[:, None] + slope[:, None] * decay
    misfit = (fits[:, :known] - curve) ** 2 @ weights + (1e-9 * curve.max()) ** 2
    # Neighbouring lags share most of their units, so they count as few observations.
    belief = (misfit.min() / misfit) ** 3
    return np.concatenate([curve, belief @ fits[:, known:] / belief.sum()])


def reach_of(active: Floats, unseen: Floats) -> Floats:
    """The different units in the first 0, 1, 2... days, from each day's active units."""
    return np.concatenate([[0.0], np.cumsum(active * unseen)])


def are_first_visits(daily: Floats) -> bool:
    """Whether a table with a row per unit lists returning units, each on the day it first came.

    Such counts fall fast at first and then ever more slowly, which real traffic seldom does.
    """
    weeks = daily[: len(daily) // WEEK * WEEK].reshape(-1, WEEK).sum(axis=1)
    drop = weeks[0] - weeks[1]
    is_clear = drop > max(0.2 * weeks[0], 4 * np.sqrt(weeks[0] + weeks[1]))
    slows = np.all(weeks[2:] < weeks[1] + 0.1 * drop) and np.all(-np.diff(weeks[1:]) < drop)
    return bool(is_clear and slows)
