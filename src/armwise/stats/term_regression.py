"""One metric regressed on its arms' terms and on covariates.

An arm's value is its terms times the coefficients. A unit's residual is its numerator, less its
denominator times that value, less what its covariates predict; residuals are uncorrelated with
terms and covariates. With a denominator of one that is OLS, and for a mean over rows it is OLS on
the rows with CR2 errors.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR, Category, Cells
from armwise.stats.comparison import ConstantError, is_rounding
from armwise.stats.corrections import DF_SLACK
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices, Mask, numbered
from armwise.stats.regression import REDUNDANT, TOO_THIN, DesignMatrix, independent
from armwise.stats.tails import Tails, UnseenUnits

CONFOUNDED = (
    "There is no estimate: this effect is confounded with data.strata, since it never varies "
    "within one. Launch its arms side by side in the same strata."
)

_RARE, _UNITS_PER_COLUMN, _FULL_LEVERAGE = 5, 4, 0.999


@dataclass(frozen=True)
class TermRegression:
    """The least-squares solution, with each cell's residuals and leverage."""

    cells: Cells
    terms: Floats
    design: DesignMatrix  # its first category is the arm
    covariates: Indices  # columns of the design
    dropped: tuple[tuple[str, str], ...]
    outcome_skewness: float = 0.0  # `skewness` without the covariates

    @classmethod
    def of(cls, cells: Cells, terms: Floats) -> "TermRegression":
        cells = cells.take(np.abs(terms).sum(axis=1)[cells.arm] > 0)
        if not len(cells.arm):
            raise NotEstimableError("There is no estimate: no unit has a value.")
        terms = terms[: cells.arm.max() + 1]
        blocks = [item for item in cells.categories if item.is_block]
        others = [_without_rare_levels(cells, x) for x in cells.categories if not x.is_block]
        categories, names = [*blocks, *others], [item.name for item in blocks]
        design = DesignMatrix.of(cells, (Category("", cells.arm), *categories))
        plain = cls(cells, terms, design, np.zeros(0, dtype=np.intp), ())
        plain.require_errors()

        columns = np.array([c for c in design.candidates() if design.owners[c]], dtype=np.intp)
        basis = replace(plain, covariates=columns).basis
        columns = columns[independent((basis.T @ design.products @ basis)[None])[terms.shape[1] :]]
        room, dropped = design.units / _UNITS_PER_COLUMN - terms.shape[1], []
        kept: list[int] = []
        for name in dict.fromkeys([*names, *cells.covariates]):
            own = [column for column in columns if design.owners[column] == name]
            if own and (name in names or len(kept) + len(own) <= room):
                kept += own
            else:
                dropped.append((name, TOO_THIN if own else REDUNDANT))
        return cls(
            cells, terms, design, np.array(kept, dtype=np.intp), tuple(dropped), plain.skewness
        )

    def require_errors(self) -> None:
        sizes = self.cells.by_arm.count * self.cells.by_arm.mean[:, DENOMINATOR]
        if not independent((self.terms.T @ (np.abs(sizes)[:, None] * self.terms))[None]).all():
            raise NotEstimableError("There is no estimate: too few arms have a value.")
        values = self.values + self._shifts[self.cells.arm]
        size = abs(self.cells.offset) + np.abs(values).max()
        if not self.squares.any() and np.ptp(values) <= 1e-13 * size:
            raise ConstantError("There is no estimate: the metric is constant.")
        if self.leverage.max() > _FULL_LEVERAGE:
            raise NotEstimableError(
                "There is no estimate: an effect rests on a single unit, so its noise is unknown."
            )

    @property
    def residual_df(self) -> float:
        return float(self.design.units - self.basis.shape[1])

    @property
    def pooled_noise(self) -> float:
        return float(self.squares.sum() / self.residual_df)

    @cached_property
    def noise(self) -> Floats:
        """The variance of a unit in each cell."""
        own = self.squares / self.cells.moments.count / self._unfitted
        # A unit that its own covariate fits exactly shows nothing of its noise.
        return np.where(self.leverage > _FULL_LEVERAGE, self.pooled_noise, own)

    @cached_property
    def prediction_sums(self) -> Floats:
        """(3, arms), of what the covariates predict: its total and, about each arm's mean, its
        squares and its products with the residuals.
        """
        arm, moments = self.cells.arm, self.cells.moments
        (level, slopes, _), numeric = self._residuals, self._prediction[: self.design.intercept]
        predicted = self.design.means(self._prediction)
        totals = np.bincount(arm, moments.count * predicted)
        apart = predicted - (totals / np.maximum(np.bincount(arm, moments.count), 1))[arm]
        within = moments.cross @ numeric
        squares = np.bincount(arm, moments.count * apart**2 + within @ numeric)
        products = np.bincount(arm, moments.count * apart * level + (within * slopes).sum(axis=1))
        return np.array([totals, squares, products])

    @property
    def drift(self) -> Floats:
        """What each arm's residuals would sum to at the covariates' mean, by a slope of its own.

        An effect that scales the outcome scales its slope. The common slope follows the arms that
        hold extreme units, and so hides the effect on those units. An arm's own slope is kept
        between zero and twice the common one, as it may rest on next to nothing.
        """
        totals, squares, products = self.prediction_sums
        # Rounding must not give a slope to an arm whose covariates are constant.
        least = 1e-9 * self.design.squares(self._prediction).sum() + 1e-300
        return np.asarray(-totals * np.clip(products / (squares + least), -1, 1))

    def working_sums(self, power: int) -> Floats:
        """For Bell and McCaffrey's df, if a unit's variance were |denominator| ** power.

        Per arm: the sum of those variances, and of their squares over one minus the leverage.
        """
        moments = self.cells.moments
        variance = np.abs(moments.mean[:, DENOMINATOR]) ** power
        parts = (variance, variance**2 / self._unfitted)
        return np.array([np.bincount(self.cells.arm, moments.count * part) for part in parts])

    @cached_property
    def basis(self) -> Floats:
        """Turns the design's z into the terms and the centred covariates."""
        design, (arms, size) = self.design, self.terms.shape
        basis = np.zeros((design.width, size + len(self.covariates)))
        basis[design.intercept + 1 : design.intercept + 1 + arms, :size] = self.terms
        basis[self.covariates, size + np.arange(len(self.covariates))] = 1
        basis[design.intercept, size:] = -design.mean_under(design.centre)[self.covariates]
        return basis

    @cached_property
    def inverse(self) -> Floats:
        design, size = self.design, self.terms.shape[1]
        bread = self.basis.T @ design.products @ self.basis
        scale = np.outer(*[np.sqrt(np.diag(bread))] * 2)
        by_arm = design.totals_times(DENOMINATOR, self.cells.arm)
        bread[:, :size] = self.basis.T @ by_arm.T @ self.terms
        return np.asarray(np.linalg.pinv(bread / scale, 1e-14) / scale)

    @cached_property
    def solution(self) -> Floats:
        totals = self.design.totals_times(NUMERATOR, self.cells.arm).sum(axis=0)
        if self.cells.shifts:
            totals += self._shifts @ self.design.totals_times(DENOMINATOR, self.cells.arm)
        return np.asarray(self.inverse @ self.basis.T @ totals)

    @property
    def values(self) -> Floats:
        """Of each cell's arm, without its offset."""
        values = self.terms @ self.solution[: self.terms.shape[1]]
        return np.asarray((values - self._shifts)[self.cells.arm])

    @cached_property
    def _shifts(self) -> Floats:
        return np.array([self.cells.shift_of(arm) for arm in range(len(self.terms))])

    @cached_property
    def leverage(self) -> Floats:
        size, moments = self.terms.shape[1], self.cells.moments
        through_terms, through_slopes = (
            self.design.quadratic(self.basis[:, part] @ self.inverse[part] @ self.basis.T)
            for part in (slice(size), slice(size, None))
        )
        pull = through_terms * moments.mean[:, DENOMINATOR] + through_slopes
        return np.asarray(pull / moments.count)

    @cached_property
    def squares(self) -> Floats:
        """Each cell's sum of squared residuals."""
        level, _, spread = self._residuals
        squares: Floats = self.cells.moments.count * level**2 + spread
        largest = float(np.abs(self.values).max())
        offset = abs(self.cells.offset) + float(np.abs(self._shifts).max())
        return 0 * squares if is_rounding(squares.sum(), self.design, largest, offset) else squares

    @property
    def skewness(self) -> float:
        moments, (level, slopes, spread) = self.cells.moments, self._residuals
        if moments.third is None or not self.squares.any():
            return 0.0
        within = np.einsum("gijk,gi,gj,gk->", moments.third, slopes, slopes, slopes)
        cubes = within + np.sum(3 * level * spread + moments.count * level**3)
        return float(cubes / self.design.units / (self.squares.sum() / self.design.units) ** 1.5)

    @property
    def _unfitted(self) -> Floats:
        return np.maximum(1 - self.leverage, 1 - _FULL_LEVERAGE)

    @cached_property
    def _prediction(self) -> Floats:
        """The coefficients that turn z into what the covariates predict, with a mean of zero."""
        size = self.terms.shape[1]
        return np.asarray(self.basis[:, size:] @ self.solution[size:])

    @cached_property
    def _residuals(self) -> tuple[Floats, Floats, Floats]:
        """Per cell: their mean, their slopes on the variables, and their squares about the mean."""
        design, moments, prediction = self.design, self.cells.moments, self._prediction
        slopes = np.ones(moments.mean.shape)
        slopes[:, DENOMINATOR] = -self.values
        slopes[:, FIRST_COVARIATE:] = -prediction[FIRST_COVARIATE : design.intercept]
        level = (moments.mean[:, :2] * slopes[:, :2]).sum(axis=1) - design.means(prediction)
        spread = np.einsum("gij,gi,gj->g", moments.cross, slopes, slopes)
        return level, slopes, np.maximum(spread, 0)


