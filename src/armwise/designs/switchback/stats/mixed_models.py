"""A random intercept per unit, by REML, with Satterthwaite's degrees of freedom."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import chdtrc

from armwise.designs.switchback.stats.estimates import Estimates, each_arm
from armwise.designs.switchback.stats.panel import Panel, Runs, inverse
from armwise.designs.switchback.stats.regression import UnitRegression
from armwise.stats.moments import Floats

# The range of log(unit variance / row variance). At the lower end the unit variance is zero.
_LOWEST, _HIGHEST = -18.0, 14.0
_STEP = 0.01


@dataclass(frozen=True)
class _Fit:
    coefficients: Floats
    variances: Floats  # of the arms' coefficients
    row_variance: Floats
    slope: Floats  # of the REML criterion in the log ratio


class _BySize:
    """Units of one size have one weight, so a fit needs only their summed products."""

    def __init__(self, model: UnitRegression) -> None:
        self.model, order = model, np.argsort(model.size, kind="stable")
        self._size, firsts, self._units = np.unique(
            model.size[order], return_index=True, return_counts=True
        )
        # Products of residuals keep the digits that those of a well-explained outcome would lose.
        self._start = np.nan_to_num(model.fit(model.size)[0])
        columns = [*np.moveaxis(model.design, 2, 0), model.residuals(self._start)]
        columns = [column.take(order, axis=1) for column in columns]
        self._products = np.empty((len(self._start), len(firsts), len(columns), len(columns)))
        for i, j in combinations_with_replacement(range(len(columns)), 2):
            sums = np.add.reduceat(columns[i] * columns[j], firsts, axis=1)
            self._products[:, :, i, j] = self._products[:, :, j, i] = sums

    def fit_at(self, log_ratio: Floats) -> _Fit:
        model, ratio = self.model, np.exp(log_ratio)
        weights = self._size / (1 + ratio[:, None] * self._size)
        once, twice = (self._weighted(values) for values in (weights, weights**2))
        terms, mixed, _ = model.within_totals
        bread = inverse(once[:, :-1, :-1] + terms)
        step = np.einsum("rij,rj->ri", bread, once[:, :-1, -1] + mixed - self._start @ terms)
        coefficients, residual = self._start + step, np.column_stack([-step, np.ones(len(step))])
        between, heavy = (np.einsum("ri,rij,rj->r", residual, x, residual) for x in (once, twice))
        total = between + model.within_squares(coefficients)
        row_variance = np.where(total > 0, total, np.nan) / (model.rows - len(terms))
        fitted = (bread * twice[:, :-1, :-1]).sum(axis=(1, 2))
        slope = ratio * (weights @ self._units - fitted - heavy / row_variance)
        variances = model.arm_variances(bread) * row_variance[:, None]
        return _Fit(coefficients, variances, row_variance, slope)

    def _weighted(self, weights: Floats) -> Floats:
        runs, sizes, width, _ = self._products.shape
        flat = weights[:, None] @ self._products.reshape(runs, sizes, -1)
        return flat.reshape(runs, width, width)


def best_log_ratio(model: UnitRegression) -> Floats:
    return _best(_BySize(model))


def _best(sums: _BySize) -> Floats:
    """Where the criterion's slope crosses zero: halve the range, then close in by secants."""
    model = sums.model
    low, high = np.full(len(model.means), _LOWEST), np.full(len(model.means), _HIGHEST)
    if not _is_separable(model):
        return low
    for _ in range(7):
        middle = (low + high) / 2
        falling = sums.fit_at(middle).slope < 0
        low, high = np.where(falling, middle, low), np.where(falling, high, middle)
    before, at = low, high
    slope_before = sums.fit_at(before).slope
    for _ in range(4):
        slope = sums.fit_at(at).slope
        change = np.where(slope != slope_before, slope - slope_before, np.inf)
        step = np.nan_to_num(slope * (at - before) / change)
        before, slope_before, at = at, slope, np.clip(at - step, low, high)
    return np.where(low == _LOWEST, _LOWEST, at)


