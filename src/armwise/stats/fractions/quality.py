"""What a finished design achieves, from its runs and their shares alone."""

from collections.abc import Sequence

import numpy as np

from armwise.stats.fractions.coding import Coding, independent_rows
from armwise.stats.moments import Floats, Indices

LONGEST_WORD = 6
# No fraction of up to 1,024 runs with more factors has only longer words than that.
_FEW_FACTORS = 16


def information(coding: Coding, runs: Indices, shares: Floats) -> Floats:
    matrix = coding.matrix(runs)
    return np.asarray((matrix.T * shares) @ matrix)


def d_efficiency(coding: Coding, runs: Indices, shares: Floats) -> float:
    """Against the full factorial with as many units; 0 if some term cannot be estimated."""
    values = np.linalg.eigvalsh(information(coding, runs, shares))
    return round(float(np.exp(np.log(values).mean())), 9) if values[0] > 1e-10 else 0.0


def inestimable(coding: Coding, runs: Indices) -> list[int]:
    """The positions of the terms that the runs cannot tell from those before them."""
    kept = independent_rows(coding.matrix(runs).T)
    return [int(term) for term in np.unique(np.delete(coding.term, kept))]


def is_orthogonal(coding: Coding, runs: Indices, shares: Floats) -> bool:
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
    """The word lengths up to six, or up to the shortest word if that is longer."""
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