def confounded(cells: Cells, terms: Floats) -> Floats:
    """(directions, terms): the changes of coefficients that the blocks' levels would absorb.

    A combination of the coefficients can be estimated only if it is orthogonal to them all.
    The overall level is always such a direction, so more than one means that an effect is lost.
    """
    if not any(item.is_block for item in cells.categories):
        return np.zeros((0, terms.shape[1]))
    cells = cells.take(np.asarray(terms.any(axis=1))[cells.arm])
    blocks = [item for item in cells.categories if item.is_block]
    design = DesignMatrix.of(cells, (Category("", cells.arm), *blocks))
    terms, first = terms[: cells.arm.max() + 1], design.intercept + 1
    of_arms, of_blocks = slice(first, first + len(terms)), slice(first + len(terms), None)
    products = design.products
    shared = products[of_blocks, of_arms] @ terms
    whole = terms.T @ products[of_arms, of_arms] @ terms
    within = whole - shared.T @ np.linalg.lstsq(products[of_blocks, of_blocks], shared)[0]
    sizes, directions = np.linalg.eigh(within)
    return np.asarray(directions[:, sizes < 1e-11 * np.trace(whole)].T)


def is_confounded(change: Floats, directions: Floats) -> bool:
    return bool(np.abs(directions @ change).max(initial=0) > 1e-6)


