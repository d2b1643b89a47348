"""The default A/B method: a slope per arm, with corrections for skew and for few units."""

import math

import numpy as np

from armwise.stats.arm_fit import ArmFit
from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, Cells
from armwise.stats.comparison import Comparison, no_variation, require_values
from armwise.stats.design import Design, independent_columns
from armwise.stats.inference import ArmValue, Difference, NotEstimableError, satterthwaite
from armwise.stats.terms import (
    REDUNDANT,
    TOO_THIN,
    columns_of,
    unused_covariates,
    without_rare_levels,
)

Pair = tuple[ArmFit, ArmFit]

# A unit with this leverage is fitted almost exactly, so its residual says nothing of its noise.
_FULL_LEVERAGE = 0.999
# Bell and McCaffrey's df assume independent rows, and reject up to 9% when very unequal units
# have correlated rows. Keeping 1 / df within this of its value for fully correlated rows holds 5%.
_DF_SLACK = 0.04


def adjusted(cells: Cells, arm: int, control: int, skew_from: Cells | None = None) -> Comparison:
    """Compare two arms at the covariates' mean over all arms.

    Where `cells` has too many covariates to hold third moments, `skew_from` supplies them: the
    same units with the numeric covariates replaced by their prediction.
    """
    require_values(cells, arm, control)
    pair = _PairOfArms(cells, arm, control)
    plain = pair.fit(set())
    if not _is_sound(plain):
        raise NotEstimableError("There is no estimate: one unit holds an arm's whole denominator.")
    if not any(fit.variance for fit in plain):
        raise no_variation(plain[0].value, plain[1].value, adjusted=False)
    fits, too_thin = pair.fullest_fit()
    if not any(fit.variance for fit in fits):
        raise no_variation(fits[0].value, fits[1].value, adjusted=True)
    skew_fits = fits if skew_from is None else _PairOfArms(skew_from, arm, control).fullest_fit()[0]
    difference = _difference(fits, _skewness(skew_fits))

    unused = unused_covariates(cells, fits[0].design, fits[0].kept)
    thin = {*too_thin, *pair.merged}
    removed = 1 - difference.variance / sum(fit.variance for fit in plain)
    return Comparison(
        difference,
        variance_removed=removed if len(fits[0].kept) > 1 else None,
        dropped=tuple((name, TOO_THIN if name in thin else REDUNDANT) for name in unused),
        merged=tuple(name for name in pair.merged if name not in unused),
    )


class _PairOfArms:
    """Fits an arm and the control on the same covariates."""

    def __init__(self, cells: Cells, arm: int, control: int) -> None:
        self.cells = cells
        categories = tuple(
            without_rare_levels(cells, category, [arm, control]) for category in cells.categories
        )
        self.merged = [
            after.name
            for before, after in zip(cells.categories, categories, strict=True)
            if after is not before and not after.marks_blanks
        ]
        self.everyone = Design.of(cells, categories)
        self.designs = [Design.of(cells, categories, i) for i in (arm, control)]
        self.columns = independent_columns(self.designs)

    def fit(self, covariates: set[str]) -> Pair:
        kept = columns_of(self.everyone, self.columns, covariates)
        treated, base = (
            ArmFit(design, kept, self.everyone.mean_under(design.centre), self.cells.offset)
            for design in self.designs
        )
        return treated, base

    def fullest_fit(self) -> tuple[Pair, list[str]]:
        """The fit on as many covariates as both arms can bear, and the ones left out."""
        fits = self.fit(set(self.cells.covariates))
        if _is_sound(fits):
            return fits, []
        used: set[str] = set()
        for name in self.cells.covariates:
            if _is_sound(self.fit(used | {name})):
                used.add(name)
        return self.fit(used), [name for name in self.cells.covariates if name not in used]


def _is_sound(fits: Pair) -> bool:
    return all(
        2 * len(fit.kept) <= fit.design.units
        and fit.denominator / fit.design.centre[DENOMINATOR] > 0.1
        and fit.leverage.max() < _FULL_LEVERAGE
        for fit in fits
    )


def _difference(fits: Pair, skewness: float) -> Difference:
    treated, control = (ArmValue(fit.value, fit.variance, fit.design.units) for fit in fits)
    residual_df = sum(fit.design.units - len(fit.kept) for fit in fits)
    pooled_square = sum(fit.squares for fit in fits) / residual_df
    return Difference(
        treated,
        control,
        estimate=fits[0].ratio - fits[1].ratio,
        df=_degrees_of_freedom(fits),
        skewness=skewness,
        pooled_error=math.sqrt(pooled_square * sum(fit.variance_per_square for fit in fits)),
        allowance=_allowance_for_slopes(fits),
    )


def _allowance_for_slopes(fits: Pair) -> float:
    """The variance that HC2 misses when a heavy-tailed covariate's slope rests on a few units."""
    outliers = sum(fit.outlier_variance for fit in fits)
    # The limit, twice the width, keeps slopes that truly differ from swamping the interval.
    return min(max(outliers, _slope_gap(fits) ** 2), 3 * sum(fit.variance for fit in fits))


def _slope_gap(fits: Pair) -> float:
    """How far the estimate lies from that of one slope for both arms; zero at an equal split.

    A small arm seldom holds the extreme units of a heavy-tailed covariate, so its slope is
    extrapolated, with an error that its own residuals do not show. The gap measures that error.
    """
    treated, control = (fit.design for fit in fits)
    imbalance = (treated.centre - control.centre)[FIRST_COVARIATE:]
    lopsidedness = (control.units - treated.units) / (control.units + treated.units)
    return float((fits[0].slopes - fits[1].slopes) @ imbalance) * lopsidedness


def _skewness(fits: Pair) -> float:
    """The skewness of the difference, from the residual moments of both arms pooled.

    A small arm's own third moment is too noisy: it is lowest just when the arm missed the tail.
    """
    treated, control = (fit.design.units for fit in fits)
    second = sum(fit.squares for fit in fits) / (treated + control)
    third = sum(fit.cubes or 0.0 for fit in fits) / (treated + control)
    spread = (second * (1 / treated + 1 / control)) ** 1.5
    return float(third * (1 / treated**2 - 1 / control**2) / spread) if spread else 0.0


def _degrees_of_freedom(fits: Pair) -> float:
    if not any(fit.design.moments.pool().squares[0, DENOMINATOR] for fit in fits):
        # Units of one size: weigh the arms by their observed variances, as Welch does.
        treated, control = (_df([fit], power=0) for fit in fits)
        return satterthwaite((fits[0].variance, fits[1].variance), (treated, control))
    return 1 / max(1 / _df(list(fits), power=1), 1 / _df(list(fits), power=2) - _DF_SLACK)


def _df(fits: list[ArmFit], power: int) -> float:
    mean, half_variance = np.sum([fit.variance_traces(power) for fit in fits], axis=0)
    return float(mean**2 / half_variance)
