"""The policies that may be launched, and the parameters that they can tell apart."""

from dataclasses import dataclass

import numpy as np

from armwise.stats.fractions.coding import Coding, Term, frozen_random, independent_rows
from armwise.stats.fractions.model import Model, holds
from armwise.stats.moments import Indices

_MOST_LISTED, _MOST_CANDIDATES, _REPAIRS = 2**16, 4_096, 100


@dataclass(frozen=True)
class Space:
    model: Model
    candidates: Indices  # allowed runs, in order
    is_complete: bool  # whether those are all of them
    coding: Coding  # of the intercept and the terms, less what forbidden runs alone would show
    lost: tuple[Term, ...]  # the terms that lose a column that way

    @classmethod
    def of(cls, model: Model) -> "Space":
        is_listed = model.policy_count <= _MOST_LISTED
        runs = model.policies() if is_listed else _sample(model)
        is_complete = is_listed and len(runs) <= _MOST_CANDIDATES
        terms = ((), *model.terms)
        coding, lost = Coding.of(model.levels, terms), []
        if model.forbidden:
            information = np.zeros((coding.width, coding.width))
            for start in range(0, len(runs), _MOST_CANDIDATES):
                matrix = coding.matrix(runs[start : start + _MOST_CANDIDATES])
                information += matrix.T @ matrix
            kept = independent_rows(information)
            lost = np.unique(np.delete(coding.term, kept)).tolist()
            coding = coding.keeping(kept)
        if len(runs) > _MOST_CANDIDATES:
            runs = runs[np.sort(frozen_random().permutation(len(runs))[:_MOST_CANDIDATES])]
        return cls(model, runs, is_complete, coding, tuple(terms[term] for term in lost))


def _sample(model: Model) -> Indices:
    """Random runs, in which the factors of a broken rule are redrawn until none is broken."""
    random, levels = frozen_random(), np.array(model.levels)

    def draw(rows: int, factors: list[int]) -> Indices:
        return (random.random_sample((rows, len(factors))) * levels[factors]).astype(np.intp)

    runs = draw(_MOST_CANDIDATES, list(range(len(levels))))
    for _ in range(_REPAIRS):
        if model.allows(runs).all():
            break
        for rule in model.forbidden:
            broken, factors = np.flatnonzero(holds(rule, runs)), [factor for factor, _ in rule]
            runs[np.ix_(broken, factors)] = draw(len(broken), factors)
    runs[0] = 0
    return np.unique(runs[model.allows(runs)], axis=0)
