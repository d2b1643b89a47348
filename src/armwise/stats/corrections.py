"""What the default's interval and p-value add to a plain t-test, and why each is needed."""

import math

import numpy as np

from armwise.stats.arm_fit import ArmFit
from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, Cells
from armwise.stats.inference import CovariateNoise, satterthwaite
from armwise.stats.tails import UnseenUnits, of_two_arms

Pair = tuple[ArmFit, ArmFit]

# Bell and McCaffrey's df assume independent rows, and reject up to 9% when very unequal units
# have correlated rows. Keeping 1 / df within this of its value for fully correlated rows holds 5%.
DF_SLACK = 0.04
# With this many, the interval for a handful of events is about as wide as Newcombe's.
_FEWEST_EVENTS = 6


def degrees_of_freedom(fits: Pair) -> float:
    """Bell and McCaffrey's degrees of freedom for the difference of two arms."""
    if not any(fit.design.moments.pool().squares[0, DENOMINATOR] for fit in fits):
        # Units of one size: weigh the arms by their observed variances, as Welch does.
        treated, control = (_df([fit], power=0) for fit in fits)
        return satterthwaite((fits[0].variance, fits[1].variance), (treated, control))
    return 1 / max(1 / _df(list(fits), power=1), 1 / _df(list(fits), power=2) - DF_SLACK)


def residual_skewness(fits: Pair) -> float:
    """The skewness of the residuals of both arms pooled.

    A small arm's own third moment is too noisy: it is lowest just when the arm missed the tail.
    """
    units = sum(fit.design.units for fit in fits)
    second = sum(fit.squares for fit in fits) / units
    third = sum((fit.cubes or 0.0) * np.sign(fit.denominator) for fit in fits) / units
    return float(third / second**1.5) if second else 0.0


def skewness_of_difference(fits: Pair, skewness: float) -> float:
    """The skewness of the estimated difference, from that of the residuals."""
    treated, control = (fit.design.units for fit in fits)
    g = skewness * (1 / treated**2 - 1 / control**2) / (1 / treated + 1 / control) ** 1.5
    # Beyond 1, Hall's transformation would turn a single extreme unit into a clear result.
    return float(np.clip(g, -1, 1))


def pooled_error(fits: Pair) -> float:
    """The standard error if both arms had the same residual variance."""
    residual_df = sum(fit.design.units - len(fit.kept) for fit in fits)
    square = sum(fit.squares for fit in fits) / residual_df
    return math.sqrt(square * sum(fit.variance_per_square for fit in fits))


def silent_arm_error(fits: Pair, skewness: float) -> float:
    """An error for when one arm shows no variation, which does not mean that it has none.

    An arm without events may well have been due four, so the error is two events' worth.
    """
    silent = [fit for fit in fits if not fit.variance]
    if not silent:
        return 0.0
    variance = sum(fit.squares for fit in fits) / sum(fit.design.units for fit in fits)
    event = abs(skewness) * math.sqrt(variance)
    return max(pooled_error(fits), 2 * event * _per_event(silent[0]))


def tail_errors(
    fits: Pair, skewness: float, of_slopes: float, noise: CovariateNoise
) -> tuple[float, float]:
    """The least errors for a heavy tail that one arm lacks. `skewness` is the outcome's."""
    variances = np.array([fit.variance for fit in fits])
    below, above = of_two_arms(
        fits[0].minus(fits[1]),
        skewness,
        np.array([fit.design.units for fit in fits]),
        variances,
        variance=variances.sum(),
        pooled=pooled_error(fits) ** 2,
        allowance=of_slopes,
    )
    error = math.sqrt(noise.difference)
    return below and math.hypot(below, error), above and math.hypot(above, error)


def unseen_units(fits: Pair, skewness: float, noise: CovariateNoise, units: float) -> UnseenUnits:
    """The allowance for a heavy tail that both arms lack. `units` are those of all arms."""
    treated, control = (
        math.sqrt(fit.design.units * fit.variance + units * max(predicted, 0))
        for fit, predicted in zip(fits, (noise.treated, noise.control), strict=True)
    )
    in_pair = sum(fit.design.units for fit in fits)
    return UnseenUnits(skewness, in_pair, treated - control, control)


def outcome_skewness(cells: Cells, pair: list[int]) -> float:
    """The skewness of two arms' residuals without covariates."""
    arms, own = cells.by_arm.take(np.array(pair)), slice(FIRST_COVARIATE)
    top, bottom = arms.mean[:, own].T
    slopes = np.column_stack([np.sign(bottom), -top / np.where(bottom, np.abs(bottom), np.inf)])
    squares = np.einsum("gij,gi,gj->", arms.cross[:, own, own], slopes, slopes)
    if arms.third is None or not squares > 0:
        return 0.0
    cubes = np.einsum("gijk,gi,gj,gk->", arms.third[:, own, own, own], *[slopes] * 3)
    return float(cubes / squares**1.5 * math.sqrt(arms.count.sum()))


def allowance_for_slopes(fits: Pair) -> float:
    """The variance that HC2 misses when a heavy-tailed covariate's slope rests on a few units.

    If one arm holds the extreme units and the other does not, their slopes describe different
    ranges. The gap between the slopes, times the imbalance, is then error that no residual
    shows. It counts in proportion to how far the arms' spreads differ.
    """
    designs = [fit.design for fit in fits]
    gap = fits[0].slopes - fits[1].slopes
    imbalance = (designs[0].centre - designs[1].centre)[FIRST_COVARIATE:]
    numeric = slice(FIRST_COVARIATE, designs[0].intercept)
    spreads = [gap @ design.products[numeric, numeric] @ gap / design.units for design in designs]
    mismatch = 1 - min(spreads) / max(spreads) if max(spreads) > 0 else 0.0
    return max(float(mismatch * (gap @ imbalance) ** 2), sum(fit.outlier_variance for fit in fits))


def allowance_for_few_events(fits: Pair, skewness: float) -> float:
    """The variance that a handful of events would miss by setting their own error.

    The skew correction covers a small arm beside a large one; this covers all arms being small.
    """
    units = sum(fit.design.units for fit in fits)
    # Both counts equal the number of events for a rare 0/1 outcome, and only then are both small.
    by_size = min(sum(fit.units_apart_from(usual) for fit in fits) for usual in (0, 1))
    events = max(by_size, units / skewness**2 if skewness else math.inf)
    if events >= _FEWEST_EVENTS:
        return 0.0
    event_square = sum(fit.squares for fit in fits) / events
    return (_FEWEST_EVENTS - events) * event_square * min(map(_per_event, fits)) ** 2


def _per_event(fit: ArmFit) -> float:
    """How far an event of size one moves the arm's value."""
    return 1 / abs(fit.design.units * fit.denominator)


def _df(fits: list[ArmFit], power: int) -> float:
    mean, half_variance = np.sum([fit.variance_traces(power) for fit in fits], axis=0)
    return float(mean**2 / half_variance)
