"""What a fraction achieves: its resolution, its aliases, and the runs that would test it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from armwise.designs.factorial.fractions.model import (
    CandidateSet,
    ContrastCoding,
    Term,
    frozen_random,
    independent_rows,
)
from armwise.stats.moments import Floats, Indices, Mask

LONGEST_WORD = 6
# No fraction of up to 1,024 runs with more factors has only longer words than that.
_FEW_FACTORS = 16


def information(coding: ContrastCoding, runs: Indices, shares: Floats) -> Floats:
    """The information matrix per unit."""
    matrix = coding.matrix(runs)
    return np.asarray((matrix.T * shares) @ matrix)


def d_efficiency(coding: ContrastCoding, runs: Indices, shares: Floats) -> float:
    """D-efficiency against the full factorial; 0 if some term cannot be estimated."""
    values = np.linalg.eigvalsh(information(coding, runs, shares))
    return round(float(np.exp(np.log(values).mean())), 9) if values[0] > 1e-10 else 0.0


def inestimable(coding: ContrastCoding, runs: Indices) -> list[int]:
    """The positions of the terms that the runs cannot tell from those before them."""
    kept = independent_rows(coding.matrix(runs).T)
    return [int(term) for term in np.unique(np.delete(coding.term, kept))]


def is_orthogonal(coding: ContrastCoding, runs: Indices, shares: Floats) -> bool:
    """Whether each term's estimate would be the same without the other terms."""
    products = information(coding.centred(runs, shares), runs, shares)
    return bool((np.abs(products[coding.term[:, None] != coding.term]) < 1e-9).all())


def word_lengths(
    levels: Sequence[int], runs: Indices, shares: Floats, longest: int = LONGEST_WORD
) -> list[float]:
    """The generalised word-length pattern (Xu and Wu 2001): A1, A2 and so on.

    Contrasts are taken under the design's own shares of the levels, so A1 is 0, and A2 is 0 if
    the factors are orthogonal. For a regular two-level fraction these are the counts of words.
    """
    indicators = np.column_stack(
        [runs[:, [factor]] == np.arange(count) for factor, count in enumerate(levels)]
    ).astype(float)
    indicators = indicators[:, indicators.any(axis=0)]
    # For two runs, a factor's contrasts multiply to this where they agree, and to -1 elsewhere.
    agreeing = 1 / (shares @ indicators) - 1
    power_sums: list[Floats] = []
    symmetric = [np.ones((len(runs), len(runs)))]
    for length in range(1, min(longest, len(levels)) + 1):
        sign = (-1) ** length
        total = (indicators * (agreeing**length - sign)) @ indicators.T + sign * len(levels)
        power_sums.append(-sign * total)
        # Newton's identities give the sum of those products over each set of factors.
        terms = [p * e for p, e in zip(power_sums, symmetric[::-1], strict=True)]
        symmetric.append(sum(terms[1:], terms[0]) / length)
    return [abs(round(float(shares @ total @ shares), 5)) for total in symmetric[1:]]


def pattern(levels: Sequence[int], runs: Indices, shares: Floats) -> list[float]:
    """The word-length pattern up to six, or up to the shortest word if that is longer."""
    lengths = word_lengths(levels, runs, shares)
    if any(lengths) or len(levels) <= LONGEST_WORD:
        return lengths
    lengths = word_lengths(levels, runs, shares, _FEW_FACTORS)
    return lengths[: shortest_word(lengths) or LONGEST_WORD]


def shortest_word(lengths: Sequence[float]) -> int | None:
    """The resolution; None for a full factorial, which has no word."""
    return next((length for length, count in enumerate(lengths, 1) if count), None)


def equal_shares(runs: Indices) -> Floats:
    return np.full(len(runs), 1 / len(runs))


_ZERO = 1e-9  # of a sum of squares
_MOST_CELLS = 20_000_000  # runs times the columns of the omitted interactions


