"""Whether columns behave as randomised ones do, judged on the sample."""

from collections.abc import Iterable, Sequence

import numpy as np

from armwise.data.survey import Profile
from armwise.stats.balance import goodness_of_fit, independence
from armwise.stats.moments import Indices, Mask

_UNLIKE_CHANCE = 1e-4
# Cramér's V squared. Rows of one unit are not independent, so a small p-value alone says little.
_WEAKEST_LINK = 0.03**2
_BINS = 8


def determines(first: Profile, second: Profile) -> bool:
    """Whether each value of `first` goes with one value of `second`."""
    if first.distinct < second.distinct:
        return False
    partner = np.zeros(first.distinct, dtype=np.intp)
    partner[first.codes] = second.codes
    return bool(np.array_equal(partner[first.codes], second.codes))


def are_nested(first: Profile, second: Profile) -> bool:
    return determines(first, second) or determines(second, first)


def is_even(counts: Sequence[int], slack: float = 0.0) -> bool:
    """Whether shares are equal but for chance, or within `slack` of each other."""
    test = goodness_of_fit(counts, [1.0] * len(counts))
    return test.p_value > 0.001 or max(counts) <= (1 + slack) * min(counts)


def counts_of(item: Profile, rows: Mask | None = None) -> list[int]:
    counts = np.bincount(item.codes if rows is None else item.codes[rows])
    return [int(count) for count in counts if count]


def are_linked(labels: Profile, other: Profile) -> bool:
    """Whether `other` is spread differently from one of the few `labels` to the next."""
    groups = _binned(other)
    if groups is None:
        return False
    width = int(groups.max()) + 1
    counts = np.bincount(labels.codes * width + groups, minlength=labels.distinct * width)
    test = independence(counts.reshape(-1, width).astype(float))
    if test is None or test.p_value > _UNLIKE_CHANCE:
        return False
    return (test.statistic - test.df) / len(groups) > _WEAKEST_LINK


def agreement(group: Profile, arms: Indices) -> float | None:
    """How far rows with one value of `group` share an arm: 0 by chance, 1 always."""
    order = np.argsort(group.codes, kind="stable")
    paired = np.diff(group.codes[order]) == 0
    chance = 1 - chance_of_change(arms)
    if paired.sum() < 10 or chance == 1:
        return None
    return float(((np.diff(arms[order]) == 0)[paired].mean() - chance) / (1 - chance))


def chance_of_change(arms: Indices) -> float:
    """That two rows drawn at random have different arms."""
    return float(1 - np.sum((np.bincount(arms) / len(arms)) ** 2))


def combined(columns: Iterable[Profile]) -> Indices:
    stacked = np.column_stack([item.codes for item in columns])
    return np.unique(stacked, axis=0, return_inverse=True)[1].ravel()


def _binned(item: Profile) -> Indices | None:
    if item.numbers is None or item.distinct <= 2 * _BINS:
        return item.codes if item.labels else None
    known = item.numbers[~np.isnan(item.numbers)]
    if not known.size:
        return None
    edges = np.unique(np.quantile(known, np.arange(1, _BINS) / _BINS))
    return np.searchsorted(edges, item.numbers)
