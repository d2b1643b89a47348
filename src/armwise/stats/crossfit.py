"""Predicting an outcome from features, each fold by a model of the other folds."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from armwise.stats.moments import Floats, Indices, Mask

FOLDS = 5
MOST_CODES = 250  # of one category; the trees take no more
_FEWEST_ROWS = 20
_PENALTIES = (1e-3, 1.0, 10.0, 1e2, 1e3, 1e4)
_MOST_TREES, _TREES_AT_ONCE = 320, 40
# One enormous outcome would otherwise decide every split and slope.
_TAIL = 0.001


@dataclass(frozen=True)
class Features:
    """The numeric and categorical predictors of some rows."""

    numbers: Floats  # (rows, columns); a blank is NaN
    codes: Indices  # (rows, categories), each under MOST_CODES

    def take(self, rows: Mask) -> "Features":
        return Features(self.numbers[rows], self.codes[rows])


@dataclass(frozen=True)
class _Scaling:
    centre: Floats
    spread: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, numbers: Floats) -> Self:
        known = np.ma.masked_invalid(numbers)
        low, high = known.min(axis=0).filled(0), known.max(axis=0).filled(0)
        spread = np.where(high > low, known.std(axis=0).filled(1), 1)
        return cls(known.mean(axis=0).filled(0), spread, low, high)

    def dense(self, features: Features) -> Floats:
        # Sums of the engine differ in their last bits between runs, and splits must not.
        scaled = (np.clip(features.numbers, self.low, self.high) - self.centre) / self.spread
        return np.column_stack([scaled.round(9), features.codes])

    def design(self, features: Features) -> Any:
        """Sparse: the numbers, whether each is blank, and an indicator of each code."""
        from scipy import sparse

        (rows, categories), columns = features.codes.shape, features.numbers.shape[1]
        scaled = self.dense(features)[:, :columns]
        position = (features.codes + MOST_CODES * np.arange(categories)).ravel()
        indicators = sparse.csr_matrix(
            (np.ones(len(position)), position, categories * np.arange(rows + 1)),
            shape=(rows, MOST_CODES * categories),
        )
        plain = np.column_stack([np.ones(rows), np.nan_to_num(scaled), np.isnan(scaled)])
        return sparse.hstack([sparse.csr_matrix(plain), indicators], format="csr")


@dataclass(frozen=True)
class Model:
    """Ridge regression, and boosted trees for as much as held-out rows show that it leaves."""

    scaling: _Scaling
    slopes: Floats
    trees: Any = None
    weight: float = 0.0
    for_trees: Mask | None = None  # the columns that vary

    def predict(self, features: Features) -> Floats:
        predicted = self.scaling.design(features) @ self.slopes
        if self.trees is not None:
            inputs = self.scaling.dense(features)[:, self.for_trees]
            predicted += self.weight * self.trees.predict(inputs)
        return np.asarray(predicted)


def scrambled(numbers: Indices, seed: int, size: int) -> Indices:
    """A seeded draw from range(size) for each number, by the SplitMix64 finaliser."""
    state = numbers.astype(np.uint64) + np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return ((state >> np.uint64(32)) % np.uint64(size)).astype(np.intp)


def fit_folds(
    features: Features, target: Floats, fold: Indices, group: Indices, seed: int
) -> list[Model | None]:
    """For each fold, a model that saw none of its rows. A group's rows are not independent."""
    held = scrambled(group, seed + 1, FOLDS) == 0
    others = (fold != own for own in range(FOLDS))
    return [_fit(features.take(rows), target[rows], held[rows], seed) for rows in others]


def predict_folds(models: list[Model | None], features: Features, fold: Indices) -> Floats:
    """Predict each row by the model that did not see its fold."""
    predicted = np.zeros(len(fold))
    for own, model in enumerate(models):
        if model and (rows := fold == own).any():
            predicted[rows] = model.predict(features.take(rows))
    return predicted


def _fit(features: Features, target: Floats, held: Mask, seed: int) -> Model | None:
    if len(target) < _FEWEST_ROWS or not np.ptp(target):
        return None
    if held.all() or not held.any():
        held = np.arange(len(held)) % FOLDS == 0
    tamed = np.clip(target, *np.quantile(target, [_TAIL, 1 - _TAIL]))
    target = tamed if np.ptp(tamed) else target
    # Centred, a fold's prediction does not mirror that fold's own mean.
    spread = target.std()
    target = ((target - target.mean()) / spread).round(9)
    scaling = _Scaling.of(features.numbers)
    design = scaling.design(features)
    candidates = _ridge(design[~held], target[~held])
    best = int(((design[held] @ candidates - target[held, None]) ** 2).sum(axis=0).argmin())
    left = (target - design @ candidates[:, best]).round(9)
    slopes = _ridge(design, target)[:, best] * spread
    inputs = scaling.dense(features)
    trained = np.ma.masked_invalid(inputs[~held])
    varies = (trained.max(axis=0) > trained.min(axis=0)).filled(False)
    if not varies.any():
        return Model(scaling, slopes)
    is_code = np.arange(inputs.shape[1]) >= features.numbers.shape[1]
    trees, weight = _boosted(inputs[:, varies], is_code[varies], left, held, seed)
    return Model(scaling, slopes, trees if weight else None, weight * spread, varies)


def _ridge(design: Any, target: Floats) -> Floats:
    """The slopes under each penalty, in columns."""
    gram, moments = (design.T @ design).toarray(), design.T @ target
    used = np.diag(gram) > 0
    strengths, axes = np.linalg.eigh(gram[np.ix_(used, used)])
    slopes = np.zeros((len(used), len(_PENALTIES)))
    slopes[used] = axes @ ((axes.T @ moments[used])[:, None] / np.add.outer(strengths, _PENALTIES))
    return slopes


def _boosted(
    inputs: Floats, is_code: Mask, target: Floats, held: Mask, seed: int
) -> tuple[Any, float]:
    """Trees, and the weight that held-out rows give them: none if they show no clear gain."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

    trees = HistGradientBoostingRegressor(
        learning_rate=0.1,
        max_leaf_nodes=int(np.clip(len(target) // 500, 6, 31)),
        categorical_features=is_code,
        early_stopping=False,
        warm_start=True,
        random_state=seed % 2**32,
    )
    lowest = float(target[held] @ target[held])
    # Threads meet at every split, so on a busy machine they make this many times slower.
    with threadpool_limits(1, "openmp"):
        for count in range(_TREES_AT_ONCE, _MOST_TREES + 1, _TREES_AT_ONCE):
            trees.set_params(max_iter=count).fit(inputs[~held], target[~held])
            predicted = trees.predict(inputs[held])
            loss = float(np.sum((target[held] - predicted) ** 2))
            if loss > 0.99 * lowest:
                break
            lowest = loss
    products = predicted * target[held]
    if products.sum() <= 2 * np.sqrt(products @ products):
        return trees, 0.0
    return trees, min(float(products.sum() / (predicted @ predicted)), 1.0)
