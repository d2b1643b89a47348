"""A mixed model's equations for known variances, solved so that no unit sees its own value."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from armwise.stats.moments import Floats, Indices, numbered


@dataclass(frozen=True)
class Term:
    """A random effect."""

    name: str
    level: Indices  # of each unit
    variance: float

    @property
    def by_region(self) -> bool:
        return self.name.startswith("region")


@dataclass(frozen=True)
class _Region:
    units: Indices
    columns: Indices  # of its own effects
    at: Indices  # each unit's places among those columns
    inverse: Floats  # of those effects' products


class Smoother:
    """Eliminates each region's own effects, then solves for the ones that regions share.

    Besides the model's prediction of a unit it gives hints from the unit's neighbours in time:
    the residuals of the units before and after it, and the shared effects of the windows around
    it. A model of independent effects misses that these move together.
    """

    def __init__(
        self, region: Indices, previous: Indices | None, terms: list[Term], precision: Floats
    ) -> None:
        """Without `previous`, each unit's predecessor or -1, there are no hints."""
        self._precision = precision
        shared_terms = [term for term in terms if not term.by_region]
        self._shared_at, shared_ridge = _columns(shared_terms, len(region))
        self._own_at, own_ridge = _columns([term for term in terms if term.by_region], len(region))
        self._shared = _indicators(self._shared_at, len(shared_ridge))
        self._own = _indicators(self._own_at, len(own_ridge))
        self._coupling = (self._own.T.multiply(precision).tocsr() @ self._shared).tocsr()

        by_region = np.split(np.argsort(region, kind="stable"), np.cumsum(np.bincount(region))[:-1])
        schur = _products(self._shared_at, self._shared_at, precision, [len(shared_ridge)] * 2)
        schur += np.diag(shared_ridge)
        regions = []
        for units in by_region:
            columns = np.unique(self._own_at[units])
            at = np.searchsorted(columns, self._own_at[units])
            products = _products(at, at, precision[units], [len(columns)] * 2)
            inverse = np.asarray(np.linalg.inv(products + np.diag(own_ridge[columns])), float)
            item = _Region(units, columns, at, inverse)
            coupling = self._coupling_of(item)
            schur -= coupling.T @ (item.inverse @ coupling)
            regions.append(item)
        self._own_inverse = _block_diagonal(regions, len(own_ridge))
        self._shared_inverse = np.asarray(np.linalg.inv(schur), float)

        self._neighbours = [] if previous is None else [previous, _following(previous)]
        self._windows = [] if previous is None else _nearby_windows(shared_terms, self._shared_at)
        self._leverage, *self._pulls = precision * self._covariances(regions)

    def leave_one_out(self, values: Floats) -> Floats:
        """(1 + hints, units, runs): the prediction of (units, runs) values, and then the hints."""
        weighted = self._precision[:, None] * values
        own = self._own_inverse @ (self._own.T @ weighted)
        shared = self._shared_inverse @ (self._shared.T @ weighted - self._coupling.T @ own)
        own -= self._own_inverse @ (self._coupling @ shared)
        residual = values - self._shared @ shared - self._own @ own
        surprise = residual / (1 - self._leverage[:, None])
        # Leaving a unit out moves every fitted quantity by its pull on it, times its surprise.
        moves = (pull[:, None] * surprise for pull in self._pulls)
        hints = [
            (residual[unit] + next(moves)) * (self._precision[unit] * (unit >= 0))[:, None]
            for unit in self._neighbours
        ]
        hints += [(shared[at] - next(moves)) * (at >= 0)[:, None] for at in self._windows]
        return np.stack([values - surprise, *hints])

    def _coupling_of(self, region: _Region) -> Floats:
        """The region's rows of the coupling. Building them is faster than indexing a sparse one."""
        shape = [len(region.columns), self._shared.shape[1]]
        return _products(
            region.at, self._shared_at[region.units], self._precision[region.units], shape
        )

    def _covariances(self, regions: list[_Region]) -> Floats:
        """Of each unit's fitted value with itself, its neighbours', and nearby window effects."""
        shared_at, own_at = self._shared_at, self._own_at
        partners = [np.arange(len(shared_at)), *self._neighbours]
        partners = [np.where(unit >= 0, unit, partners[0]) for unit in partners]
        targets = [(shared_at[unit], own_at[unit]) for unit in partners]
        targets += [(at[:, None], own_at[:, :0]) for at in self._windows]
        found = np.array([_sums(self._shared_inverse, shared_at, shared) for shared, _ in targets])
        for region in regions:
            units, here, coupling = region.units, region.at, self._coupling_of(region)
            mixed = -region.inverse @ (coupling @ self._shared_inverse)
            own = region.inverse - region.inverse @ (coupling @ mixed.T)
            for row, (shared_there, own_there) in zip(found, targets, strict=True):
                there = np.searchsorted(region.columns, own_there[units])
                row[units] += _sums(own, here, there) + _sums(mixed, here, shared_there[units])
                row[units] += _sums(mixed, there, shared_at[units])
        return found


def _columns(terms: list[Term], units: int) -> tuple[Indices, Floats]:
    """Each unit's column for each term, and each column's prior precision."""
    columns = np.zeros((units, len(terms)), dtype=np.intp)
    ridge: list[float] = []
    for index, term in enumerate(terms):
        level = numbered(term.level)
        columns[:, index] = len(ridge) + level
        ridge += [1 / term.variance] * (level.max() + 1)
    return columns, np.array(ridge)


def _indicators(columns: Indices, width: int) -> sparse.csr_array:
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    parts = np.ones(columns.size), columns.flatten(), starts
    return sparse.csr_array(parts, shape=(len(columns), width))


def _products(rows: Indices, columns: Indices, weights: Floats, shape: list[int]) -> Floats:
    """The weighted products of two sets of indicators, each given as the units' columns."""
    cells = rows[:, :, None] * shape[1] + columns[:, None, :]
    each = np.repeat(weights, rows.shape[1] * columns.shape[1])
    return np.asarray(np.bincount(cells.ravel(), each, shape[0] * shape[1]), float).reshape(shape)


def _block_diagonal(regions: list[_Region], width: int) -> sparse.csr_array:
    values = np.concatenate([item.inverse.ravel() for item in regions])
    rows = np.concatenate([np.repeat(item.columns, len(item.columns)) for item in regions])
    columns = np.concatenate([np.tile(item.columns, len(item.columns)) for item in regions])
    return sparse.csr_array((values, (rows, columns)), shape=(width, width))


def _following(previous: Indices) -> Indices:
    following = np.full(len(previous), -1)
    following[previous[previous >= 0]] = np.flatnonzero(previous >= 0)
    return following


def _nearby_windows(terms: list[Term], columns: Indices) -> list[Indices]:
    """The columns of the window before, the unit's own and the one after; -1 past the ends."""
    return [
        np.where((own.min() <= own + step) & (own + step <= own.max()), own + step, -1)
        for term, own in zip(terms, columns.T, strict=True)
        if term.name == "window"
        for step in (-1, 0, 1)
    ]


def _sums(matrix: Floats, rows: Indices, columns: Indices) -> Floats:
    """For each unit, the sum of the matrix over its rows and its columns."""
    cells = np.add(rows.T[:, None] * matrix.shape[1], columns.T, order="C")
    return np.asarray(matrix.take(cells).sum(axis=(0, 1)))
