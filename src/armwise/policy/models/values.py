"""Off-policy evaluation by mean prediction, ERUPT and the doubly robust estimator."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from armwise.policy.models.crossfit import FOLDS, CrossFit
from armwise.policy.models.learners import fit_average
from armwise.policy.models.sample import TrainingSample
from armwise.stats.inference import ArmValue, Difference, NotEstimableError
from armwise.stats.moments import ROUNDING, Floats

_FEWEST_MATCHES = 10

Contrast = Mapping[str, float]  # the weight of each rule in it


@dataclass(frozen=True)
class LinearizedRatio:
    """A ratio of totals as an outcome per unit. Without a denominator, `y` is the metric."""

    y: Floats
    size: Floats  # the denominator over its mean
    centre: float  # the ratio over all units


def linearized(numerator: Floats, denominator: Floats) -> LinearizedRatio:
    if not denominator.sum():
        raise NotEstimableError("The metric has no values, or its denominator adds up to zero.")
    centre, size = float(numerator.sum() / denominator.sum()), denominator / denominator.mean()
    y = numerator / denominator.mean() + centre * (1 - size)
    if np.ptp(y) <= ROUNDING**1.4 * abs(centre):
        raise NotEstimableError(f"The metric is {centre:g} for every unit.")
    return LinearizedRatio(y, size, centre)


class OffPolicyEvaluator:
    """Estimates cross-fitted rules' values on one metric, which they may be learned on."""

    def __init__(
        self, sample: TrainingSample, fit: CrossFit, metric: LinearizedRatio, is_learned: bool
    ) -> None:
        self._sample, self._fit, self._metric = sample, fit, metric
        chance, weights = sample.chances[sample.phase, sample.arm], fit.rule.options.weights
        self._weight = {
            rule: weights[own.option, sample.arm] / chance for rule, own in fit.choices.items()
        }
        self._y, self._y_residual = self._predicted(metric.y - metric.centre, is_learned)
        self._size, self._size_residual = self._predicted(metric.size - 1, is_learned=False)

    def mean_prediction(self, rule: str) -> float:
        return self._ratio(self._y[rule], 1 + self._size[rule])[0]

    def erupt(self, rule: str) -> Difference:
        """The mean of the units whose arm is the rule's, weighted by their inverse chances."""
        metric, weight = self._metric, self._weight[rule]
        value, influence = self._ratio(weight * (metric.y - metric.centre), weight * metric.size)
        return self._difference(value, influence, {rule: 1}, metric.y - metric.centre)

    def doubly_robust(self, contrast: Contrast) -> Difference:
        return self.with_influence(contrast)[0]

    def with_influence(self, contrast: Contrast) -> tuple[Difference, Floats]:
        """The doubly robust estimate, and each unit's part in its error."""
        value, influence = 0.0, np.zeros(len(self._metric.y))
        for rule, sign in contrast.items():
            weight = self._weight[rule]
            own, part = self._ratio(
                self._y[rule] + weight * self._y_residual,
                1 + self._size[rule] + weight * self._size_residual,
            )
            value, influence = value + sign * own, influence + sign * part
        return self._difference(value, influence, contrast, self._y_residual), influence

    def _predicted(self, y: Floats, is_learned: bool) -> tuple[dict[str, Floats], Floats]:
        """Out of fold: `y` under each rule, and its residual under the unit's own arm."""
        fit, sample = self._fit, replace(self._sample, y=y)
        level, effects = np.zeros(len(y)), np.zeros((FOLDS, len(sample.terms)))
        for k in range(FOLDS if y.any() else 0):
            average = fit_average(sample.take(fit.fold != k))
            level[fit.fold == k] = average.level(sample.take(fit.fold == k))
            effects[k] = average.effects
        by_option = effects @ fit.rule.options.weights.T
        predicted = {
            rule: level + by_option[fit.fold, own.option] + is_learned * own.departure
            for rule, own in fit.choices.items()
        }
        return predicted, y - level - effects[fit.fold, sample.arm] - is_learned * fit.departure

    def _ratio(self, top: Floats, bottom: Floats) -> tuple[float, Floats]:
        if bottom.mean() <= ROUNDING:
            raise NotEstimableError("Under this rule the metric's denominator is not above zero.")
        excess = float(top.sum() / bottom.sum())
        return self._metric.centre + excess, (top - excess * bottom) / bottom.mean()

    def _difference(
        self, estimate: float, influence: Floats, contrast: Contrast, noise: Floats
    ) -> Difference:
        weight = np.sum([sign * self._weight[rule] for rule, sign in contrast.items()], axis=0)
        size, squares = len(weight), weight * weight
        if np.count_nonzero(weight) < _FEWEST_MATCHES:
            raise NotEstimableError(f"Fewer than {_FEWEST_MATCHES} units bear on this figure.")
        widening = self._widening(contrast)
        variance = widening * float(influence.var(ddof=1)) / size
        if not variance:
            raise NotEstimableError("The metric does not vary among the units that bear on this.")
        # As for a difference of arms, skewness is safe only from moments pooled over all units.
        noise = noise - noise.mean()
        pooled = float(noise @ noise / size * squares.sum())
        third = float((noise * noise) @ noise / size * (squares @ weight))
        return Difference(
            ArmValue(estimate, variance, size),
            ArmValue(0.0, 0.0, size),
            estimate,
            df=float(squares.sum() ** 2 / (squares @ squares)) - 1,
            skewness=third / pooled**1.5 if pooled else 0.0,
            pooled_error=math.sqrt(widening * pooled) / size,
        )

    def _widening(self, contrast: Contrast) -> float:
        """The true variance over the one that would hold if the rules were fixed in advance.

        Each fold helps to make the others' choices, so the share of the variance that comes from
        unsettled choices counts twice; rules learned from one fold each show that share. And
        where the folds' rules depart from the final one, their value is not quite its value.
        """
        weights = self._fit.rule.options.weights / np.sqrt(self._sample.sizes)
        alone, folds, final = (
            np.sum(
                [
                    sign * weights[getattr(self._fit.choices[rule], key)]
                    for rule, sign in contrast.items()
                ],
                axis=0,
            )
            for key in ("from_one_fold", "from_other_folds", "from_all")
        )
        unsettled = _share(alone.var(axis=0, ddof=1).mean(), np.square(alone).mean(), most=1)
        return (
            1 + unsettled + _share(np.square(folds - final).mean(), np.square(folds).mean(), most=2)
        )


def _share(part: float, whole: float, most: float) -> float:
    return min(float(part / whole), most) if whole else most
