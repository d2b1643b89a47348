"""How many of the coming days' units a running test has not met yet."""

import numpy as np
from scipy.special import softmax, xlogy

from armwise.stats.moments import Floats, Mask

_SCALES = np.geomspace(0.03, 300, 48)  # in days of usual traffic
_SHAPES = np.geomspace(1, 12, 12)
_FLOORS = np.linspace(0, 1, 21) ** 2  # the share of units that come once and never again
_NEGLIGIBLE = 1e-4


def coming_newcomers(active: Floats, new: Floats, coming: Floats) -> Floats:
    """From each past day's units and those of them that were new, and each coming day's units.

    The new share is taken to fall with the visits v so far as f + (1 - f) (1 + v / a) ** -b. That
    is the curve of a steady flow of newcomers beside regulars with gamma-distributed rates. Many
    curves fit a few days almost alike, so they are averaged by their likelihood.
    """
    visits = np.cumsum(np.concatenate([[0.0], active, coming]))[:-1] / active.mean()
    scale, shape, floor = (x.reshape(-1, 1) for x in np.meshgrid(_SCALES, _SHAPES, _FLOORS))

    def shares(curves: Mask, days: slice) -> Floats:
        decay = (1 + visits[days] / scale[curves]) ** -shape[curves]
        return np.asarray(floor[curves] + (1 - floor[curves]) * decay)

    fitted = (
        np.clip(shares(np.ones(len(floor), dtype=bool), slice(len(active))), 1e-9, 1 - 1e-9)
        * active
        + 1e-12
    )
    old = active - new
    deviance = 2 * (xlogy(new, new / fitted) + xlogy(old, old / (active - fitted + 2e-12))).sum(
        axis=1
    )
    # Real days stray further from any curve than chance allows.
    belief = softmax(-deviance / 2 / max(deviance.min() / max(len(active) - 4, 1), 1.0))
    likely = belief > _NEGLIGIBLE * belief.max()
    return np.asarray(
        coming * (belief[likely] @ shares(likely, slice(len(active), None))) / belief[likely].sum()
    )
