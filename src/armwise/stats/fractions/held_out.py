"""Choosing the runs that are launched only to test the model."""

import numpy as np

from armwise.stats.fractions.aliasing import Omitted
from armwise.stats.fractions.coding import frozen_random
from armwise.stats.fractions.space import Space
from armwise.stats.moments import Indices

_MOST_CELLS = 5_000_000  # candidates times the columns of the omitted interactions


def unlaunched(space: Space, runs: Indices) -> Indices:
    launched, candidates = set(map(tuple, runs.tolist())), space.candidates
    mirror = (runs[:1] + 1) % space.model.levels
    if not space.is_complete and space.allows(mirror)[0]:
        # A sample would miss a run's opposite, which shows all that two-level factors hide.
        candidates = np.vstack([mirror, candidates[(candidates != mirror).any(axis=1)]])
    return candidates[[tuple(run) not in launched for run in candidates.tolist()]]


def examined(candidates: Indices, omitted: Omitted, fewest: int = 1) -> Indices:
    """All of them, or the first and a sample where that would take too long."""
    most = max(_MOST_CELLS // omitted.coding.width, fewest)
    order = np.r_[0, 1 + frozen_random().permutation(len(candidates) - 1)]
    return np.asarray(candidates[np.sort(order[:most])])


def choose_held_out(candidates: Indices, omitted: Omitted | None, count: int) -> Indices:
    """One at a time, the run that exposes the most interactions that nothing else would show.

    Ties go to the run that exposes the most of all, and then to the one that does so most plainly.
    """
    if omitted is None or not count:
        # A run with many levels off the baseline is where higher interactions would show.
        return candidates[np.argsort(-(candidates > 0).sum(axis=1), kind="stable")[:count]]
    candidates = examined(candidates, omitted, count)
    exposed, matrix = omitted.exposed_by(candidates), omitted.model.matrix(candidates)
    variance = len(omitted.columns) + np.einsum("ij,ij->i", matrix @ omitted.covariance, matrix)
    plainness = np.sqrt(omitted.gaps(candidates) / variance[:, None]).sum(axis=1).round(7)
    is_free = np.full(len(candidates), True)
    unexposed, chosen = np.full(len(omitted.pairs), True), []
    for _ in range(count):
        new, hidden = exposed[:, unexposed], exposed[:, unexposed & ~omitted.misfit]
        best = np.lexsort([-plainness, -new.sum(axis=1), -hidden.sum(axis=1), ~is_free])[0]
        chosen.append(best)
        is_free[best] = False
        unexposed &= ~exposed[best]
    return candidates[chosen]
