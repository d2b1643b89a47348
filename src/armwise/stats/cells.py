"""One metric's units, summarised in cells of units that are alike."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from armwise.stats.moments import FAR, Floats, Indices, Mask, Moments

# Positions among the variables; the numeric covariates follow these two.
NUMERATOR, DENOMINATOR, FIRST_COVARIATE = 0, 1, 2
# Third moments grow with the cube of the covariates; past this many, a second scan is cheaper.
MOST_FOR_THIRD = 5

# Pooling units whose leverage is below this misstates a variance by at most that share.
_HEAVY_SHARE = 0.01
_SMALL_ARM = 200


def varies_as_binary(overall: Moments, offset: float) -> bool:
    """Whether the outcomes vary just as ones and zeros with their mean would."""
    level = overall.mean[0, NUMERATOR] + offset
    expected = overall.count[0] * level * (1 - level)
    return bool(expected > 0 and np.isclose(overall.squares[0, NUMERATOR], expected, 1e-9, 0))


@dataclass(frozen=True)
class Category:
    """A categorical covariate, or the is-blank indicator of a numeric one."""

    name: str
    level: Indices  # of each cell
    marks_blanks: bool = False
    is_block: bool = False  # arms may be compared only within its levels, however small


@dataclass(frozen=True)
class Cells:
    """Every metric is a ratio of totals over units; a plain mean has the denominator 1.

    The units of a cell share their arm and their levels. The stored numerator is the true one
    minus its arm's offset times the denominator, so that a large value costs no precision.
    """

    moments: Moments
    arm: Indices
    numeric: tuple[str, ...] = ()
    categories: tuple[Category, ...] = ()
    offset: float = 0.0
    shifts: tuple[float, ...] = ()  # what each arm adds to the offset, if some lie far apart

    def shift_of(self, arm: int) -> float:
        return self.shifts[arm] if self.shifts else 0.0

    def offset_of(self, arm: int) -> float:
        return self.offset + self.shift_of(arm)

    def needed_shifts(self, arms: int) -> tuple[float, ...]:
        """The ratio of each arm whose residuals are lost beside it, and zero for the others.

        Such an arm's numerators follow its denominators too closely for their moments to hold
        the difference.
        """
        own = replace(self.moments, third=None).pool(self.arm, arms)
        top, bottom = own.mean[:, :FIRST_COVARIATE].T
        ratio = top / np.where(bottom, bottom, np.inf)
        explained = ratio**2 * own.squares[:, DENOMINATOR]
        left = own.cross[:, NUMERATOR, NUMERATOR] + explained
        left -= 2 * ratio * own.cross[:, NUMERATOR, DENOMINATOR]
        lost = (explained > 0) & (FAR**2 * left < explained)
        return tuple(np.where(lost, ratio, 0.0).tolist())

    @cached_property
    def overall(self) -> Moments:
        return self.moments.pool()

    @property
    def is_binary(self) -> bool:
        return varies_as_binary(self.overall, self.offset)

    @cached_property
    def by_arm(self) -> Moments:
        return self.moments.pool(self.arm)

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.numeric, *(item.name for item in self.categories)]))

    @property
    def offset_is_far(self) -> bool:
        """Whether the offset dwarfs some arm's values, which it then robs of their digits."""
        top, bottom = self.by_arm.mean[:, :FIRST_COVARIATE].T
        taken = self.offset * bottom
        return bool(np.any(FAR * np.abs(top + taken) < np.abs(taken)))

    def units(self, arm: int) -> int:
        return int(self.moments.count[self.arm == arm].sum())

    def take(self, chosen: Mask) -> "Cells":
        categories = tuple(replace(item, level=item.level[chosen]) for item in self.categories)
        return replace(
            self, moments=self.moments.take(chosen), arm=self.arm[chosen], categories=categories
        )

    def with_blocks(self, strata: Collection[str]) -> "Cells":
        marked = (replace(item, is_block=item.name in strata) for item in self.categories)
        return replace(self, categories=tuple(marked))

    def without_covariates(self) -> "Cells":
        moments, own = self.moments, slice(FIRST_COVARIATE)
        plain = Moments(moments.count, moments.mean[:, own], moments.cross[:, own, own], None)
        return replace(self, moments=plain, numeric=(), categories=())

    def level_counts(self, level: Indices) -> Floats:
        """(arms, levels): the units of each arm at each level."""
        counts = np.zeros((self.arm.max() + 1, level.max() + 1))
        np.add.at(counts, (self.arm, level), self.moments.count)
        return counts

    def with_levels_aligned(self) -> "Cells":
        """With a covariate centred within levels that lie far apart in it.

        The fit is the same, but the covariate would otherwise pass for a copy of the levels.
        """
        if not (self.numeric and self.categories and len(self.arm)):
            return self
        moments = self.moments
        for item in self.categories:
            levels = replace(moments, third=None).pool(item.level)
            within = levels.squares.sum(axis=0)
            far = (within > 0) & (FAR**2 * within < levels.pool().squares[0])
            far[:FIRST_COVARIATE] = False
            moments = replace(moments, mean=moments.mean - levels.mean[item.level] * far)
        return replace(self, moments=moments)

    def with_blanks_filled(self, covariate: int, blank: Mask) -> "Cells":
        """Give the `blank` cells the overall mean of a numeric covariate, and an indicator."""
        variable = FIRST_COVARIATE + covariate
        mean = self.moments.mean.copy()
        if not blank.all():
            known = np.average(mean[~blank, variable], weights=self.moments.count[~blank])
            mean[blank, variable] = known
        indicator = Category(self.numeric[covariate], blank.astype(np.intp), marks_blanks=True)
        moments = replace(self.moments, mean=mean)
        return replace(self, moments=moments, categories=(*self.categories, indicator))


def ordinary_range(cells: Cells, count: int = 1) -> tuple[Floats, Floats]:
    """The bounds outside which a unit needs a cell of its own, for `count` arms at least.

    Small-sample corrections depend on each unit's leverage, which a shared cell averages away.
    That matters only for a unit that is a sizeable part of its arm, and an arm has few such.
    """
    arms = replace(cells.moments, third=None).pool(cells.arm, count)
    reach = np.sqrt(_HEAVY_SHARE * arms.squares)
    low, high = arms.mean - reach, arms.mean + reach
    high[:, DENOMINATOR] = _HEAVY_SHARE * arms.count * np.abs(arms.mean[:, DENOMINATOR])
    low[:, DENOMINATOR] = -high[:, DENOMINATOR]
    small = arms.count <= _SMALL_ARM
    low[small], high[small] = np.inf, -np.inf
    no_leverage = arms.squares == 0
    no_leverage[:, NUMERATOR] = True
    no_leverage[arms.mean[:, DENOMINATOR] == 0] = True
    low[no_leverage], high[no_leverage] = -np.inf, np.inf
    return low, high
