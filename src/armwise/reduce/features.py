"""Features as the columns of a table, in the same way for the experiment's units and new ones."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from armwise.reduce.unit_arrays import Labels, UnitArrays
from armwise.stats.moments import FeatureMatrix, Floats
from armwise.text import spelling

_TAIL = 0.005  # of a numeric feature, clipped so that a few units cannot set a slope
_MOST_LEVELS, _FEWEST_PER_LEVEL = 30, 20
_MOST_SCALES = 8  # across a column, or a rare flag would decide who is whose neighbour

Raw = Floats | Labels  # a feature's value for each unit


@dataclass(frozen=True)
class Number:
    """A numeric feature, winsorised and standardised."""

    feature: str
    low: float
    high: float
    centre: float  # which a blank counts as
    scale: float

    def of(self, values: Raw) -> Floats:
        assert not isinstance(values, Labels)
        return np.nan_to_num((np.clip(values, self.low, self.high) - self.centre) / self.scale)


@dataclass(frozen=True)
class Indicator:
    """Whether a feature has this label, or with None, whether it is blank."""

    feature: str
    label: str | None
    share: float
    known: tuple[str | None, ...] = ()  # a unit with any other label counts as average

    def of(self, values: Raw) -> Floats:
        if not isinstance(values, Labels):
            return np.isnan(values) - self.share
        own = [float(label == self.label) - self.share for label in values.levels]
        is_known = [label in self.known for label in values.levels]
        return np.where(is_known, own, 0.0)[values.level]


Column = Number | Indicator


def features_in(arrays: UnitArrays) -> dict[str, Raw]:
    """The descriptors as features; one that was reduced to several numbers gives several."""
    parts = {
        f"{name} ({index + 1})" if index else name: part
        for name, values in arrays.numeric.items()
        for index, part in enumerate(values.T)
    }
    return {**parts, **arrays.categories}


def columns_for(features: Mapping[str, Raw]) -> list[Column]:
    """Choose the features' encoding. It reads no outcome or arm, so all folds may share it."""
    return [column for name, values in features.items() for column in _columns(name, values)]


def encoded(columns: Sequence[Column], features: Mapping[str, Raw], units: int) -> FeatureMatrix:
    """The feature matrix, with a row per unit."""
    table = np.empty((units, len(columns)), np.float32)
    for index, column in enumerate(columns):
        table[:, index] = column.of(features[column.feature])
    return table


def respelled(values: Labels, known: Sequence[str | None]) -> Labels:
    """The labels as the experiment's table spelled them, where it had them."""
    alike = {spelling(label): label for label in known if label}
    levels = (x if x is None or x in known else alike.get(spelling(x), x) for x in values.levels)
    return Labels(tuple(levels), values.level)


def _columns(name: str, values: Raw) -> Iterator[Column]:
    if isinstance(values, Labels):
        counts = np.bincount(values.level, minlength=len(values.levels))
        common = [i for i in np.argsort(-counts, kind="stable") if counts[i] >= _FEWEST_PER_LEVEL]
        # Of two labels, one says it all.
        for index in common[1:] if np.count_nonzero(counts) <= 2 else common[:_MOST_LEVELS]:
            yield Indicator(name, values.levels[index], counts[index] / counts.sum(), values.levels)
        return
    known = values[~np.isnan(values)]
    if len(known) and np.ptp(known):
        low, high = np.quantile(known, [_TAIL, 1 - _TAIL], method="nearest")
        if low == high:
            low, high = known.min(), known.max()
        clipped = np.clip(known, low, high)
        scale = max(clipped.std(), (high - low) / _MOST_SCALES)
        yield Number(name, float(low), float(high), float(clipped.mean()), float(scale))
    if min(len(known), len(values) - len(known)) >= _FEWEST_PER_LEVEL:
        yield Indicator(name, None, 1 - len(known) / len(values))
