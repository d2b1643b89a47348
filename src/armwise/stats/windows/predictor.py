"""Predicting each unit from all the others, with crossed random effects."""

from collections.abc import Collection

import numpy as np

from armwise.stats.moments import Floats, Indices, Mask, numbered
from armwise.stats.windows.components import estimate_components
from armwise.stats.windows.panel import Layout, effective_count
from armwise.stats.windows.smoother import Smoother, Term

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
        layout: Layout,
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
        layout: Layout,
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


def _spans(layout: Layout, active: Mask, most: int) -> list[Indices]:
    units = np.flatnonzero(active)
    position = numbered(layout.window[units])
    windows = position.max() + 1
    span = position * int(np.ceil(windows / most)) // windows
    return [units[span == index] for index in range(span.max() + 1)]


def _levels(layout: Layout, seen: Mask, without: Collection[str]) -> dict[str, Indices]:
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
