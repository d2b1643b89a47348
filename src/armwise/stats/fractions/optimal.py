"""D-optimal designs, by exchanging one run at a time."""

import numpy as np

from armwise.stats.fractions.coding import frozen_random, independent_rows
from armwise.stats.fractions.space import Space
from armwise.stats.moments import Floats, Indices

# The search is bounded by arithmetic, not by a clock, so that every machine finds the same design.
_EFFORT, _STEP_OVERHEAD = 3e9, 400_000
_MOST_STARTS, _FEW_CANDIDATES = 40, 512


def d_optimal(space: Space, size: int, effort: float = 1.0) -> Indices:
    """`size` runs, which may repeat; the baseline is one if it is allowed.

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
        left -= _improve(space, runs, len(fixed), matrix, left)
        coded = space.coding.matrix(runs)
        score = np.linalg.slogdet(coded.T @ coded)[1]
        if score > best_score + 1e-7:
            best, best_score = runs, score
        if left <= 0:
            break
    return best


def _improve(space: Space, runs: Indices, fixed: int, matrix: Floats, budget: float) -> float:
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
