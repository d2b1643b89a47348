"""The joint test that no factor's effect changes with any feature."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.balance import ChiSquared
from armwise.stats.design import independent
from armwise.stats.learning.sample import Table
from armwise.stats.moments import Floats
from armwise.stats.policies.groups import Outcomes

_NUMBERS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Heterogeneity:
    test: ChiSquared
    robust: float  # the statistic with each unit's own variance
    scores: Floats  # (terms, features): each product's own z, signed


def heterogeneity(units: Outcomes, terms: Floats, features: Table) -> Heterogeneity | None:
    """The weaker of two score tests, as in `Misfit`.

    One takes each unit's own residual for its variance, which is too small where a rare outcome
    misses a rare label. The other spreads the residuals over the arms as randomisation would.
    """
    width, count = features.shape[1], len(units.arm)
    size = terms.shape[1] * width
    step = max(_NUMBERS_AT_ONCE // (size + len(terms) + width), 1)
    parts = [slice(start, start + step) for start in range(0, count, step)]
    terms = terms - terms[units.arm].mean(axis=0)

    def columns(part: slice) -> tuple[Floats, Floats]:
        arm, own = units.arm[part], features[part]
        products = (terms[arm][:, :, None] * own[:, None, :]).reshape(len(arm), size)
        return np.hstack([np.eye(len(terms))[arm], own]), products

    known = len(terms) + width
    bread, outcome = np.zeros((known, known + size)), units.linear
    totals = np.zeros(known)
    for part in parts:
        plain, products = columns(part)
        bread += (plain.T * units.denominator[part]) @ np.hstack([plain, products])
        totals += plain.T @ outcome[part]
    inverse = np.linalg.pinv(bread[:, :known], 1e-12)
    solution, explained = inverse @ totals, inverse @ bread[:, known:]

    score, variance, spread = np.zeros(size), np.zeros((size, size)), np.zeros(size)
    centre, noise = features.mean(axis=0, dtype=float), np.zeros((width, width))
    for part in parts:
        plain, products = columns(part)
        residuals = outcome[part] - units.denominator[part] * (plain @ solution)
        weighted = (features[part] - centre) * residuals[:, None]
        noise += weighted.T @ weighted
        spread += residuals**2 @ products**2
        products = (products - plain @ explained) * residuals[:, None]
        score += products.sum(axis=0)
        variance += products.T @ products
    varies = np.diag(variance) > 1e-9 * spread + 1e-20 * np.sum(units.numerator**2)
    kept = np.flatnonzero(varies)
    kept = kept[independent(variance[np.ix_(kept, kept)][None])]
    if not len(kept):
        return None
    errors = np.sqrt(np.where(varies, np.diag(variance), np.inf))
    shares = np.bincount(units.arm, minlength=len(terms)) / count
    shuffled, scores = np.kron((terms.T * shares) @ terms, noise), score / errors
    robust, randomised = (
        float(
            scores[kept]
            @ np.linalg.solve((one / np.outer(errors, errors))[np.ix_(kept, kept)], scores[kept])
        )
        for one in (variance, shuffled + 1e-9 * variance)
    )
    test = ChiSquared(min(robust, randomised), len(kept))
    return Heterogeneity(test, robust, scores.reshape(-1, width))