def _without_rare_levels(cells: Cells, category: Category) -> Category:
    rare = np.bincount(category.level, cells.moments.count) < _RARE
    target = np.where(rare, np.argmax(rare), np.arange(len(rare)))
    return replace(category, level=numbered(target[category.level]))


@dataclass(frozen=True)
class ContrastErrors:
    """The uncertainty of some linear combinations of the coefficients, an entry for each."""

    variance: Floats
    pooled_variance: Floats  # if all arms had the same noise
    skewness: Floats
    df: Floats
    tail_errors: Floats  # below and above; see `Tails`
    is_difference: Mask  # and not a value, which would move with a shift of the outcome


@dataclass(frozen=True)
class Fit(ABC):
    """The terms' coefficients, with their robust covariance."""

    coefficients: Floats
    covariance: Floats
    pooled_covariance: Floats
    residual_df: float
    dropped: tuple[tuple[str, str], ...]  # a covariate, and why it was left out
    is_adjusted: bool

    @abstractmethod
    def spread(self, combinations: Floats) -> ContrastErrors:
        """The uncertainty of each row's combination of the coefficients."""

    def unseen(self, combination: Floats, reference: Floats, is_difference: bool) -> UnseenUnits:
        return UnseenUnits()


@dataclass(frozen=True)
class CellsFit(Fit):
    """A fit to the cells of arms, which allows for skew and for units of high leverage."""

    _weights: Floats  # (arms, terms): what a unit's residual adds to each coefficient
    _sums: Floats  # (powers, 2, arms): see `TermRegression.working_sums`
    _skewness: float
    _outcome_skewness: float
    _noise: Floats  # each arm's sum of its units' variances
    _deviations: Floats  # the coefficients of the arms' standard deviations before covariates
    _drift: Floats  # see `TermRegression.drift`
    _constant: Floats  # the coefficients of an outcome that is one throughout
    _is_binary: bool  # no unit of a rate lies beyond those that were seen

    def spread(self, combinations: Floats) -> ContrastErrors:
        def variances(covariance: Floats) -> Floats:
            return np.asarray(np.maximum(((combinations @ covariance) * combinations).sum(1), 0))

        variance, pooled = variances(self.covariance), variances(self.pooled_covariance)
        weights = combinations @ self._weights.T
        of_slopes = (weights @ self._drift) ** 2
        weights /= np.abs(weights).max(axis=1, keepdims=True) + 1e-300
        weights[~weights.any(axis=1)] = 1
        plain, rows, whole = (
            (weights**4 @ squares) / (weights**2 @ sums) ** 2 for sums, squares in self._sums
        )
        units = self._sums[0, 0]
        skewness = self._skewness * (weights**3 @ units) / (weights**2 @ units) ** 1.5
        df = 1 / np.maximum(np.maximum(plain, rows), whole - DF_SLACK)
        tails = Tails(self._outcome_skewness, units, weights, weights**2 * self._noise)
        return ContrastErrors(
            variance,
            pooled,
            np.clip(skewness, -1, 1),
            np.maximum(df, 1),
            tails.errors(variance, pooled, of_slopes),
            np.abs(combinations @ self._constant) < 1e-6,
        )

    def unseen(self, combination: Floats, reference: Floats, is_difference: bool) -> UnseenUnits:
        if self._is_binary:
            return UnseenUnits()
        own, base = (np.array([combination, reference]) @ self._deviations).tolist()
        units = float(self._sums[0, 0].sum())
        return UnseenUnits(self._outcome_skewness, units, own, base, is_difference)


