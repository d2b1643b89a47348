"""What the arms themselves reveal about how a schedule was drawn."""

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from armwise.stats.moments import Indices
from armwise.stats.windows.panel import Layout
from armwise.stats.windows.randomizer import Randomizer
from armwise.stats.windows.smoother import numbered

_DRAWS = 500
_SAMPLE_UNITS = 3_000
# A pattern counts as a fact when chance would give it less often than this.
_COINCIDENCE = 1e-4


def joint_regions(region: Indices, span: Indices, arms: Indices, chance: float) -> Indices:
    """A group for each region; regions that always share their arm share a group.

    `chance` is the probability that two independent units have the same arm.
    """
    regions, known = region.max() + 1, arms >= 0

    def in_common(column: Indices) -> Indices:
        marks = np.ones(known.sum()), (region[known], numbered(column[known]))
        table = sparse.csr_array(marks, shape=(regions, known.sum()))
        return np.asarray((table @ table.T).toarray(), dtype=np.intp)

    shared = in_common(span)
    conflict = shared > in_common(span * (arms.max() + 1) + arms)
    if not conflict.any() and np.triu(shared, 1).any():
        return np.zeros(regions, dtype=np.intp)
    telling = ~conflict & (chance**shared * regions**2 < _COINCIDENCE)
    group = np.arange(regions)
    for one in range(regions):
        for other in np.flatnonzero(telling[one, :one]):
            if not conflict[one, group == group[other]].any():
                group[one] = group[other]
                break
    return numbered(group)


def chance_of_balance(randomizer: Randomizer, layout: Layout, arms: Indices) -> float:
    """How often coin flips would look as balanced as the randomizer's schedules do."""
    units = _early_units(layout, arms)
    flips = Randomizer(randomizer.shares, np.arange(len(units))).draw(_rng(), _DRAWS)
    balanced = Randomizer(randomizer.shares, numbered(randomizer.block[units]))
    return float(balanced.could_give(np.where(arms[units] >= 0, flips, -1)).mean())


def period_of(layout: Layout, arms: Indices, arm_count: int) -> int | None:
    """The number of windows after which every region's arms repeat, if they do."""
    per_day = np.bincount(layout.day[layout.region == 0]).max()
    known = np.flatnonzero(arms >= 0)
    position = known - np.searchsorted(layout.region, layout.region[known])
    for period in sorted({arm_count, 2 * arm_count, per_day, 2 * per_day, 7 * per_day}):
        phase = numbered(layout.region[known] * period + position % period)
        repeats = len(known) - phase.max() - 1
        # Strict alternation is so common a mistake that it needs less evidence.
        needed = 6 if period == arm_count else 20
        shares = np.bincount(arms[known]) / len(known)
        telling = repeats * np.log2(1 / (shares @ shares)) >= needed - 1e-9
        if telling and len(np.unique(phase * arm_count + arms[known])) == phase.max() + 1:
            return int(period)
    return None


def switching(randomizer: Randomizer, layout: Layout, arms: Indices) -> tuple[float, float, float]:
    """How often the arm changes between windows, how often it should, and the gap's p-value."""
    units = _early_units(layout, arms)
    drawn = Randomizer(randomizer.shares, numbered(randomizer.block[units])).draw(_rng(), _DRAWS)
    pairs = (
        (layout.previous[units[1:]] == units[:-1])
        & (arms[units[1:]] >= 0)
        & (arms[units[:-1]] >= 0)
    )
    if not pairs.any():
        return 0.0, 0.0, 1.0
    rates = (np.diff(np.vstack([arms[units], drawn])) != 0)[:, pairs].mean(axis=1)
    found, usual, spread = rates[0], rates[1:].mean(), rates[1:].std()
    # The rate moves in steps, and with few pairs its tails are far from normal.
    gap = max(abs(found - usual) - 1 / pairs.sum(), 0)
    return float(found), float(usual), float(2 * ndtr(-gap / spread)) if spread else 1.0


def _early_units(layout: Layout, arms: Indices) -> Indices:
    """Whole days from the start, which keeps every block whole, up to a few thousand units."""
    first = layout.day[arms >= 0].min()
    per_day = np.bincount(layout.day)[first:]
    days = np.searchsorted(np.cumsum(per_day), _SAMPLE_UNITS) + 1
    return np.flatnonzero((first <= layout.day) & (layout.day < first + days))


def _rng() -> np.random.Generator:
    # These draws only integrate a probability, so they do not follow the experiment's seed.
    return np.random.default_rng(0)
