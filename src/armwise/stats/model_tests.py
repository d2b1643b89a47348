"""Tests of a model of the arms: lack of fit, overall and within groups, and heterogeneity."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri, chndtrinc, fdtrc, stdtr

from armwise.stats.balance import ChiSquared
from armwise.stats.moments import FeatureMatrix, Floats, Indices, Mask
from armwise.stats.regression import independent
from armwise.stats.term_regression import Fit


@dataclass(frozen=True)
class ArmValues:
    """Each arm's estimated value, and their covariance."""

    value: Floats
    covariance: Floats
    pooled_covariance: Floats  # if all arms had the same noise
    residual_df: float

    @classmethod
    def of(cls, fit: Fit) -> "ArmValues":
        """From a fit with a term for each arm."""
        return cls(fit.coefficients, fit.covariance, fit.pooled_covariance, fit.residual_df)


@dataclass(frozen=True)
class Misfit:
    """A lack-of-fit F test, which can be added over independent groups of units.

    With each arm's own variance it cries wolf when an arm has few events; with one variance for
    all, when a small arm is noisier. Real lack of fit shows in both, so the weaker counts.
    """

    own: float = 0.0
    pooled: float = 0.0
    df: int = 0
    residual_df: float = 0.0

    def __add__(self, other: "Misfit") -> "Misfit":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Misfit(*(mine + theirs for mine, theirs in pairs))

    @property
    def statistic(self) -> float:
        return min(self.own, self.pooled)

    @property
    def p_value(self) -> float:
        return float(fdtrc(self.df, self.residual_df, self.statistic / self.df))


def misfit(arms: ArmValues, terms: Floats) -> Misfit:
    """The test of every contrast among the arms that `terms` say is zero."""
    spare = _spare_contrasts(terms)
    gaps = spare @ (arms.value - arms.value.mean())
    pooled = spare @ arms.pooled_covariance @ spare.T
    if not pooled.any():
        return Misfit()
    own = spare @ arms.covariance @ spare.T + 1e-9 * pooled
    by_own, by_pooled = (float(gaps @ np.linalg.solve(matrix, gaps)) for matrix in (own, pooled))
    return Misfit(by_own, by_pooled, len(spare), arms.residual_df)


def detectable_gap(
    arms: ArmValues, terms: Floats, arm: int, alpha: float, power: float
) -> float | None:
    """How far one arm alone must lie from the model for `misfit` to find it with this power."""
    spare = _spare_contrasts(terms)
    shift = spare[:, arm]
    if np.allclose(shift, 0):
        return None
    precision = shift @ np.linalg.solve(spare @ arms.pooled_covariance @ spare.T, shift)
    needed = chndtrinc(chdtri(len(spare), alpha), len(spare), 1 - max(power, 2 * alpha))
    return float(np.sqrt(needed / precision))


def explained_by(arms: ArmValues, terms: Floats, extra: Floats) -> float:
    """The log of the p-value of `extra` terms, floored where it would underflow."""
    before, after = misfit(arms, terms), misfit(arms, np.hstack([terms, extra]))
    drop, df = max(before.pooled - after.pooled, 0), before.df - after.df
    p_value = chdtrc(df, drop) if df else 1.0
    return float(np.log(p_value)) if p_value > 1e-300 else min(-drop / 2, -700)


def _spare_contrasts(terms: Floats) -> Floats:
    vectors, sizes, _ = np.linalg.svd(terms)
    return np.asarray(vectors[:, np.count_nonzero(sizes > 1e-9 * sizes[0]) :].T)


_FOLDS, _FEWEST_PER_ARM = 5, 20


@dataclass(frozen=True)
class Outcomes:
    """Each unit's arm, numerator and denominator."""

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
class GroupedValidation:
    """A model's lack of fit and calibration within groups of similar units."""

    groups: int
    misfit: Misfit
    predicted: Floats  # (groups, arms): from one half of a group's units; NaN without a value
    observed: Floats  # in the other half
    slope: tuple[float, float, float] | None  # of observed on predicted, its error and p-value


