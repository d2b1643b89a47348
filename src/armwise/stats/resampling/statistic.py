"""The bootstrap of any function of an arm's rows."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np

from armwise.stats.inference import ArmValue, Difference, NotEstimableError, satterthwaite
from armwise.stats.moments import Floats, Indices
from armwise.stats.resampling.bootstrap import FEWEST_UNITS, Bootstrap
from armwise.stats.resampling.poisson import Resampler
from armwise.stats.tails import UnseenUnits

# A maximum has its own value in 63% of resamples, and the bootstrap is wrong for it.
_MOST_ALIKE = 0.5
# Skew cancels between arms whose sizes are within this factor.
_EVEN = 1.2
_JACKKNIFE_GROUPS = 50


class Resamplable(Protocol):
    """One arm's statistic, which can be bootstrapped."""

    @property
    def units(self) -> int: ...

    def value(self, copies: int = 1) -> float: ...

    def draws(self, resampler: Resampler, rate: float = 1.0) -> Floats: ...

    def pulls(self) -> Floats: ...


@dataclass(frozen=True)
class ArmRows:
    """One arm's rows in memory, and the statistic to take of them."""

    function: Callable[..., float]
    columns: tuple[Floats, ...]
    unit: Indices  # of each row, numbered from 0

    @property
    def units(self) -> int:
        return int(self.unit.max(initial=-1)) + 1

    def value(self, copies: Indices | int = 1) -> float:
        return self.function(*(np.repeat(column, copies) for column in self.columns))

    def draws(self, resampler: Resampler, rate: float = 1.0) -> Floats:
        # One at a time, because a function that keeps state would go wrong in threads.
        random, units = np.random.default_rng(resampler.seed), self.units
        weights = (random.poisson(rate, units) for _ in range(resampler.resamples))
        draws = np.array([self.value(own[self.unit]) if own.any() else np.nan for own in weights])
        if rate == 1:
            # Here, because a mean over an arm's parts would vary even where no part does.
            _require_variety(draws)
        return draws

    def pulls(self) -> Floats:
        """How far each of some groups of units moves the value, by leaving it out."""
        groups = min(_JACKKNIFE_GROUPS, self.units)
        if groups < 2:
            return np.zeros(0)
        group = self.unit % groups
        without = np.array([self.value((group != own).astype(np.intp)) for own in range(groups)])
        without = without[np.isfinite(without)]
        return np.asarray(without.sum() / max(len(without), 1) - without)


def _require_variety(draws: Floats) -> None:
    known = draws[np.isfinite(draws)]
    alike = np.isclose(known, np.median(known), rtol=1e-13, atol=0).sum() if len(known) else 0
    if alike > _MOST_ALIKE * len(draws):
        raise NotEstimableError(
            "There is no estimate: the statistic has one value in most resamples, as a maximum "
            "or a tied median does, and the bootstrap is wrong for those. Use a quantile metric."
        )


def statistic_bootstrap(
    arms: tuple[Resamplable, Resamplable], resamplers: list[Resampler]
) -> Bootstrap:
    """Bootstrap the difference in a statistic. The treated arm comes first."""
    if min(arm.units for arm in arms) < FEWEST_UNITS:
        raise NotEstimableError(
            f"There is no estimate: a statistic needs {FEWEST_UNITS} units with rows in each arm."
        )
    draws = [arm.draws(resampler) for arm, resampler in zip(arms, resamplers, strict=True)]
    treated, control = (_arm_value(arm, own) for arm, own in zip(arms, draws, strict=True))
    variances = treated.variance, control.variance
    skewness, pooled_error = 0.0, 0.0
    small, large = sorted((0, 1), key=lambda index: arms[index].units)
    if (ratio := arms[large].units / arms[small].units) > _EVEN:
        # A small arm cannot show a tail that it missed. The large one, resampled thinly, can.
        thin = arms[large].draws(resamplers[large].branch(0), 1 / ratio)
        thin = thin[np.isfinite(thin)]
        if len(thin) and thin.std():
            skewness = float(np.mean(((thin - thin.mean()) / thin.std()) ** 3))
            skewness *= (1 - ratio**-2) / (1 + 1 / ratio) ** 1.5 * (1 if small == 0 else -1)
            pooled_error = math.sqrt(thin.var() + variances[large])
    pulls = [arm.pulls() for arm in arms]
    dfs = _df(arms[0].units, pulls[0]), _df(arms[1].units, pulls[1])
    guard = Difference(
        treated,
        control,
        estimate=treated.value - control.value,
        df=satterthwaite(variances, dfs),
        skewness=float(np.clip(skewness, -1, 1)),
        pooled_error=pooled_error,
        unseen=_with_tail(_unseen(pulls, variances), pulls, (treated.value, control.value)),
    )
    return Bootstrap(guard, *draws)