@dataclass(frozen=True)
class Omitted:
    """The regression of each omitted interaction on the model, over the fitted runs."""

    pairs: tuple[Term, ...]
    model: ContrastCoding
    coding: ContrastCoding  # of the pairs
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
        """Which omitted interactions would make each run's prediction miss."""
        return self.gaps(runs) > _ZERO


@dataclass(frozen=True)
class Aliased:
    """A term, and the two-factor interactions that it is aliased with."""

    term: Term
    complete: tuple[Term, ...]  # pairs that the fitted runs cannot tell from the term
    partial: tuple[tuple[Term, float], ...]  # pairs that bias it, and by what share of their size
    is_estimated: bool = True  # false for a term that is itself an omitted pair


def omitted_pairs(space: CandidateSet, runs: Indices, shares: Floats) -> Omitted | None:
    """Regress the omitted two-factor interactions on the model; None if none or too many."""
    levels, declared = space.model.levels, set(space.model.terms)
    pairs = tuple(p for p in combinations(range(len(levels)), 2) if p not in declared)
    width = sum((levels[a] - 1) * (levels[b] - 1) for a, b in pairs)
    if not 0 < width * len(runs) <= _MOST_CELLS:
        return None
    model = space.coding.centred(runs, shares)
    coding = ContrastCoding.of(levels, pairs).centred(runs, shares)
    matrix, columns = model.matrix(runs), coding.matrix(runs)
    covariance = np.linalg.inv((matrix.T * shares) @ matrix).astype(float)
    slopes = covariance @ ((matrix.T * shares) @ columns)
    misfit = _per_term(shares @ (columns - matrix @ slopes) ** 2, coding) > _ZERO
    return Omitted(pairs, model, coding, columns, slopes, covariance, misfit)


def aliased_terms(space: CandidateSet, omitted: Omitted) -> list[Aliased]:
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
    return found + _aliased_pairs(omitted)


def _strongest_first(pairs: tuple[Term, ...], weights: Floats) -> tuple[tuple[Term, float], ...]:
    weights = weights.round(4)
    order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    return tuple((pairs[pair], float(weights[pair])) for pair in order)


def _aliased_pairs(omitted: Omitted) -> list[Aliased]:
    """Pairs of two-level factors whose columns are the same but for their sign."""
    chains = defaultdict(list)
    single = np.bincount(omitted.coding.term) == 1
    for pair, column in zip(omitted.coding.term, omitted.columns.T, strict=True):
        if single[pair] and omitted.misfit[pair]:
            scaled = np.rint(column / column[0] * 1e6).astype(np.int64)
            chains[scaled.tobytes()].append(omitted.pairs[pair])
    return [Aliased(first, tuple(rest), (), False) for first, *rest in chains.values() if rest]


def _per_term(values: Floats, coding: ContrastCoding) -> Floats:
    return np.add.reduceat(values, np.unique(coding.term, return_index=True)[1], axis=-1)


_MOST_CANDIDATE_CELLS = 5_000_000  # candidates times the columns of the omitted interactions


def unlaunched(space: CandidateSet, runs: Indices) -> Indices:
    """The candidate runs that are not in the design."""
    launched, candidates = set(map(tuple, runs.tolist())), space.candidates
    mirror = (runs[:1] + 1) % space.model.levels
    if not space.is_complete and space.allows(mirror)[0]:
        # A sample would miss a run's opposite, which shows all that two-level factors hide.
        candidates = np.vstack([mirror, candidates[(candidates != mirror).any(axis=1)]])
    return candidates[[tuple(run) not in launched for run in candidates.tolist()]]


def examined(candidates: Indices, omitted: Omitted, fewest: int = 1) -> Indices:
    """The candidates to score: all, or the first and a sample if they are too many."""
    most = max(_MOST_CANDIDATE_CELLS // omitted.coding.width, fewest)
    order = np.r_[0, 1 + frozen_random().permutation(len(candidates) - 1)]
    return np.asarray(candidates[np.sort(order[:most])])


def choose_held_out(candidates: Indices, omitted: Omitted | None, count: int) -> Indices:
    """Choose validation runs greedily, each exposing the most interactions that are still hidden.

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
