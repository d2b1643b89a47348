"""Predicting each unit from all the others, with crossed random effects."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from armwise.designs.switchback.stats.panel import UnitLayout, effective_count
from armwise.stats.moments import Floats, Indices, Mask, numbered

_SWEEPS = 25
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True)
class Components:
    terms: list[float]  # the variance of each random effect, as a share of the whole
    unit: float  # a unit's own noise has the variance unit + row / size, on the same scale
    row: float


def estimate_components(values: Floats, size: Floats, terms: list[Indices]) -> Components:
    """Fit values = random effects + unit noise + row noise / size, by backfitting."""
    low, high = np.quantile(values, [0.002, 0.998])
    clipped = np.clip(values, low, high) if low < high else values
    clipped = clipped - np.average(clipped, weights=size)
    residual = clipped / (np.sqrt(np.average(clipped**2, weights=size)) or 1)
    noise = 0.25 + 0.25 * size.mean() / size
    precision = 1 / noise
    variances = [0.5 / len(terms)] * len(terms)
    effects = [np.zeros(term.max() + 1) for term in terms]
    for _ in range(_SWEEPS):
        unexplained = np.ones(len(values))
        for index, level in enumerate(terms):
            weight, before = np.bincount(level, precision), effects[index]
            posterior = 1 / (weight + 1 / variances[index])
            effects[index] = posterior * (
                np.bincount(level, precision * residual) + weight * before
            )
            residual -= (effects[index] - before).take(level)
            explained = effects[index] @ effects[index] / (posterior @ weight)
            variances[index] = max(float(explained), _NEGLIGIBLE)
            unexplained *= 1 - precision * posterior.take(level)
        squares = residual**2 / np.maximum(unexplained, 1e-6)
        unit, row = _noise(np.minimum(squares, 25 * noise), size, noise)
        noise = unit + row / size
        precision = 1 / noise
    return Components(variances, unit, row)


def _noise(squares: Floats, size: Floats, previous: Floats) -> tuple[float, float]:
    """The best fit of unit + row / size to squared residuals, with neither part negative."""
    parts = np.array([1 / previous, 1 / (size * previous)]).T
    target = squares / previous
    both = np.linalg.lstsq(parts.T @ parts, parts.T @ target, rcond=1e-9)[0]
    if both.min() < 0:
        only = np.argmax(both)
        both = np.eye(2)[only] * (parts[:, only] @ target) / (parts[:, only] @ parts[:, only])
    return max(float(both[0]), _NEGLIGIBLE), float(both[1])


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


# Each region costs the square of the windows, so longer experiments go span by span.
_MOST_WINDOWS, _MANY_REGIONS, _MOST_WINDOWS_THEN = 2_000, 20, 700
_UNITS_FOR_TUNING = 20_000
# With fewer units than this, a model tuned on a part of them is too erratic.
_FOLDS, _FEWEST_TO_FOLD = 5, 60
# Tuning takes about 7 / units off an effect: under 2% from here on.
_UNITS_TO_TRUST, _EVENTS_TO_TRUST = 400, 20


class Predictor:
    """A linear map from units' values to their predictions, which never uses a unit's own value.

    A model tuned on a unit still fits a little of its effect away. Where that would show, each
    stretch of time is predicted by a model tuned on the rest.
    """

    def __init__(
        self,
        layout: UnitLayout,
        active: Mask,
        values: Floats,
        size: Floats,
        without: Collection[str] = (),
    ) -> None:
        """Tune on `values`. A unit of size zero is predicted, but predicts nothing.

        `without` names random effects to leave out, and "neighbours" for the smoother's hints.
        """
        seen = np.sort(layout.window[size > 0])
        folds = _FOLDS if _needs_folds(values, size) else 1
        edges = np.unique(seen[len(seen) * np.arange(1, folds) // folds])
        fold = np.searchsorted(edges[edges > seen[0]], layout.window, side="right")
        self._models, self._trust = [], np.ones(len(size))
        for index in np.unique(fold[active]):
            tuning = size * (fold != index) if fold.any() else size
            model = _Model(layout, active, values, size, tuning, without)
            self._models.append((fold == index, model))
        if fold.any():
            self._trust = _trust(fold, size * values, size * self(values[None])[0])

    def __call__(self, values: Floats, hints: bool = True) -> Floats:
        """(runs, units) predictions, zero for units that are not active."""
        predicted = np.zeros(values.shape)
        for units, model in self._models:
            predicted[:, units] = model(values, hints)[:, units]
        return predicted * self._trust


def _trust(fold: Indices, totals: Floats, predicted: Floats) -> Floats:
    """Where predictions fail on the other stretches, as on rare events, they are toned down."""
    hits, tries = (np.bincount(fold, predicted * other) for other in (totals, predicted))
    if not (tries.sum() > tries).all():
        return np.ones(len(fold))
    return np.asarray(np.clip((hits.sum() - hits) / (tries.sum() - tries), 0, 1)[fold])


def _needs_folds(values: Floats, size: Floats) -> bool:
    """Folds cost about 8% of the variance, so they are kept for when few units bear the weight."""
    few_units = effective_count(size**2) < _UNITS_TO_TRUST
    few_events = effective_count(size * values**2) < _EVENTS_TO_TRUST
    units = int(np.count_nonzero(size))
    return (few_units or few_events) and _FEWEST_TO_FOLD <= units < _UNITS_FOR_TUNING


class _Model:
    """The mixed model, tuned on the units whose `tuning` size is not zero."""

    def __init__(
        self,
        layout: UnitLayout,
        active: Mask,
        values: Floats,
        size: Floats,
        tuning: Floats,
        without: Collection[str],
    ) -> None:
        seen = tuning > 0
        self._scale = _scale_by_slot(layout.slot, values, tuning)
        values, levels = values / self._scale, _levels(layout, seen, without)
        # Some of the regions are enough to tell the variances.
        sample = seen & (numbered(layout.region) % max(seen.sum() // _UNITS_FOR_TUNING, 1) == 0)
        sample = sample if 2 * sample.sum() > _UNITS_FOR_TUNING else seen
        terms_of = [numbered(level[sample]) for level in levels.values()]
        fitted = estimate_components(values[sample], size[sample], terms_of)
        precision = size / (fitted.unit * size + fitted.row + (size == 0))
        self._spans = []
        is_costly = "window" in levels and layout.region.max() >= _MANY_REGIONS
        for units in _spans(layout, active, _MOST_WINDOWS_THEN if is_costly else _MOST_WINDOWS):
            terms = [
                Term(name, level[units], variance)
                for (name, level), variance in zip(levels.items(), fitted.terms, strict=True)
            ]
            position = np.full(len(size) + 1, -1)  # the spare entry maps -1 to itself
            position[units] = np.arange(len(units))
            previous = None if "neighbours" in without else position[layout.previous[units]]
            smoother = Smoother(numbered(layout.region[units]), previous, terms, precision[units])
            weight = (tuning * self._scale)[units]
            predicted, *hints = smoother.leave_one_out(values[units, None])[:, :, 0] * weight
            missed = values[units] * weight - predicted
            slopes = np.linalg.lstsq(np.reshape(hints, (-1, len(units))).T, missed)[0]
            self._spans.append((units, smoother, np.append(1, slopes)))

    def __call__(self, values: Floats, hints: bool) -> Floats:
        predicted = np.zeros(values.shape)
        for units, smoother, weights in self._spans:
            parts = smoother.leave_one_out((values / self._scale)[:, units].T)
            predicted[:, units] = (np.tensordot(weights, parts, 1) if hints else parts[0]).T
        return predicted * self._scale


def _scale_by_slot(slot: Indices, values: Floats, size: Floats) -> Floats:
    """How far each time of day swings: a bad day costs more at its peak than at dawn."""
    weight = np.bincount(slot, size)
    mean = np.bincount(slot, size * values) / np.where(weight > 0, weight, 1)
    departure = np.abs(values - mean[slot])
    swing = np.bincount(slot, size * departure)
    # Rare events make the slots that happened to have one look as if they swung the most.
    evidence = effective_count(size * departure**2) / np.count_nonzero(weight)
    if evidence < 1:
        return np.ones(len(slot))
    # A slot with little data takes the overall swing.
    prior = 0.1 * weight.mean() + 3 * size[size > 0].mean()
    scale = (swing * weight.sum() / swing.sum() + prior) / (weight + prior)
    return np.asarray(scale ** (evidence / (evidence + 1)))[slot]


def _spans(layout: UnitLayout, active: Mask, most: int) -> list[Indices]:
    units = np.flatnonzero(active)
    position = numbered(layout.window[units])
    windows = position.max() + 1
    span = position * int(np.ceil(windows / most)) // windows
    return [units[span == index] for index in range(span.max() + 1)]


def _levels(layout: UnitLayout, seen: Mask, without: Collection[str]) -> dict[str, Indices]:
    """The random effects that these units can tell apart from each other and from noise."""
    region = layout.region
    candidates = {"slot": layout.slot, "day": layout.day, "window": layout.window}
    # Where regions share a window effect, that holds the weekly pattern already.
    lacks_window = "window" in without or not np.ptp(region)
    if lacks_window and 14 <= np.ptp(layout.day) < np.ptp(layout.window):
        candidates["weekday slot"] = layout.day % 7 * (layout.slot.max() + 1) + layout.slot
    if np.ptp(region):
        candidates["region"] = region
        for name in ("slot", "day"):
            candidates[f"region {name}"] = region * (candidates[name].max() + 1) + candidates[name]
    return {"overall": np.zeros_like(region)} | {
        name: level
        for name, level in candidates.items()
        if name not in without and 1 < np.count_nonzero(np.bincount(level[seen])) < seen.sum()
    }
