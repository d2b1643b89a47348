"""Which covariates and levels a pair of arms has the units to fit.

The choice never looks at the outcome, so it cannot favour a result.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from armwise.stats.cells import FIRST_COVARIATE, Category, Cells
from armwise.stats.design import Design
from armwise.stats.moments import Indices, numbered

REDUNDANT = "it is constant in an arm, or repeats other covariates"
TOO_THIN = "too few units of an arm bear on it"
EXTREME = "a few extreme values dominate it, so correct or cap those"

# Expected units of a level in the smaller arm, below which it counts as rare.
_RARE = 10
_MOST_MERGED = 0.2
# An arm whose mean square is this many times a pair's says nothing about that pair's units.
_FAR_ARM = 100


def without_far_arms(cells: Cells, pair: list[int], in_outcome: bool = False) -> Cells:
    """Without the other arms that lie far from a pair in a covariate, or also `in_outcome`."""
    arms = cells.by_arm
    own = arms.take(np.array(pair)).pool()
    variance = own.squares / own.count
    square = arms.squares / np.maximum(arms.count, 1)[:, None] + (arms.mean - own.mean) ** 2
    beyond = (square > _FAR_ARM * variance) & (variance > 0)
    far = beyond[:, 0 if in_outcome else FIRST_COVARIATE :].any(axis=1) & (arms.count > 0)
    far[pair] = False
    return cells.take(~far[cells.arm]) if far.any() else cells


def without_rare_levels(cells: Cells, category: Category, pair: list[int]) -> Category:
    """Merge levels until each has two units in both arms, the fewest that give a variance."""
    counts = cells.level_counts(category.level)
    totals, in_pair = counts.sum(axis=0), counts[pair]
    thin = (in_pair.min(axis=0) < 2) & (totals > 0)
    if not thin.any():
        return category
    # Merging only the levels that happen to be thin would select them by their assignment.
    rare = thin | (totals * in_pair.sum(axis=1).min() / totals.sum() < _RARE)
    if in_pair[:, rare].sum(axis=1).min() < 2:
        rare[np.argmax(totals * ~rare)] = True
    target = np.where(rare, np.argmax(rare), np.arange(len(rare)))
    return replace(category, level=numbered(target[category.level]))


def has_small_strata(cells: Cells, strata: Collection[str], pair: list[int]) -> bool:
    """Whether many of a pair's units are in strata that `without_rare_levels` would merge."""
    if not all(map(cells.units, pair)):
        return False
    counts = (cells.level_counts(x.level)[pair] for x in cells.categories if x.name in strata)
    return any(own[:, own.min(axis=0) < 2].sum() > _MOST_MERGED * own.sum() for own in counts)


def extreme_covariates(cells: Cells, pair: list[int]) -> list[str]:
    """Those whose overall mean some outliers have dragged far from where an arm has data.

    The arm's slope would be extrapolated to that mean. A real imbalance also puts the mean far
    off, but leaves the arm with the same spread as everyone, and is adjusted for as usual.
    """
    arms, everyone = cells.by_arm.take(np.array(pair)), cells.overall
    count = arms.count[:, None]
    variance = arms.squares / count
    far = count * (arms.mean - everyone.mean) ** 2 > 16 * variance
    narrow = (variance > 0) & (4 * variance < everyone.squares / everyone.count)
    extreme = (far & narrow).sum(axis=0)[FIRST_COVARIATE:]
    return [name for name, is_extreme in zip(cells.numeric, extreme, strict=True) if is_extreme]


def columns_of(design: Design, columns: Indices, names: set[str]) -> Indices:
    """Those of `columns` that are the intercept or belong to a named covariate."""
    return columns[[design.owners[column] in (None, *names) for column in columns]]


def unused_covariates(cells: Cells, design: Design, kept: Indices) -> list[str]:
    used = {design.owners[column] for column in kept}
    return [name for name in cells.covariates if name not in used]