def _unseen(pulls: list[Floats], variances: tuple[float, float]) -> UnseenUnits:
    """A statistic is nearly a mean, of its groups' pulls times their number."""
    values = np.concatenate([len(own) * own for own in pulls])
    if not values.any():
        return UnseenUnits()
    values /= np.abs(values).max()
    skewness = float(np.mean(values**3) / np.mean(values**2) ** 1.5)
    treated, control = (math.sqrt(len(x) * v) for x, v in zip(pulls, variances, strict=True))
    return UnseenUnits(skewness, len(values), treated - control, control)


def _with_tail(
    unseen: UnseenUnits, pulls: list[Floats], values: tuple[float, float]
) -> UnseenUnits:
    """Add Hill's estimate of the tail index of the top fifth of pulls, plus its standard error."""
    if not (all(values) and all(map(len, pulls))):
        return unseen
    shares = [(own - np.median(own)) / value for own, value in zip(pulls, values, strict=True)]
    falling = np.sort(np.concatenate(shares))[::-1]
    top = len(falling) // 5
    if not top or falling[top] <= 1e-9 * falling[0]:  # ties have no tail
        return unseen
    index = float(np.mean(np.log(falling[:top] / falling[top]))) * (1 + top**-0.5)
    return replace(unseen, tail_index=index, largest_pull=min(float(falling[0]), 1))


def _df(units: int, pulls: Floats) -> float:
    """An error that rests on a few extreme units has only as many degrees of freedom."""
    squares = pulls**2
    if not squares.any():
        return units - 1
    shares = squares / squares.sum()
    beyond_normal = max(float(shares @ shares) - 3 / (len(shares) + 2), 0)
    return 1 / (1 / (units - 1) + beyond_normal / 2)


def _arm_value(arm: Resamplable, draws: Floats) -> ArmValue:
    value, known = arm.value(), draws[np.isfinite(draws)]
    if not math.isfinite(value) or len(known) < 0.995 * len(draws):
        raise NotEstimableError(
            "There is no estimate: the statistic is undefined in an arm or in its resamples."
        )
    return ArmValue(value, float(known.var(ddof=1)) * arm.units / (arm.units - 1), arm.units)


Part = TypeVar("Part")

_UNUSED_BRANCH = 1_000_000  # beyond those that a resampler takes for itself


def summed(
    totals_of: Callable[[Part, Resampler], Iterable[Floats]],
    parts: Iterable[Part],
    resampler: Resampler,
) -> Iterable[Floats]:
    """Poisson weights are independent, so an arm's weighted totals are the sum of its parts'."""
    each = (totals_of(part, _of_part(resampler, number)) for number, part in enumerate(parts))
    totals = next(each)
    for more in each:
        totals = list(map(np.add, totals, more))
    return totals


@dataclass(frozen=True)
class InParts:
    """A statistic as its mean over random parts, which is off by the order of 1 / their size."""

    function: Callable[..., float]
    units: int
    parts: Callable[[], Iterator[tuple[tuple[Floats, ...], Indices]]]  # as ArmRows takes them

    def value(self, copies: int = 1) -> float:
        return sum(share * part.value(copies) for share, part in self._shares())

    def draws(self, resampler: Resampler, rate: float = 1.0) -> Floats:
        each = (
            share * part.draws(_of_part(resampler, number), rate)
            for number, (share, part) in enumerate(self._shares())
        )
        return sum(each, np.zeros(resampler.resamples))

    def pulls(self) -> Floats:
        return np.concatenate([share * part.pulls() for share, part in self._shares()])

    def _shares(self) -> Iterator[tuple[float, ArmRows]]:
        parts = (ArmRows(self.function, *rows) for rows in self.parts())
        return ((part.units / self.units, part) for part in parts)


def _of_part(resampler: Resampler, number: int) -> Resampler:
    return resampler.branch(_UNUSED_BRANCH + number) if number else resampler
