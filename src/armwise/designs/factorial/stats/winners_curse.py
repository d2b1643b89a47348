"""How much better the best-looking policy looks than it is."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from armwise.designs.factorial.stats.policy_space import PolicySpace
from armwise.stats.inference import Difference
from armwise.stats.moments import Floats, Indices

# An option this many standard errors from the winner's was never in the running.
_OUT_OF_REACH, _MOST_RIVALS = 4.0, 256
# Choosing on two thirds of the units adds this much noise, in standard errors.
_CHOOSING_NOISE = 0.5**0.5
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWS_AT_ONCE = 20_000, 400_000, 10_000


@dataclass(frozen=True)
class Luck:
    """The winner's curse. All of it is about a gain, for which higher is better."""

    bias: float
    _errors: Floats | None  # draws of the largest error among the rivals, in standard errors

    def stretch(self, alpha: float) -> float:
        """The factor by which an interval of the winner's must reach further toward less gain."""
        if self._errors is None:
            return 1.0
        return max(float(np.quantile(self._errors, 1 - alpha / 2) / -ndtri(alpha / 2)), 1.0)

    def reach(self, change: Difference, direction: int, alpha: float) -> float:
        """How far the winner's interval reaches toward less gain."""
        # One comparison at this level errs as often as the search does at alpha.
        level = float(2 * ndtr(self.stretch(alpha) * ndtri(alpha / 2)))
        own = abs(change.interval(level)[direction < 0] - change.estimate)
        if self._errors is None:
            return own
        return max(own, float(-stdtrit(change.df, level / 2)) * _error(change))

    def p_value(self, change: Difference, direction: int) -> float:
        gain = direction * change.estimate
        if self._errors is None or gain <= 0:
            return change.p_value
        plain = max(change.p_value, float(2 * stdtr(change.df, -gain / _error(change))))
        score = -ndtri(plain / 2)
        beyond = np.count_nonzero(self._errors >= score)
        if not beyond:
            # Past the last draw, the tail falls off as a normal one does.
            tail = ndtr(-score) / ndtr(-self._errors.max()) / len(self._errors)
            return max(float(2 * tail), plain)
        return float(np.clip(2 * beyond / len(self._errors), plain, 1))


def _error(change: Difference) -> float:
    """Skew may not shorten a winner's reach: the search finds the arms that drew extreme units."""
    return max(change.std_error, change.pooled_error)


def luck_of(
    space: PolicySpace,
    winner: Indices,
    change: Floats,
    coefficients: Floats,
    covariance: Floats,
    alpha: float,
    seed: int,
) -> Luck:
    """`change` is the winner's terms less the reference's; extra columns follow the space's.

    The bias comes from splitting the units many times, choosing a policy on two thirds and valuing
    it on the rest. The parts' estimates lie to either side of the whole's by a draw of its noise,
    so no split needs a refit.
    """
    rivals = []
    for choice in space.choices:
        own = (choice.runs[:, choice.factors] == winner[list(choice.factors)]).all(axis=1)
        gaps = np.pad(
            choice.terms - choice.terms[own], ((0, 0), (0, len(change) - len(space.columns)))
        )
        errors = np.sqrt(((gaps @ covariance) * gaps).sum(axis=1))
        distance = np.abs(gaps @ coefficients) / np.where(errors > 0, errors, np.inf)
        near = np.argsort(distance, kind="stable")[:_MOST_RIVALS]
        if len(near := near[distance[near] < _OUT_OF_REACH]) > 1:
            rivals.append(gaps[near])
    error = float(np.sqrt(change @ covariance @ change))
    if not rivals or not error:
        return Luck(0.0, None)

    sizes, vectors = np.linalg.eigh(covariance)
    root = (vectors * np.sqrt(np.maximum(sizes, 0))) @ vectors.T
    random = np.random.default_rng([seed, 11])
    batches = int(np.clip(1_000 / alpha, _FEWEST_DRAWS, _MOST_DRAWS)) // _DRAWS_AT_ONCE
    bias, largest = 0.0, []
    for _ in range(batches):
        noise = random.standard_normal((_DRAWS_AT_ONCE // 2, len(root))) @ root
        noise = np.vstack([noise, -noise])
        total = noise @ change
        for gaps in rivals:
            looks, moves = gaps @ coefficients, noise @ gaps.T
            chosen = (looks + _CHOOSING_NOISE * moves).argmax(axis=1)
            on_the_rest = looks[chosen] - moves[np.arange(len(moves)), chosen] / _CHOOSING_NOISE
            bias += (looks.max() - on_the_rest.mean()) / batches
            total += moves.max(axis=1)
        largest.append(total / error)
    return Luck(max(float(bias), 0.0), np.concatenate(largest))
