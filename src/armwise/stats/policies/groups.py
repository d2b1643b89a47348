"""The test of the model, repeated in groups of units that are alike in their predicted outcome."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from armwise.stats.learning.sample import Table
from armwise.stats.moments import Floats, Indices, Mask
from armwise.stats.policies.lack_of_fit import ArmValues, Misfit, misfit

_FOLDS, _FEWEST_PER_ARM = 5, 20


@dataclass(frozen=True)
class Outcomes:
    arm: Indices
    numerator: Floats
    denominator: Floats

    def take(self, units: Mask) -> "Outcomes":
        return Outcomes(self.arm[units], self.numerator[units], self.denominator[units])

    @property
    def linear(self) -> Floats:
        """What each unit adds to the overall ratio, up to scale."""
        ratio = float(self.numerator.sum() / self.denominator.sum())
        return self.numerator - ratio * self.denominator


@dataclass(frozen=True)
class Grouped:
    groups: int
    misfit: Misfit
    predicted: Floats  # (groups, arms): from one half of a group's units; NaN without a value
    observed: Floats  # in the other half
    slope: tuple[float, float, float] | None  # of observed on predicted, its error and p-value


def slopes(features: Table, outcome: Floats) -> Floats:
    centre = features.mean(axis=0, dtype=float)
    products = features.T @ features - len(features) * np.outer(centre, centre)
    ridge = np.eye(len(products)) * (1 + 1e-5 * len(features))
    return np.asarray(np.linalg.solve(products + ridge, (outcome - outcome.mean()) @ features))


def out_of_fold(features: Table, outcome: Floats, random: np.random.Generator) -> Floats:
    fold, predicted = random.integers(_FOLDS, size=len(outcome)), np.zeros(len(outcome))
    for index in range(_FOLDS):
        own = fold == index
        predicted[own] = features[own] @ slopes(features[~own], outcome[~own])
    return predicted


def compare_in_groups(
    units: Outcomes,
    predicted: Floats,
    terms: Floats,
    held_out: Mask,
    most_groups: int,
    random: np.random.Generator,
) -> Grouped | None:
    """Each group gets effects of its own, so only a fault of the model's form shows."""
    count = min(most_groups, np.bincount(units.arm, minlength=len(terms)).min() // _FEWEST_PER_ARM)
    if count < 2:
        return None
    group = np.empty(len(predicted), dtype=np.intp)
    order = np.lexsort((random.random(len(group)), predicted))
    group[order] = np.arange(len(group)) * count // len(group)
    chooses = random.random(len(group)) < 0.5
    total = Misfit()
    fitted, observed, precision, variance = np.full((4, count, len(terms)), np.nan)
    for index in range(count):
        own = group == index
        if whole := _arm_values(units.take(own), len(terms)):
            total += misfit(whole, terms)
        first, second = (_arm_values(units.take(own & h), len(terms)) for h in (chooses, ~chooses))
        if first and second and second.pooled_covariance.any():
            root = np.bincount(units.arm[own]) ** 0.5 * ~held_out
            solution = np.linalg.lstsq(terms * root[:, None], first.value * root, rcond=None)[0]
            fitted[index], observed[index] = terms @ solution, second.value
            precision[index] = 1 / np.diag(second.pooled_covariance)
            variance[index] = np.diag(second.covariance)
    if not total.df:
        return None
    slope = _slope(fitted, observed, precision, variance, total.residual_df / 2)
    return Grouped(int(count), total, fitted, observed, slope)


def _arm_values(units: Outcomes, arms: int) -> ArmValues | None:
    def totals(values: Floats) -> Floats:
        return np.asarray(np.bincount(units.arm, values, arms))

    count, sizes = np.bincount(units.arm, minlength=arms), totals(units.denominator)
    if count.min() < 2 or not sizes.all():
        return None
    values = totals(units.numerator) / sizes
    residuals = units.numerator - units.denominator * values[units.arm]
    residuals[np.abs(residuals) < 1e-12 * np.abs(units.numerator)] = 0
    squares, df = totals(residuals**2), len(units.arm) - arms
    own = squares * count / (count - 1) / sizes**2
    return ArmValues(values, np.diag(own), np.diag(squares.sum() / df * count / sizes**2), df)


def _slope(
    predicted: Floats, observed: Floats, precision: Floats, variance: Floats, df: float
) -> tuple[float, float, float] | None:
    """An intercept for each group takes up the held-out arm that all its differences share."""
    known = np.isfinite(observed).all(axis=1)
    x, y, weights = predicted[known], observed[known], precision[known]
    x = x - (x * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    information = float((weights * x**2).sum())
    if information < 1e-9:
        return None
    slope = float((weights * x * y).sum()) / information
    # By one variance for all arms or by each one's own, whichever gives the larger error.
    error = (
        max(information, float(((weights * x) ** 2 * variance[known]).sum())) ** 0.5 / information
    )
    return slope, error, float(2 * stdtr(df, -abs(slope) / error))