def slopes(features: FeatureMatrix, outcome: Floats) -> Floats:
    """Ridge coefficients of the outcome on the features."""
    centre = features.mean(axis=0, dtype=float)
    products = features.T @ features - len(features) * np.outer(centre, centre)
    ridge = np.eye(len(products)) * (1 + 1e-5 * len(features))
    return np.asarray(np.linalg.solve(products + ridge, (outcome - outcome.mean()) @ features))


def out_of_fold(features: FeatureMatrix, outcome: Floats, random: np.random.Generator) -> Floats:
    """Cross-validated ridge predictions of the outcome."""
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
) -> GroupedValidation | None:
    """Test the model within groups of predicted outcome, each with effects of its own."""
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
    return GroupedValidation(int(count), total, fitted, observed, slope)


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


_NUMBERS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Heterogeneity:
    """A test of whether the effects vary with the units' features."""

    test: ChiSquared
    robust: float  # the statistic with each unit's own variance
    scores: Floats  # (terms, features): each product's own z, signed


def heterogeneity(units: Outcomes, terms: Floats, features: FeatureMatrix) -> Heterogeneity | None:
    """Test for heterogeneous effects by the weaker of two score tests, as in `Misfit`.

    One takes each unit's own residual for its variance, which is too small where a rare outcome
    misses a rare label. The other spreads the residuals over the arms as randomisation would.
    """
    width, count = features.shape[1], len(units.arm)
    size = terms.shape[1] * width
    step = max(_NUMBERS_AT_ONCE // (size + len(terms) + width), 1)
    parts = [slice(start, start + step) for start in range(0, count, step)]
    terms = terms - terms[units.arm].mean(axis=0)

    def columns(part: slice) -> tuple[Floats, Floats]:
        arm, own = units.arm[part], features[part]
        products = (terms[arm][:, :, None] * own[:, None, :]).reshape(len(arm), size)
        return np.hstack([np.eye(len(terms))[arm], own]), products

    known = len(terms) + width
    bread, outcome = np.zeros((known, known + size)), units.linear
    totals = np.zeros(known)
    for part in parts:
        plain, products = columns(part)
        bread += (plain.T * units.denominator[part]) @ np.hstack([plain, products])
        totals += plain.T @ outcome[part]
    inverse = np.linalg.pinv(bread[:, :known], 1e-12)
    solution, explained = inverse @ totals, inverse @ bread[:, known:]

    score, variance, spread = np.zeros(size), np.zeros((size, size)), np.zeros(size)
    centre, noise = features.mean(axis=0, dtype=float), np.zeros((width, width))
    for part in parts:
        plain, products = columns(part)
        residuals = outcome[part] - units.denominator[part] * (plain @ solution)
        weighted = (features[part] - centre) * residuals[:, None]
        noise += weighted.T @ weighted
        spread += residuals**2 @ products**2
        products = (products - plain @ explained) * residuals[:, None]
        score += products.sum(axis=0)
        variance += products.T @ products
    varies = np.diag(variance) > 1e-9 * spread + 1e-20 * np.sum(units.numerator**2)
    kept = np.flatnonzero(varies)
    kept = kept[independent(variance[np.ix_(kept, kept)][None])]
    if not len(kept):
        return None
    errors = np.sqrt(np.where(varies, np.diag(variance), np.inf))
    shares = np.bincount(units.arm, minlength=len(terms)) / count
    shuffled, scores = np.kron((terms.T * shares) @ terms, noise), score / errors
    robust, randomised = (
        float(
            scores[kept]
            @ np.linalg.solve((one / np.outer(errors, errors))[np.ix_(kept, kept)], scores[kept])
        )
        for one in (variance, shuffled + 1e-9 * variance)
    )
    test = ChiSquared(min(robust, randomised), len(kept))
    return Heterogeneity(test, robust, scores.reshape(-1, width))