def _is_separable(model: UnitRegression) -> bool:
    """With one row in every unit, unit noise and row noise are the same thing."""
    return bool(model.panel.within_df.any() or np.ptp(model.size))


def mlm(panel: Panel, runs: Runs) -> list[Estimates]:
    model = UnitRegression(panel, runs)
    sums = _BySize(model)
    best = _best(sums)
    fit, below, above = (sums.fit_at(best + step) for step in (0, -_STEP, _STEP))
    curvature = (above.slope - below.slope) / (2 * _STEP)
    sensitivity = np.log(above.variances / below.variances) / (2 * _STEP)
    # 2 / df is the variance of log(variance): the row variance's part, and the ratio's.
    inside = (best > _LOWEST) & (curvature > 0)
    from_ratio = sensitivity**2 / np.where(inside, curvature, np.inf)[:, None]
    df = 1 / (1 / (model.rows - fit.coefficients.shape[1]) + from_ratio)
    ratio = np.where(best > _LOWEST, np.exp(best), 0 if _is_separable(model) else np.nan)
    return each_arm(
        fit.coefficients[:, model.arms],
        fit.variances,
        df,
        unit_variance=ratio * fit.row_variance,
        row_variance=fit.row_variance,
        icc=ratio / (1 + ratio),
    )


_DIFFERENCE_STEP = 1e-3


@dataclass(frozen=True)
class RandomEffects:
    title: str
    unit_variances: int  # one, or one for each arm
    region_terms: int  # none, a level, or a level and each arm's effect

    @property
    def parameters(self) -> int:
        return self.unit_variances + self.region_terms * (self.region_terms + 1) // 2


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """One model, tested against the one before it."""

    title: str
    statistic: float | None
    df: int | None
    p_value: float | None


@dataclass(frozen=True)
class NestedModels:
    estimates: list[Estimates]  # of the last model
    tests: list[LikelihoodRatioTest]
    unit_variances: Floats  # of each arm
    effect_spreads: Floats | None  # the standard deviation of each arm's effect across regions


class _Criterion:
    """The REML criterion of one run. Its parameters are standard deviations over the rows'."""

    def __init__(self, model: UnitRegression, shape: RandomEffects) -> None:
        self.model, self.shape = model, shape
        filled = model.panel.filled
        self._arm = model.runs.arms[0, filled] if shape.unit_variances > 1 else 0
        region = model.panel.layout.region[filled]
        order = np.argsort(region, kind="stable")
        self._order, self._firsts = order, np.unique(region[order], return_index=True)[1]
        columns = np.column_stack([model.design[0], model.means[0]])
        self._products = (columns[:, :, None] * columns[:, None, :])[order]
        terms, mixed, outcome = model.within_totals
        self._within = np.block([[terms, mixed.T], [mixed, outcome[:, None]]])
        self.df = model.rows - len(terms)

    def region_factor(self, parameters: Floats) -> Floats:
        factor = np.zeros((self.shape.region_terms,) * 2)
        factor[np.tril_indices(len(factor))] = parameters[self.shape.unit_variances :]
        return factor

    def evaluate(self, parameters: Floats) -> tuple[float, Floats, Floats, float]:
        """The criterion, the arms' coefficients, their variances, and the row variance."""
        size, arms = self.model.size, self.model.arms
        inflation = 1 + parameters[self._arm] ** 2 * size
        weighted = (size / inflation)[self._order, None, None] * self._products
        regions = np.add.reduceat(weighted, self._firsts)
        # A region's random terms are the first columns of the design: 1, then the arms.
        factor = self.region_factor(parameters)
        loaded = factor.T @ regions[:, : len(factor)]
        inner = np.eye(len(factor)) + loaded[:, :, : len(factor)] @ factor
        products = self._within + (regions - loaded.mT @ np.linalg.solve(inner, loaded)).sum(axis=0)
        bread = np.linalg.inv(products[:-1, :-1])
        coefficients = bread @ products[:-1, -1]
        row_variance = max(products[-1, -1] - coefficients @ products[:-1, -1], 1e-300) / self.df
        logs = (
            np.log(inflation).sum()
            + np.linalg.slogdet(inner)[1].sum()
            - np.linalg.slogdet(bread)[1]
        )
        criterion = logs + self.df * (1 + np.log(2 * np.pi * row_variance))
        return criterion, coefficients[arms], row_variance * np.diag(bread)[arms], row_variance

    def __call__(self, parameters: Floats) -> float:
        return self.evaluate(parameters)[0]

    def degrees_of_freedom(self, best: Floats, scale: float) -> Floats:
        """Satterthwaite's, from the criterion's curvature."""
        steps = np.eye(len(best)) * _DIFFERENCE_STEP * scale

        def second(one: Floats, other: Floats) -> float:
            corners = ((1, 1), (1, -1), (-1, 1), (-1, -1))
            return sum(a * b * self(best + a * one + b * other) for a, b in corners) / 4

        curvature = np.array([[second(one, other) for one in steps] for other in steps])
        slopes = [
            np.log(self.evaluate(best + s)[2] / self.evaluate(best - s)[2]) / 2 for s in steps
        ]
        strength, axes = np.linalg.eigh(curvature)
        firm = strength > 1e-7 * strength.max()
        along = axes[:, firm].T @ np.array(slopes)
        return np.asarray(1 / (1 / self.df + (along**2 / strength[firm, None]).sum(axis=0)))


