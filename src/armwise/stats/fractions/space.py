"""The policies that may be launched, and the parameters that they can tell apart."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armwise.stats.fractions.coding import Coding, Term, frozen_random, independent_rows
from armwise.stats.fractions.model import Model, holds
from armwise.stats.moments import Indices, Mask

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
        if len(runs) > _MOST_CANDIDATES and is_listed:
            runs = runs[frozen_random().permutation(len(runs))]
            runs = np.unique(np.r_[runs[:_MOST_CANDIDATES], _witnesses(model, runs)], axis=0)
        return cls(model, runs, is_complete, coding, tuple(terms[term] for term in lost))

    def allows(self, runs: Indices) -> Mask:
        """The model's `allows`, in one step for a few runs and many rules."""
        factors, levels = self._rules
        return np.asarray(~(runs[:, factors] == levels).all(axis=2).any(axis=1))

    @cached_property
    def _rules(self) -> Indices:
        rules = self.model.forbidden
        longest = max(map(len, rules), default=1)
        padded = np.array([(rule * longest)[:longest] for rule in rules], dtype=np.intp)
        return padded.reshape(len(rules), longest, 2).transpose(2, 0, 1)


def _witnesses(model: Model, runs: Indices) -> Indices:
    """A run for each column of the model, and the simplest ones, which a sample could miss."""
    first = [np.argmax(holds(setting, runs)) for setting in model.columns]
    simplest = np.zeros((len(model.columns), len(model.levels)), dtype=np.intp)
    for run, setting in zip(simplest, model.columns, strict=True):
        for factor, level in setting:
            run[factor] = level
    return np.vstack([runs[first], simplest[model.allows(simplest)]])


def _sample(model: Model) -> Indices:
    """Random runs, in which the factors of a broken rule are redrawn until none is broken."""
    random, levels = frozen_random(), np.array(model.levels)

    def draw(rows: int, factors: list[int]) -> Indices:
        return np.asarray(random.random_sample((rows, len(factors))) * levels[factors], np.intp)

    runs = draw(_MOST_CANDIDATES, list(range(len(levels))))
    for _ in range(_REPAIRS):
        if model.allows(runs).all():
            break
        for rule in model.forbidden:
            broken, factors = np.flatnonzero(holds(rule, runs)), [factor for factor, _ in rule]
            runs[broken[:, None], factors] = draw(len(broken), factors)
    runs = np.r_[runs, _witnesses(model, runs)]
    return np.unique(runs[model.allows(runs)], axis=0)