def fit(
    cells: Cells, terms: Floats, skew_from: Cells | None = None, may_be_exact: bool = False
) -> Fit:
    """Regress a metric on its arms' terms and on its covariates.

    `terms` has a row per arm. An arm whose row is zero stays out; all others sum to a value.

    The terms must span the constant. `skew_from` is as in `adjusted`. A fit without
    residuals has no errors, and is refused unless it `may_be_exact`, as a fixed cost is.
    """
    regression = TermRegression.of(cells, terms)
    if not (may_be_exact or regression.squares.any()):
        raise NotEstimableError("There is no estimate: the model predicts the metric exactly.")
    return _result(
        regression, regression if skew_from is None else TermRegression.of(skew_from, terms)
    )


def variance_removed(adjusted: Fit, plain: Fit, changes: Floats) -> list[float | None]:
    """The share of each contrast's variance that covariates took away, where any are in use."""
    if not adjusted.is_adjusted:
        return [None] * len(changes)
    pairs = zip(adjusted.spread(changes).variance, plain.spread(changes).variance, strict=True)
    return [float(1 - after / before) if before else None for after, before in pairs]


def _result(regression: TermRegression, with_cubes: TermRegression) -> Fit:
    count, size = regression.cells.moments.count, regression.terms.shape[1]
    influence = regression.basis @ regression.inverse[:size].T
    own, shared = (
        influence.T @ regression.design.weighted_products(weights) @ influence
        for weights in (regression.noise, np.full(len(count), regression.pooled_noise))
    )
    used = regression.terms[regression.terms.any(axis=1)]
    constant = np.linalg.lstsq(used, np.ones(len(used)), rcond=None)[0].round(9)
    weights = regression.terms @ regression.inverse[:size, :size].T
    units = np.bincount(regression.cells.arm, count)
    noise = np.bincount(regression.cells.arm, count * regression.noise)
    totals, squares, products = regression.prediction_sums
    predicted = (squares + totals**2 / np.maximum(units, 1)).sum() / units.sum()
    # The covariates' mean is only a sample's. Its error moves all values together, and goes with
    # the residuals of an arm whose own slope is not the common one.
    moved = units @ weights
    of_mean = np.outer(moved, moved) * predicted / units.sum()
    with_mean = np.outer(products @ weights, moved) / units.sum()
    slopes = 1 + np.clip(products / (squares + 1e-9 * squares.sum() + 1e-300), -1, 1)
    unexplained = np.maximum(noise - (slopes - 1) * products, 0)
    return CellsFit(
        regression.solution[:size] + regression.cells.offset * constant,
        own + of_mean + with_mean + with_mean.T,
        shared + of_mean,
        regression.residual_df,
        regression.dropped,
        bool(len(regression.covariates)),
        weights,
        np.array([regression.working_sums(power) for power in range(3)]),
        with_cubes.skewness,
        with_cubes.outcome_skewness,
        np.asarray(noise, dtype=float),
        np.sqrt(units * unexplained + (units * slopes) ** 2 * predicted) @ weights,
        regression.drift,
        np.asarray(constant, dtype=float),
        regression.cells.is_binary,
    )
