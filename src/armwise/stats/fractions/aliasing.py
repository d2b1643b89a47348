"""What becomes of the two-factor interactions that a model leaves out."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from armwise.stats.fractions.coding import Coding, Term
from armwise.stats.fractions.space import Space
from armwise.stats.moments import Floats, Indices, Mask

_ZERO = 1e-9  # of a sum of squares
_MOST_CELLS = 20_000_000  # runs times the columns of the omitted interactions


@dataclass(frozen=True)
class Omitted:
    """The regression of each omitted interaction on the model, over the fitted runs."""

    pairs: tuple[Term, ...]
    model: Coding
    coding: Coding  # of the pairs
    columns: Floats  # the pairs' contrasts in the fitted runs
    slopes: Floats  # the alias matrix: a row per column of the model
    covariance: Floats  # of the model's coefficients, for one unit
    misfit: Mask  # the pairs that would show as lack of fit among the fitted runs

    def per_pair(self, squares: Floats) -> Floats:
        """Average the last axis over each pair's contrasts."""
        return _per_term(squares, self.coding) / np.bincount(self.coding.term)

    def gaps(self, runs: Indices) -> Floats:
        """The squared error of predicting each run, were each pair to interact by one."""
        return self.per_pair(
            (self.coding.matrix(runs) - self.model.matrix(runs) @ self.slopes) ** 2
        )

    def exposed_by(self, runs: Indices) -> Mask:
        return self.gaps(runs) > _ZERO


@dataclass(frozen=True)
class Aliased:
    term: Term
    complete: tuple[Term, ...]  # pairs that the fitted runs cannot tell from the term
    partial: tuple[tuple[Term, float], ...]  # pairs that bias it, and by what share of their size
    is_estimated: bool = True  # false for a term that is itself an omitted pair


def omitted_pairs(space: Space, runs: Indices, shares: Floats) -> Omitted | None:
    """None if the model omits no pair, or more than can be traced."""
    levels, declared = space.model.levels, set(space.model.terms)
    pairs = tuple(p for p in combinations(range(len(levels)), 2) if p not in declared)
    width = sum((levels[a] - 1) * (levels[b] - 1) for a, b in pairs)
    if not 0 < width * len(runs) <= _MOST_CELLS:
        return None
    model = space.coding.centred(runs, shares)
    coding = Coding.of(levels, pairs).centred(runs, shares)
    matrix, columns = model.matrix(runs), coding.matrix(runs)
    covariance = np.linalg.inv((matrix.T * shares) @ matrix).astype(float)
    slopes = covariance @ ((matrix.T * shares) @ columns)
    misfit = _per_term(shares @ (columns - matrix @ slopes) ** 2, coding) > _ZERO
    return Omitted(pairs, model, coding, columns, slopes, covariance, misfit)


def aliased_terms(space: Space, omitted: Omitted) -> list[Aliased]:
    """The model's terms that some pair biases, then the pairs that only mirror one another."""
    terms, pairs = ((), *space.model.terms), omitted.pairs
    weights = np.zeros((len(terms), len(pairs)))
    np.add.at(weights, omitted.model.term, omitted.per_pair(omitted.slopes**2))
    weights[0] = 0
    others = weights > _ZERO
    for position, pair in enumerate(pairs):
        # A factor's effect averages over the other's levels, so their own interaction is no alias.
        others[[1 + factor for factor in pair], position] = False
    complete = others & (others.sum(axis=0) == 1) & ~omitted.misfit
    found = [
        Aliased(
            term,
            tuple(pairs[pair] for pair in np.flatnonzero(complete[row])),
            _strongest_first(pairs, np.sqrt(weights[row]) * (others[row] & ~complete[row])),
        )
        for row, term in enumerate(terms)
        if others[row].any()
    ]
    return found + _mirrored(omitted)


def _strongest_first(pairs: tuple[Term, ...], weights: Floats) -> tuple[tuple[Term, float], ...]:
    weights = weights.round(4)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return tuple((pairs[pair], float(weights[pair])) for pair in order)


def _mirrored(omitted: Omitted) -> list[Aliased]:
    """Pairs of two-level factors whose columns are the same but for their sign."""
    chains = defaultdict(list)
    single = np.bincount(omitted.coding.term) == 1
    for pair, column in zip(omitted.coding.term, omitted.columns.T, strict=True):
        if single[pair] and omitted.misfit[pair]:
            scaled = np.rint(column / column[0] * 1e6).astype(np.int64)
            chains[scaled.tobytes()].append(omitted.pairs[pair])
    return [Aliased(first, tuple(rest), (), False) for first, *rest in chains.values() if rest]


def _per_term(values: Floats, coding: Coding) -> Floats:
    return np.add.reduceat(values, np.unique(coding.term, return_index=True)[1], axis=-1)
