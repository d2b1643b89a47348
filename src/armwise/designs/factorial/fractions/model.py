"""The terms of a factorial model. A run is a row of level numbers, with 0 the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np

from armwise.stats.moments import Floats, Indices, Mask

Setting = tuple[tuple[int, int], ...]  # (factor, level) pairs that all hold


@dataclass(frozen=True)
class FactorialModel:
    """A factorial model: its factors, its interactions and its forbidden combinations."""

    levels: tuple[int, ...]  # how many each factor has
    interactions: tuple[tuple[int, ...], ...] = ()
    forbidden: tuple[Setting, ...] = ()

    @cached_property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        """The main effects, then each interaction and those that it contains."""
        contained = {
            part
            for interaction in self.interactions
            for size in range(2, len(interaction) + 1)
            for part in combinations(sorted(interaction), size)
        }
        ordered = sorted(contained, key=lambda term: (len(term), term))
        return (*((factor,) for factor in range(len(self.levels))), *ordered)

    @cached_property
    def columns(self) -> tuple[Setting, ...]:
        """What each column of `matrix` indicates; the intercept, first, is the empty setting."""
        settings = [
            tuple(zip(term, levels, strict=True))
            for term in self.terms
            for levels in product(*(range(1, self.levels[factor]) for factor in term))
        ]
        return ((), *settings)

    @property
    def policy_count(self) -> int:
        """The number of combinations of levels, forbidden ones included."""
        return math.prod(self.levels)

    def matrix(self, runs: Indices) -> Floats:
        return np.column_stack([holds(setting, runs) for setting in self.columns]).astype(float)

    def allows(self, runs: Indices) -> Mask:
        allowed = np.full(len(runs), True)
        for setting in self.forbidden:
            allowed &= ~holds(setting, runs)
        return allowed

    def policies(self) -> Indices:
        """Every allowed run, the last factor changing fastest. Check `policy_count` first."""
        runs = np.indices(self.levels).reshape(len(self.levels), -1).T
        return np.asarray(runs[self.allows(runs)])


def holds(setting: Setting, runs: Indices) -> Mask:
    """Which runs have all the levels of a setting."""
    met = np.full(len(runs), True)
    for factor, level in setting:
        met &= runs[:, factor] == level
    return met


Term = tuple[int, ...]


@dataclass(frozen=True)
class ContrastCoding:
    """Orthonormal Helmert contrasts for a model's terms."""

    contrasts: Floats  # a row per level; a column per contrast of any factor, then one of ones
    factor: Indices  # whose contrast each of those is
    parts: Indices  # for each column of `matrix`, the contrasts whose product it is
    term: Indices  # for each column of `matrix`, its term's position

    @classmethod
    def of(cls, levels: Sequence[int], terms: Sequence[Term]) -> "ContrastCoding":
        """The empty term is the intercept."""
        first = np.cumsum([0, *(count - 1 for count in levels)]).tolist()
        contrasts = np.ones((max(levels), first[-1] + 1))
        for start, count in zip(first, levels, strict=False):
            for step in range(1, count):
                helmert = np.r_[-np.ones(step), step, np.zeros(max(levels) - step - 1)]
                contrasts[:, start + step - 1] = helmert * np.sqrt(count / (step * (step + 1)))
        factor = np.r_[np.repeat(np.arange(len(levels)), np.diff(first)), 0]
        order = max(map(len, terms))
        columns = [
            (position, *parts, *[first[-1]] * (order - len(term)))
            for position, term in enumerate(terms)
            for parts in product(*(range(first[f], first[f + 1]) for f in term))
        ]
        table = np.array(columns, dtype=np.intp)
        return cls(contrasts, factor, table[:, 1:], table[:, 0])

    @property
    def width(self) -> int:
        return len(self.term)

    def matrix(self, runs: Indices) -> Floats:
        values = self._values(runs)
        columns = values[:, self.parts[:, 0]]
        for part in self.parts.T[1:]:
            columns *= values[:, part]
        return columns

    def keeping(self, columns: Indices) -> "ContrastCoding":
        """The coding with only these columns."""
        return replace(self, parts=self.parts[columns], term=self.term[columns])

    def centred(self, runs: Indices, shares: Floats) -> "ContrastCoding":
        """Centre the contrasts in a design, whose levels may have unequal shares."""
        means = shares @ self._values(runs)
        return replace(self, contrasts=self.contrasts - np.r_[means[:-1], 0])

    def _values(self, runs: Indices) -> Floats:
        return self.contrasts[runs[:, self.factor], np.arange(len(self.factor))]


def independent_rows(rows: Floats) -> Indices:
    """The positions of the rows that those before them do not span."""
    basis = np.empty((min(rows.shape), rows.shape[1]))
    kept: list[int] = []
    for position, row in enumerate(rows):
        known = basis[: len(kept)]
        rest = row - (known @ row) @ known
        if rest @ rest > 1e-10 * max(row @ row, 1):
            rest -= (known @ rest) @ known
            basis[len(kept)] = rest / np.linalg.norm(rest)
            kept.append(position)
            if len(kept) == len(basis):
                break
    return np.array(kept, dtype=np.intp)


def frozen_random() -> np.random.RandomState:
    """A generator whose draws NumPy will never change, so that users' designs stay the same."""
    return np.random.RandomState(0)


_MOST_LISTED, _MOST_CANDIDATES, _REPAIRS = 2**16, 4_096, 100


@dataclass(frozen=True)
class CandidateSet:
    """The candidate set of a design: the allowed runs, and the terms that they can estimate."""

    model: FactorialModel
    candidates: Indices  # allowed runs, in order
    is_complete: bool  # whether those are all of them
    coding: (
        ContrastCoding  # of the intercept and the terms, less what forbidden runs alone would show
    )
    lost: tuple[Term, ...]  # the terms that lose a column that way

    @classmethod
    def of(cls, model: FactorialModel) -> "CandidateSet":
        is_listed = model.policy_count <= _MOST_LISTED
        runs = model.policies() if is_listed else _sample(model)
        is_complete = is_listed and len(runs) <= _MOST_CANDIDATES
        terms = ((), *model.terms)
        coding, lost = ContrastCoding.of(model.levels, terms), []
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
            runs = np.unique(np.r_[runs[:_MOST_CANDIDATES], _covering_runs(model, runs)], axis=0)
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


def _covering_runs(model: FactorialModel, runs: Indices) -> Indices:
    """A run for each column of the model, and the simplest ones, which a sample could miss."""
    first = [np.argmax(holds(setting, runs)) for setting in model.columns]
    simplest = np.zeros((len(model.columns), len(model.levels)), dtype=np.intp)
    for run, setting in zip(simplest, model.columns, strict=True):
        for factor, level in setting:
            run[factor] = level
    return np.vstack([runs[first], simplest[model.allows(simplest)]])


def _sample(model: FactorialModel) -> Indices:
    """Sample allowed runs, redrawing the factors of a broken rule until none is broken."""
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
    runs = np.r_[runs, _covering_runs(model, runs)]
    return np.unique(runs[model.allows(runs)], axis=0)
