"""The default A/B method: a slope per arm, with corrections for skew and for few units."""

import numpy as np

from armwise.stats import corrections
from armwise.stats.arm_fit import ArmFit
from armwise.stats.cells import DENOMINATOR, Cells
from armwise.stats.comparison import ArmComparison, no_variation, require_values
from armwise.stats.corrections import Pair
from armwise.stats.inference import ArmValue, CovariateNoise, Difference, NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.regression import (
    EXTREME,
    REDUNDANT,
    TOO_THIN,
    DesignMatrix,
    columns_of,
    extreme_covariates,
    independent_columns,
    unused_covariates,
    without_far_arms,
    without_rare_levels,
)

# A unit with this leverage is fitted almost exactly, so its residual says nothing of its noise.
_FULL_LEVERAGE = 0.999


def adjusted(cells: Cells, arm: int, control: int, skew_from: Cells | None = None) -> ArmComparison:
    """Compare two arms at the covariates' mean over all arms.

    Where `cells` has too many covariates to hold third moments, `skew_from` supplies them: the
    same units with the numeric covariates replaced by their prediction.
    """
    require_values(cells, arm, control)
    pair = PairOfArms(cells, arm, control)
    plain = pair.fit(set())
    if not _is_sound(plain):
        raise NotEstimableError("There is no estimate: one unit holds an arm's whole denominator.")
    if not any(fit.variance for fit in plain):
        raise no_variation(plain[0].value, plain[1].value, adjusted=False)
    fits, reasons = pair.fullest_fit()
    if not any(fit.variance for fit in fits):
        raise no_variation(fits[0].value, fits[1].value, adjusted=True)
    skew_fits = fits if skew_from is None else PairOfArms(skew_from, arm, control).fullest_fit()[0]
    skewness = corrections.residual_skewness(skew_fits)
    difference = _difference(pair, fits, skewness, skew_from or cells)

    unused = unused_covariates(cells, fits[0].design, fits[0].kept)
    reasons = dict.fromkeys(pair.merged, TOO_THIN) | reasons
    removed = 1 - difference.variance / sum(fit.variance for fit in plain)
    return ArmComparison(
        difference,
        variance_removed=removed if len(fits[0].kept) > 1 else None,
        dropped=tuple((name, reasons.get(name, REDUNDANT)) for name in unused),
        merged=tuple(name for name in pair.merged if name not in unused),
    )


class PairOfArms:
    """Fits an arm and the control on the same covariates."""

    def __init__(self, cells: Cells, arm: int, control: int) -> None:
        self.arms = [arm, control]
        self.cells = cells = without_far_arms(cells, self.arms)
        categories = tuple(without_rare_levels(cells, item, self.arms) for item in cells.categories)
        self.categories = categories
        self.merged = [
            after.name
            for before, after in zip(cells.categories, categories, strict=True)
            if after is not before and not after.marks_blanks
        ]
        # Not a design of all the cells, which each of a thousand arms would build again.
        everyone = cells.overall
        shares = [np.bincount(item.level, cells.moments.count) for item in categories]
        self.mean = np.concatenate([everyone.mean[0], [1], *(x / everyone.count for x in shares)])
        self.designs = [DesignMatrix.of(cells, categories, index) for index in self.arms]
        self.columns = independent_columns(self.designs)

    def fit(self, covariates: set[str]) -> Pair:
        kept = columns_of(self.designs[0], self.columns, covariates)
        treated, base = (
            ArmFit(design, kept, self._mean_under(design), self.cells.offset_of(arm))
            for design, arm in zip(self.designs, self.arms, strict=True)
        )
        return treated, base

    def covariate_noise(self, fits: Pair) -> CovariateNoise:
        """The slopes' products with the covariates' covariance, over the units of all arms."""
        if len(fits[0].kept) == 1:
            return CovariateNoise()
        treated, base = (fit.prediction for fit in fits)
        slopes, moments = np.column_stack([treated - base, base]), self.cells.moments
        start = self.designs[0].intercept + 1
        numeric = slopes[: start - 1]
        predicted = (moments.mean - self.mean[: start - 1]) @ numeric
        for category in self.categories:
            predicted += slopes[start + category.level]
            start += category.level.max() + 1
        predicted -= np.average(predicted, axis=0, weights=moments.count)
        products = predicted.T * moments.count @ predicted
        products += numeric.T @ moments.cross.sum(axis=0) @ numeric
        units = moments.count.sum()
        (difference, covariance), (_, control) = (products / (units * (units - 1))).tolist()
        return CovariateNoise(max(difference, 0), covariance, max(control, 0))

    def _mean_under(self, design: DesignMatrix) -> Floats:
        """The mean of that design's z over the units of all arms."""
        mean = self.mean.copy()
        mean[: design.intercept] -= design.centre
        return mean

    def fullest_fit(self) -> tuple[Pair, dict[str, str]]:
        """The fit on as many covariates as both arms can bear, and why the rest are left out."""
        reasons = dict.fromkeys(extreme_covariates(self.cells, self.arms), EXTREME)
        candidates = [name for name in self.cells.covariates if name not in reasons]
        if _is_sound(fits := self.fit(set(candidates))):
            return fits, reasons
        used: set[str] = set()
        for name in candidates:
            if _is_sound(self.fit(used | {name})):
                used.add(name)
            else:
                reasons[name] = TOO_THIN
        return self.fit(used), reasons


def _is_sound(fits: Pair) -> bool:
    return all(
        2 * len(fit.kept) <= fit.design.units
        and fit.denominator / fit.design.centre[DENOMINATOR] > 0.1
        and fit.leverage.max() < _FULL_LEVERAGE
        for fit in fits
    )


def _difference(pair: PairOfArms, fits: Pair, skewness: float, with_cubes: Cells) -> Difference:
    of_slopes, noise = corrections.allowance_for_slopes(fits), pair.covariate_noise(fits)
    treated, control = (ArmValue(fit.value, fit.variance, fit.design.units) for fit in fits)
    of_arms = treated.variance + control.variance
    share = of_arms / (of_arms + noise.difference)
    outcome_skewness = corrections.outcome_skewness(with_cubes, pair.arms)
    units = float(pair.cells.overall.count[0])
    # No unit of a rate lies beyond those that were seen.
    tail_skewness = 0.0 if pair.cells.is_binary else outcome_skewness
    return Difference(
        treated,
        control,
        estimate=fits[0].minus(fits[1]),
        df=corrections.degrees_of_freedom(fits),
        skewness=corrections.skewness_of_difference(fits, skewness) * share**1.5,
        pooled_error=corrections.pooled_error(fits),
        silent_arm_error=corrections.silent_arm_error(fits, skewness),
        allowance=of_slopes + corrections.allowance_for_few_events(fits, skewness),
        tail_errors=corrections.tail_errors(fits, outcome_skewness, of_slopes, noise),
        covariate_noise=noise,
        unseen=corrections.unseen_units(fits, tail_skewness, noise, units),
    )
