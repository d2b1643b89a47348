"""Tests that arms look as randomisation would leave them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from armwise.stats.cells import FIRST_COVARIATE, Cells
from armwise.stats.moments import Floats

# The chi-squared tail is unreliable where fewer units than this are expected.
_FEWEST_EXPECTED = 5


@dataclass(frozen=True)
class ChiSquared:
    """A chi-squared test."""

    statistic: float
    df: int

    @property
    def p_value(self) -> float:
        return float(chdtrc(self.df, self.statistic))


def goodness_of_fit(counts: Sequence[float], shares: Sequence[float]) -> ChiSquared:
    """Pearson's test of counts against their planned shares."""
    expected = np.sum(counts) * np.asarray(shares) / np.sum(shares)
    return ChiSquared(float(np.sum((counts - expected) ** 2 / expected)), len(counts) - 1)


def independence(counts: Floats) -> ChiSquared | None:
    """Whether levels (columns) are spread alike in all arms (rows); None if too few to test."""
    counts = counts[counts.sum(axis=1) >= 2 * _FEWEST_EXPECTED]
    if len(counts) < 2:
        return None
    arm_shares = counts.sum(axis=1) / counts.sum()
    rare = counts.sum(axis=0) * arm_shares.min() < _FEWEST_EXPECTED
    counts = np.column_stack([counts[:, ~rare], counts[:, rare].sum(axis=1)])
    counts = counts[:, counts.sum(axis=0) > 0]
    if counts.shape[1] < 2:
        return None
    expected = np.outer(arm_shares, counts.sum(axis=0))
    # The likelihood-ratio form keeps its far tail where a few expected counts are small.
    statistic = 2 * np.sum(counts * np.log(np.where(counts > 0, counts / expected, 1)))
    pearson = np.sum((counts - expected) ** 2 / expected)
    df = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    return ChiSquared(max(float(min(statistic, pearson)), 0.0), df)


def equal_means(count: Floats, mean: Floats, squares: Floats) -> ChiSquared | None:
    """Whether arms share a mean, by the weaker of the pooled and the unpooled test.

    On a heavy tail the pooled test cries wolf when a small arm draws an extreme value, and the
    unpooled one when it draws none. A real imbalance shows in both.
    """
    count, mean, squares = count[count >= 2], mean[count >= 2], squares[count >= 2]
    if len(count) < 2:
        return None
    between = count @ (mean - np.average(mean, weights=count)) ** 2
    total_variance = (between + squares.sum()) / (count.sum() - 1)
    if not total_variance:
        return None
    precision = count / np.maximum(squares / (count - 1), 1e-12 * total_variance)
    unpooled = precision @ (mean - np.average(mean, weights=precision)) ** 2
    return ChiSquared(float(min(between / total_variance, unpooled)), len(count) - 1)


def covariate_tests(cells: Cells) -> list[tuple[str, ChiSquared]]:
    """A test of each numeric covariate, category and is-blank indicator that varies."""
    arms = cells.by_arm
    tests = [
        (name, equal_means(arms.count, arms.mean[:, variable], arms.squares[:, variable]))
        for variable, name in enumerate(cells.numeric, FIRST_COVARIATE)
        if cells.overall.squares[0, variable]
    ]
    for item in cells.categories:
        counts = cells.level_counts(item.level)
        if item.is_block:
            # A block that lacks some arms is a design, and the estimates stay within blocks.
            counts = counts[:, (counts[counts.any(axis=1)] > 0).all(axis=0)]
        tests.append((item.name, independence(counts)))
    return [(name, test) for name, test in tests if test]


HANDFUL = 5
# An extreme unit is this many times as far out as the eleventh, and this many standard
# deviations of the rest. The first spares a smooth long tail; the second, a small table.
REFERENCE, _TIMES_REFERENCE, _DEVIATIONS = 11, 3, 5
# Units with less of the sum of squares than this are not worth a second analysis.
NOTABLE = 0.25


def count_extreme(largest: Floats, squares: float, units: int) -> int:
    """The number of outliers, from the `REFERENCE` largest distances (falling) and all squares."""
    for few in range(HANDFUL, 0, -1) if units >= REFERENCE else ():
        held = float(largest[:few] @ largest[:few])
        spread = np.sqrt(max(squares - held, 0) / (units - few))
        least = max(_TIMES_REFERENCE * largest[-1], _DEVIATIONS * spread, largest[few])
        if largest[few - 1] > least and held >= NOTABLE * squares:
            return few
    return 0
