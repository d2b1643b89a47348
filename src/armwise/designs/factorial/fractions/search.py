"""The best fraction of a given size, or the smallest that works."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from armwise.designs.factorial.fractions import quality
from armwise.designs.factorial.fractions.arrays import (
    TAGUCHI,
    arrays_of,
    column_levels_for,
    imbalance,
    placements,
    prime_power,
    taguchi,
)
from armwise.designs.factorial.fractions.model import CandidateSet, frozen_random, independent_rows
from armwise.designs.factorial.fractions.regular import (
    ASSURED_RUNS,
    columns_needed,
    joined_runs,
    least_aberration,
    regular_runs,
)
from armwise.stats.moments import Floats, Indices

# The search is bounded by arithmetic, not by a clock, so that every machine finds the same design.
_EFFORT, _STEP_OVERHEAD = 3e9, 400_000
_MOST_STARTS, _FEW_CANDIDATES = 40, 512


def d_optimal(space: CandidateSet, size: int, effort: float = 1.0) -> Indices:
    """A D-optimal design by Fedorov exchange. Runs may repeat, and include an allowed baseline.

    `size` is at least the number of parameters. `effort` scales the length of the search.
    """
    random, left = frozen_random(), effort * _EFFORT
    matrix = space.coding.matrix(space.candidates)
    baseline = np.zeros((1, len(space.model.levels)), dtype=np.intp)
    fixed = baseline[space.allows(baseline)]
    pool, rows = np.r_[fixed, space.candidates], np.r_[space.coding.matrix(fixed), matrix]
    best, best_score = baseline, -np.inf
    for _ in range(_MOST_STARTS):
        order = np.r_[: len(fixed), len(fixed) + random.permutation(len(matrix))]
        spanning = order[independent_rows(rows[order])]
        runs = pool[np.resize(np.r_[spanning, order[~np.isin(order, spanning)]], size)]
        left -= _exchange(space, runs, len(fixed), matrix, left)
        coded = space.coding.matrix(runs)
        score = np.linalg.slogdet(coded.T @ coded)[1]
        if score > best_score + 1e-7:
            best, best_score = runs, score
        if left <= 0:
            break
    return best


def _exchange(
    space: CandidateSet, runs: Indices, fixed: int, matrix: Floats, budget: float
) -> float:
    """Exchange runs in place until none gains or the budget ends. Returns the work done."""
    coding, work, gained = space.coding, 0.0, True
    is_small = space.is_complete and len(matrix) <= _FEW_CANDIDATES
    moves = [(f, step) for f, count in enumerate(space.model.levels) for step in range(1, count)]
    steps = np.zeros((len(moves), runs.shape[1]), dtype=np.intp)
    steps[np.arange(len(moves)), [f for f, _ in moves]] = [step for _, step in moves]
    while gained:
        coded, gained = coding.matrix(runs), False
        inverse = np.linalg.pinv(coded.T @ coded, hermitian=True)
        for row in range(fixed, len(runs)):
            if work > budget:
                return work
            options, new = space.candidates, matrix
            if not is_small:
                options = (runs[row] + steps) % space.model.levels
                options = np.r_[runs[row : row + 1], options[space.allows(options)]]
                new = coding.matrix(options)
            work += _STEP_OVERHEAD + new.size * (coding.width + 50)
            old, projected = coded[row], new @ inverse
            # Fedorov's ratio of the determinants after and before the exchange.
            ratio = (1 + np.einsum("ij,ij->i", projected, new)) * (1 - old @ inverse @ old)
            ratio += (projected @ old) ** 2
            # The first of near ties, so that rounding cannot decide.
            choice = int(np.argmax(ratio >= ratio.max() * (1 - 1e-7)))
            if ratio[choice] > 1 + 1e-6:
                for vector, sign in ((new[choice], 1), (old, -1)):
                    moved = inverse @ vector
                    inverse -= sign * np.outer(moved, moved) / (1 + sign * vector @ moved)
                runs[row], coded[row], gained = options[choice], new[choice], True
    return work


Construction = Literal[
    "full", "regular", "plackett-burman", "taguchi", "orthogonal-array", "d-optimal", "crossed"
]
_NEARLY_AS_EFFICIENT = 0.95


@dataclass(frozen=True)
class Fraction:
    """The runs of a design, and how they were constructed."""

    runs: Indices  # which may repeat
    construction: Construction
    is_least_aberration: bool = False  # among regular fractions, assuredly


def full(space: CandidateSet) -> Fraction:
    """The full factorial."""
    return Fraction(space.candidates, "full")


def of_size(space: CandidateSet, size: int) -> Fraction:
    """An orthogonal design of `size` runs if one is found, or else a D-optimal one."""
    return orthogonal(space, size) or Fraction(d_optimal(space, size), "d-optimal")


def smallest(space: CandidateSet, most: int) -> Fraction:
    """The smallest orthogonal design, if it has up to half more runs than parameters, or four more.

    Otherwise, the smallest D-optimal design in that range that is nearly as efficient as any.
    """
    fewest = space.coding.width
    sizes = range(fewest, min(max(fewest + 4, fewest * 3 // 2), most) + 1)
    for size in sizes:
        if found := orthogonal(space, size):
            return found
    tried = sorted({fewest, *np.linspace(fewest + 1, sizes[-1], 4, dtype=int).tolist()} & {*sizes})
    designs = [d_optimal(space, size, effort=1 / len(tried)) for size in tried]
    scores = [_efficiency(space, runs) for runs in designs]
    enough = np.array(scores) >= _NEARLY_AS_EFFICIENT * max(scores)
    return of_size(space, tried[np.argmax(enough)])


def of_resolution(space: CandidateSet, resolution: int, most: int) -> Fraction | None:
    """The smallest design found with this resolution; regular if all factors have two levels."""
    levels = sorted(space.model.levels, reverse=True)
    # Every combination of so many factors must occur; and Rao's bound counts what is estimable.
    contrasts = np.poly(1 - np.array(levels))[: (resolution + 1) // 2].sum()
    cells = math.prod(levels[: resolution - 1])
    for size in range(max(space.coding.width, cells, round(contrasts)), most + 1):
        could_fit = size % cells == 0 or prime_power(size) or resolution == 3
        if levels[0] == 2:
            could_fit = size.bit_count() == 1
        if could_fit and (found := orthogonal(space, size, resolution)):
            return found
    return None


def on_array(space: CandidateSet, name: str) -> Fraction | None:
    """The best placing of the factors on a Taguchi array; None if they do not fit."""
    array, (size, shape) = taguchi(name), TAGUCHI[name]
    # Where all columns are sums of a few, they can be joined and their interactions placed.
    is_regular = len(shape) == 1 and 4 not in shape and prime_power(size) is not None
    found = _best(space, _regular(space, size)) if is_regular else None
    tries = placements(array, space.model.levels, _tries(space, size))
    found = found or _best(space, (Fraction(runs, "taguchi") for runs in tries))
    return found and Fraction(found.runs, "taguchi", found.is_least_aberration)


def crossed(inner: Indices, outer: Indices, order: Indices) -> Fraction:
    """Every inner run with every outer one. `order` arranges their factors, inner then outer."""
    runs = np.column_stack([inner.repeat(len(outer), axis=0), np.tile(outer, (len(inner), 1))])
    return Fraction(runs[:, order], "crossed")


def orthogonal(space: CandidateSet, size: int, resolution: int = 3) -> Fraction | None:
    """The best orthogonal design of `size` runs; None if none is found."""
    if space.is_complete and size >= len(space.candidates):
        return full(space)
    if space.model.forbidden:
        return None
    regular = _best(space, _regular(space, size, resolution), resolution)
    if regular and _efficiency(space, regular.runs) == 1:
        return regular
    return _best(space, [*filter(None, [regular]), *_from_arrays(space, size)], resolution)


def _regular(space: CandidateSet, size: int, resolution: int = 3) -> Iterator[Fraction]:
    model, factored = space.model, prime_power(size)
    if factored is None or columns_needed(model, factored[0]) > size:
        return
    prime, tries = factored[0], _tries(space, size)
    if prime == max(model.levels) == 2:
        columns = least_aberration(size, len(model.levels))
        is_assured = size <= ASSURED_RUNS
        if not model.interactions:
            yield Fraction(regular_runs(size, columns), "regular", is_assured)
            return
        for runs in joined_runs(model, prime, size, resolution, tries, among=columns):
            yield Fraction(runs, "regular", is_assured)
    construction: Construction = "regular" if set(model.levels) == {prime} else "orthogonal-array"
    for runs in joined_runs(model, prime, size, resolution, tries):
        yield Fraction(runs, construction)


def _from_arrays(space: CandidateSet, size: int) -> Iterator[Fraction]:
    """Candidate designs from the two arrays whose columns need the least collapsing."""
    levels = space.model.levels
    losses = [
        (round(sum(map(imbalance, levels, hosts)), 6), array)
        for array in arrays_of(size)
        if (hosts := column_levels_for(array, levels))
    ]
    for _, array in sorted(losses, key=lambda pair: pair[0])[:2]:
        is_hadamard = array.levels == (2,) * (size - 1)
        for runs in placements(array, levels, _tries(space, size)):
            yield Fraction(runs, "plackett-burman" if is_hadamard else "orthogonal-array")


def _best(
    space: CandidateSet, fractions: Iterable[Fraction], resolution: int = 3
) -> Fraction | None:
    """The best orthogonal fraction: by efficiency, then fewest repeats, then least aberration."""
    ranked = []
    for fraction in fractions:
        runs, shares = fraction.runs, quality.equal_shares(fraction.runs)
        if quality.is_orthogonal(space.coding, runs, shares) and (
            score := _efficiency(space, runs)
        ):
            words = quality.word_lengths(space.model.levels, runs, shares, max(resolution, 5))
            if not any(words[: resolution - 1]):
                distinct = len(np.unique(runs, axis=0))
                ranked.append(((-round(score, 6), -distinct, words), fraction))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _efficiency(space: CandidateSet, runs: Indices) -> float:
    return quality.d_efficiency(space.coding, runs, quality.equal_shares(runs))


def _tries(space: CandidateSet, size: int) -> int:
    """The number of random tries, which is lower where each takes longer to score."""
    return int(np.clip(40_000_000 // (size**2 * (space.coding.width + 40)), 2, 60))
