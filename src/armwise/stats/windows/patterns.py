"""What the arms themselves reveal about how a schedule was drawn."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import bdtrc, ndtr

from armwise.stats.moments import Floats, Indices, numbered
from armwise.stats.windows.panel import Layout
from armwise.stats.windows.randomizer import Randomizer

_DRAWS, _AT_ONCE = 500, 10  # a small batch stays in the processor's cache
_SAMPLE_UNITS = 3_000
# A pattern counts as a fact when chance would give it less often than this.
_COINCIDENCE = 1e-4


def joint_regions(region: Indices, span: Indices, arms: Indices, chance: float) -> Indices:
    """A group for each region; regions that always share their arm share a group.

    `chance` is the probability that two independent units have the same arm.
    """
    regions = region.max() + 1
    shared, agreed = _agreement(region, span, arms)
    conflict = shared > agreed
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


def nearly_joint(region: Indices, span: Indices, arms: Indices) -> tuple[int, int, float] | None:
    """Two regions whose arms agree far more often than chance allows, and how often they do."""
    shared, agreed = (np.triu(counts, 1) for counts in _agreement(region, span, arms))
    shares = _shares_in(arms)
    p_values = np.where(agreed > 0, bdtrc(np.maximum(agreed - 1, 0), shared, shares @ shares), 1)
    one, other = np.unravel_index(p_values.argmin(), p_values.shape)
    if p_values[one, other] * p_values.size >= _COINCIDENCE:
        return None
    return int(one), int(other), float(agreed[one, other] / shared[one, other])


def _agreement(region: Indices, span: Indices, arms: Indices) -> tuple[Indices, Indices]:
    """For each pair of regions, the windows that both have, and those with the same arm."""
    known = arms >= 0

    def in_common(column: Indices) -> Indices:
        marks = np.ones(known.sum()), (region[known], numbered(column[known]))
        table = sparse.csr_array(marks, shape=(region.max() + 1, known.sum()))
        return np.asarray((table @ table.T).toarray(), dtype=np.intp)

    return in_common(span), in_common(span * (arms.max() + 1) + arms)


def _shares_in(arms: Indices) -> Floats:
    return np.bincount(arms[arms >= 0]) / np.count_nonzero(arms >= 0)


def chance_of_balance(randomizer: Randomizer, layout: Layout, arms: Indices) -> float:
    """How often coin flips would look as balanced as the randomizer's schedules do."""
    units = _early_units(layout, arms)
    flips = replace(randomizer, block=np.arange(len(units))).draw(_rng(), _DRAWS)
    balanced = replace(randomizer, block=numbered(randomizer.block[units]))
    return float(balanced.could_give(np.where(arms[units] >= 0, flips, -1)).mean())


def period_of(layout: Layout, arms: Indices, arm_count: int) -> int | None:
    """The number of windows after which every region's arms repeat, if they do."""
    per_day = np.bincount(layout.day[layout.region == 0]).max()
    known, shares = np.flatnonzero(arms >= 0), _shares_in(arms)
    position = known - np.searchsorted(layout.region, layout.region[known])
    for period in sorted({arm_count, 2 * arm_count, per_day, 2 * per_day, 7 * per_day}):
        phase = numbered(layout.region[known] * period + position % period)
        repeats = len(known) - phase.max() - 1
        # Strict alternation is so common a mistake that it needs less evidence.
        needed = 6 if period == arm_count else 20
        telling = repeats * np.log2(1 / (shares @ shares)) >= needed - 1e-9
        if telling and len(np.unique(phase * arm_count + arms[known])) == phase.max() + 1:
            return int(period)
    return None


def switching(randomizer: Randomizer, layout: Layout, arms: Indices) -> tuple[float, float, float]:
    """How often the arm changes between windows, how often it should, and the gap's p-value."""
    units = _early_units(layout, arms)
    # A split that is not the planned one is another check's business.
    alike = replace(randomizer, shares=_shares_in(arms), block=numbered(randomizer.block[units]))
    rng = _rng()
    pairs = (
        (layout.previous[units[1:]] == units[:-1])
        & (arms[units[1:]] >= 0)
        & (arms[units[:-1]] >= 0)
    )
    if not pairs.any():
        return 0.0, 0.0, 1.0

    def rates(runs: Indices) -> Floats:
        changes = (runs[:, 1:] != runs[:, :-1]) & pairs
        return np.asarray(np.count_nonzero(changes, axis=1) / pairs.sum())

    drawn = np.array([rates(alike.draw(rng, _AT_ONCE)) for _ in range(_DRAWS // _AT_ONCE)])
    found, usual, spread = rates(arms[None, units])[0], drawn.mean(), drawn.std()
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