def fit_nested_models(
    panel: Panel, runs: Runs, arm_variances: bool, region_effects: bool
) -> NestedModels:
    """Fit one run's random-intercept model, then each model that was asked for on top of it."""
    model, arms = UnitRegression(panel, runs), runs.arm_count
    shapes = [RandomEffects("a level per unit", 1, 0)]
    if arm_variances:
        shapes.append(replace(shapes[-1], title="a unit variance per arm", unit_variances=arms))
    if region_effects:
        # Without a level per region first, regions that merely differ would pass for effects.
        shapes.append(replace(shapes[-1], title="a level per region", region_terms=1))
        shapes.append(replace(shapes[-1], title="an effect per region", region_terms=arms))
    scale = max(float(np.exp(best_log_ratio(model)[0] / 2)), 0.3 / np.sqrt(model.size.mean()))
    tests, values = [LikelihoodRatioTest(shapes[0].title, None, None, None)], []
    for index, shape in enumerate(shapes):
        criterion = _Criterion(model, shape)
        best = _minimum(criterion, scale)
        values.append(criterion(best))
        if index:
            statistic = float(max(values[-2] - values[-1], 0))
            df = shape.parameters - shapes[index - 1].parameters
            tests.append(
                LikelihoodRatioTest(shape.title, statistic, df, float(chdtrc(df, statistic)))
            )

    _, effects, variances, row_variance = criterion.evaluate(best)
    ratios = np.broadcast_to(best[: shape.unit_variances] ** 2, arms)
    estimates = each_arm(
        effects[None],
        variances[None],
        criterion.degrees_of_freedom(best, scale)[None],
        unit_variance=ratios[:1] * row_variance,
        row_variance=np.array([row_variance]),
        icc=ratios[:1] / (1 + ratios[:1]),
    )
    spreads = np.linalg.norm(criterion.region_factor(best), axis=1)[1:] * np.sqrt(row_variance)
    return NestedModels(
        estimates, tests, ratios * row_variance, spreads if region_effects else None
    )


def _minimum(criterion: _Criterion, scale: float) -> Floats:
    # Imported here because it takes long, and few analyses need it.
    from scipy.optimize import minimize

    shape = criterion.shape
    diagonal = np.eye(shape.region_terms)[np.tril_indices(shape.region_terms)]
    start = np.concatenate([np.ones(shape.unit_variances), diagonal / 2])
    # The criterion is even in a standard deviation, so zero needs no bound.
    found = minimize(lambda x: criterion(scale * x), start, method="BFGS", jac="3-point", tol=1e-5)
    return np.asarray(scale * found.x)
