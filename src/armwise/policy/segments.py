"""A rule in a few readable segments: a shallow tree that imitates it."""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from armwise.policy.logged_data import LoggedData
from armwise.policy.result import RuleSegment
from armwise.reduce.features import Column, Indicator, Number, encoded
from armwise.stats.moments import Floats, Indices, Mask
from armwise.text import quoted

_UNITS_FOR_TREE, _MOST_SEGMENTS, _DEPTH, _SMALLEST = 30_000, 6, 3, 0.03
_LEAST_GAIN = 0.005  # in agreement, for a split to be worth reading
_MOVED_BY_ROUNDING = 0.005  # share of the units

_Split = tuple[int, float, bool]  # a column, a cut in the feature's units, and whether above it


def segments_of(
    logged: LoggedData,
    columns: Sequence[Column],
    option: Indices,
    names: Sequence[str],
    rng: np.random.Generator,
) -> list[RuleSegment]:
    """Summarise a rule as segments, whose figures hold for the conditions as written."""
    x, some = encoded(columns, logged.features, len(option)), rng.permutation(len(option))
    tree = DecisionTreeClassifier(
        max_depth=_DEPTH, max_leaf_nodes=_MOST_SEGMENTS, min_samples_leaf=_SMALLEST, random_state=0
    )
    tree.fit(x[some[:_UNITS_FOR_TREE]], option[some[:_UNITS_FOR_TREE]])

    def agreeing(rows: Mask) -> int:
        return int(np.bincount(option[rows], minlength=1).max())

    def leaves(node: int, rows: Mask, path: list[_Split]) -> list[tuple[Mask, list[_Split]]]:
        nodes: Any = tree.tree_
        if nodes.children_left[node] < 0:
            return [(rows, path)]
        index, cut = int(nodes.feature[node]), float(nodes.threshold[node])
        column, above = columns[index], x[:, index] > cut
        if isinstance(column, Number):
            values = np.nan_to_num(np.asarray(logged.features[column.feature]), nan=column.centre)
            cut = _rounded(column.centre + cut * column.scale, values)
            above = values > cut
        parts = leaves(nodes.children_left[node], rows & ~above, [*path, (index, cut, False)])
        parts += leaves(nodes.children_right[node], rows & above, [*path, (index, cut, True)])
        gain = sum(agreeing(part) for part, _ in parts) - agreeing(rows)
        return parts if gain > _LEAST_GAIN * len(option) else [(rows, path)]

    return [
        RuleSegment(
            conditions=tuple(_conditions(logged, columns, path)),
            policy=names[int(np.bincount(option[rows]).argmax())],
            share=float(rows.mean()),
            agreement=agreeing(rows) / int(rows.sum()),
        )
        for rows, path in leaves(0, np.full(len(option), True), [])
        if rows.any()
    ]


def _rounded(cut: float, values: Floats) -> float:
    """The roundest number that parts the units nearly as `cut` does."""
    below = values <= cut
    last = float(values[below].max()) if below.any() else cut
    allowed = _MOVED_BY_ROUNDING * len(values)
    start = -math.floor(math.log10(max(abs(cut), abs(last)) or 1)) - 1
    nearby = (round(last, digits) for digits in count(start))
    return next(n for n in nearby if n == last or ((values <= n) != below).sum() <= allowed) + 0.0


def _conditions(
    logged: LoggedData, columns: Sequence[Column], path: Sequence[_Split]
) -> Iterator[str]:
    # Of two cuts on the same side of a column, the later is the tighter.
    cuts = {(index, above): cut for index, cut, above in path}
    for index in dict.fromkeys(index for index, _ in cuts):
        column, low, high = columns[index], cuts.get((index, True)), cuts.get((index, False))
        if isinstance(column, Indicator):
            label = "blank" if column.label is None else quoted(column.label, longest=60)
            yield f"{column.feature} is {'not ' * (low is None)}{label}"
            continue
        words = column.feature if high is None else f"{column.feature} <= {high:,.12g}"
        if low is not None:
            words = f"{words} > {low:,.12g}" if high is None else f"{low:,.12g} < {words}"
        is_central = (low is None or low < column.centre) and (
            high is None or column.centre <= high
        )
        has_blanks = np.isnan(np.asarray(logged.features[column.feature])).any()
        yield f"({words} or blank)" if is_central and has_blanks else words
