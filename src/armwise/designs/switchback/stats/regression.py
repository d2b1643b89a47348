"""Least squares on rows or on unit means, from the units' summaries."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from armwise.designs.switchback.stats.estimates import Estimates, each_arm
from armwise.designs.switchback.stats.panel import Panel, Runs, inverse
from armwise.stats.moments import Floats, Indices, numbered

_RESAMPLES = 1_000
_FEWEST_BLOCKS = 14


@dataclass(frozen=True)
class UnitRegression:
    """The outcome on (1, arms, covariates), over the units that have a mean."""

    panel: Panel
    runs: Runs

    @cached_property
    def size(self) -> Floats:
        return self.panel.size[self.panel.filled]

    @cached_property
    def design(self) -> Floats:
        """(runs, units, terms)."""
        arms = self.runs.indicators(self.panel.filled)
        covariates = self.panel.covariates[self.panel.filled]
        shared = np.broadcast_to(covariates, (len(arms), *covariates.shape))
        return np.concatenate([np.ones((*arms.shape[:2], 1)), arms, shared], axis=2)

    @cached_property
    def means(self) -> Floats:
        return self.runs.means(self.panel)

    @property
    def arms(self) -> slice:
        return slice(1, self.runs.arm_count)

    @property
    def rows(self) -> float:
        return float(len(self.size) + self.panel.within_df.sum())

    @cached_property
    def within(self) -> tuple[Floats, Floats, Floats]:
        """Per unit, the centred products within it: terms by terms, by the outcome, and its own."""
        filled, pad = self.panel.filled, (self.runs.arm_count, 0)
        return (
            np.pad(self.panel.within[filled], ((0, 0), pad, pad)),
            np.pad(self.runs.products[:, filled], ((0, 0), (0, 0), pad)),
            self.runs.squares[:, filled],
        )

    @cached_property
    def within_totals(self) -> tuple[Floats, Floats, Floats]:
        terms, mixed, outcome = self.within
        return terms.sum(axis=0), mixed.sum(axis=1), outcome.sum(axis=1)

    def fit(self, weights: Floats) -> tuple[Floats, Floats]:
        """The coefficients and the inverse of the products, with these weights on unit means."""
        weighted = self.design * weights[..., None]
        bread = inverse(weighted.mT @ self.design + self.within_totals[0])
        right = (self.means[:, None, :] @ weighted)[:, 0] + self.within_totals[1]
        return (bread @ right[:, :, None])[:, :, 0], bread

    def residuals(self, coefficients: Floats) -> Floats:
        return self.means - (self.design @ coefficients[:, :, None])[:, :, 0]

    def within_squares(self, coefficients: Floats) -> Floats:
        terms, mixed, outcome = self.within_totals
        return np.asarray(outcome + ((coefficients @ terms - 2 * mixed) * coefficients).sum(axis=1))

    def scores(self, coefficients: Floats, weights: Floats) -> Floats:
        """(runs, units, terms): each unit's part of the normal equations."""
        between = self.design * (weights * self.residuals(coefficients))[:, :, None]
        if not self.panel.varies_within.any():
            return between
        terms, mixed, _ = self.within
        return np.asarray(between + mixed - np.einsum("uij,rj->rui", terms, coefficients))

    def arm_variances(self, covariance: Floats) -> Floats:
        return np.asarray(np.einsum("rii->ri", covariance)[:, self.arms])


def row(panel: Panel, runs: Runs) -> list[Estimates]:
    """A t-test that takes rows for independent. It is invalid, and only `simulate` offers it."""
    model = UnitRegression(panel, runs)
    coefficients, bread = model.fit(model.size)
    squares = model.residuals(coefficients) ** 2 @ model.size + model.within_squares(coefficients)
    df = model.rows - coefficients.shape[1]
    variances = model.arm_variances(bread) * squares[:, None] / max(df, 1)
    return each_arm(coefficients[:, model.arms], variances, df)


def cluster(panel: Panel, runs: Runs) -> list[Estimates]:
    """Least squares on rows, with CR2 errors and Bell and McCaffrey's df."""
    model = UnitRegression(panel, runs)
    coefficients, bread = model.fit(model.size)
    # In coordinates where the products are the identity, a unit's share of them is its hat matrix.
    unfit = np.isnan(bread[:, :1, :1])
    root = np.linalg.cholesky(np.where(unfit, np.eye(bread.shape[1]), bread))
    scores = model.scores(coefficients, model.size) @ root
    points = model.design @ root * np.sqrt(model.size)[:, None]
    targets = root[:, model.arms].mT[:, None]  # (runs, 1, terms, arms)
    if panel.varies_within.any():
        hats = points[..., :, None] * points[..., None, :]
        hats += root.mT[:, None] @ model.within[0] @ root[:, None]
        leverage, axes = np.linalg.eigh(hats)
        stretched = axes @ (_stretch(leverage)[..., None] * (axes.mT @ targets))
        pulled = hats @ stretched
    else:
        # Each hat matrix has rank one, and the scores lie along it.
        stretched = _stretch((points**2).sum(axis=2))[..., None, None] * targets
        pulled = points[..., None] * np.einsum("rut,ruta->rua", points, stretched)[:, :, None]
    variances = (np.einsum("rut,ruta->rua", scores, stretched) ** 2).sum(axis=1)
    own, shared = (stretched * pulled).sum(axis=2), (pulled**2).sum(axis=2)
    by_arm = pulled.transpose(0, 3, 1, 2)
    spread = (own**2 - 2 * own * shared).sum(axis=1) + ((by_arm.mT @ by_arm) ** 2).sum(axis=(2, 3))
    df = (own - shared).sum(axis=1) ** 2 / np.where(spread > 0, spread, np.nan)
    return each_arm(coefficients[:, model.arms], variances, df)


def _stretch(leverage: Floats) -> Floats:
    """1 / sqrt(1 - leverage), or zero where a unit is fitted exactly."""
    return np.asarray(1 / np.sqrt(np.where(leverage < 1 - 1e-9, 1 - leverage, np.inf)))


def wls(panel: Panel, runs: Runs) -> list[Estimates]:
    """Unit means weighted by their rows, with HC2 errors."""
    means = panel.of_unit_means()
    return cluster(means, replace(runs, products=np.zeros((1, *means.covariates.shape))))


def gee(panel: Panel, runs: Runs) -> list[Estimates]:
    """Estimating equations with exchangeable correlation, and sandwich errors."""
    model = UnitRegression(panel, runs)
    size, pairs = model.size, model.size @ panel.within_df[panel.filled]
    correlation = np.zeros(len(model.means))
    for _ in range(50):
        weights = size / (1 + size * (correlation / (1 - correlation))[:, None])
        coefficients, bread = model.fit(weights)
        between = model.residuals(coefficients) ** 2
        squares = between @ size + model.within_squares(coefficients)
        with np.errstate(invalid="ignore", divide="ignore"):
            updated = (between @ size**2 - squares) / pairs / (squares / model.rows)
        updated = np.clip(np.nan_to_num(updated), 0, 0.999) if pairs else correlation
        if np.abs(updated - correlation).max() < 1e-9:
            break
        correlation = updated
    influence = model.scores(coefficients, weights) @ bread
    variances = (influence[:, :, model.arms] ** 2).sum(axis=1)
    return each_arm(
        coefficients[:, model.arms], variances, len(size) - coefficients.shape[1], icc=correlation
    )


def block_bootstrap(panel: Panel, runs: Runs, seed: int) -> list[Estimates]:
    """Least squares on rows, with the error from resampling blocks of time across all regions."""
    model, block = UnitRegression(panel, runs), _time_blocks(panel)
    blocks, terms = block.max() + 1, model.design.shape[2]
    weighted = model.design * model.size[:, None]
    # Each block's products of the terms with the terms and with the outcome.
    parts = np.zeros((len(weighted), blocks, terms, terms + 1))
    for index in range(blocks):
        units = block == index
        columns = np.concatenate([model.design[:, units], model.means[:, units, None]], axis=2)
        parts[:, index] = weighted[:, units].mT @ columns
        parts[:, index, :, :terms] += model.within[0][units].sum(axis=0)
        parts[:, index, :, terms] += model.within[1][:, units].sum(axis=1)
    counts = np.random.default_rng([seed, 2]).multinomial(blocks, [1 / blocks] * blocks, _RESAMPLES)
    sums = (counts.astype(float) @ parts.reshape(len(parts), blocks, -1)).reshape(
        len(parts), -1, terms, terms + 1
    )
    # A resample may miss a rare level; this leaves its slope at zero and the rest as they are.
    slopes = np.arange(runs.arm_count, terms)
    sums[..., slopes, slopes] += 1e-9 * sums[..., :1, 0]
    # A resample that lacks an arm has no estimate, and is passed over.
    resampled = np.ma.masked_invalid(
        (inverse(sums[..., :terms]) @ sums[..., terms:])[:, :, model.arms, 0]
    )
    variances = resampled.var(axis=1).filled(np.nan) * blocks / max(blocks - 1, 1)
    return each_arm(model.fit(model.size)[0][:, model.arms], variances, blocks - 1)


def _time_blocks(panel: Panel) -> Indices:
    """Days; or, with too few of those, equal runs of windows."""
    day = numbered(panel.layout.day[panel.filled])
    if day.max() + 1 >= _FEWEST_BLOCKS:
        return day
    window = numbered(panel.layout.window[panel.filled])
    windows = window.max() + 1
    return np.asarray(window * min(_FEWEST_BLOCKS, windows) // windows)


def unit(panel: Panel, runs: Runs) -> list[Estimates]:
    """Welch's test."""
    member = runs.arms[:, panel.filled, None] == np.arange(runs.arm_count)
    means, count = runs.means(panel)[:, :, None], member.sum(axis=1)
    level = (member * means).sum(axis=1) / count
    variance = (member * (means - level[:, None]) ** 2).sum(axis=1) / (count * (count - 1))
    both, spread = variance[:, 1:] + variance[:, :1], variance**2 / (count - 1)
    with np.errstate(invalid="ignore"):
        df = both**2 / (spread[:, 1:] + spread[:, :1])
    return each_arm(level[:, 1:] - level[:, :1], both, df)


class UnitAdjusted:
    """Least squares with region, time of day, week and the covariates, and HC2 errors."""

    def __init__(self, panel: Panel) -> None:
        self._panel, layout, filled = panel, panel.layout, panel.filled
        week = (layout.day - layout.day[filled].min()) // 7
        columns = [sparse.csr_array(panel.of_unit_means().covariates[filled])]
        for factor in (layout.region, layout.slot, week):
            level = numbered(factor[filled])
            columns.append(sparse.eye_array(level.max() + 1, format="csr")[level])
        self._controls = sparse.hstack(columns, format="csr")
        products = (self._controls.T @ self._controls).toarray()
        scale = np.sqrt(np.diag(products))
        strength, axes = np.linalg.eigh(products / np.outer(scale, scale))
        kept = strength > 1e-9
        self._root = axes[:, kept] / np.sqrt(strength[kept]) / scale[:, None]
        self._leverage = np.zeros(len(filled))
        for axis in self._root.T:
            self._leverage += (self._controls @ axis) ** 2

    def __call__(self, runs: Runs) -> list[Estimates]:
        indicators = runs.indicators(self._panel.filled)
        arms = np.stack([self._net(column) for column in np.moveaxis(indicators, 2, 0)], axis=2)
        # What is left of an arm that the controls explain is rounding, not information.
        arms *= (arms**2).sum(axis=1, keepdims=True) > 1e-9
        outcome = self._net(runs.means(self._panel))[:, :, None]
        influence = arms @ inverse(arms.mT @ arms)
        effects = influence.mT @ outcome
        free = 1 - self._leverage[:, None] - (influence * arms).sum(axis=2, keepdims=True)
        squares = (outcome - arms @ effects) ** 2 / np.where(free > 1e-9, free, np.inf)
        df = arms.shape[1] - self._root.shape[1] - arms.shape[2]
        return each_arm(effects[:, :, 0], (influence**2 * squares).sum(axis=1), df)

    def _net(self, values: Floats) -> Floats:
        fitted = self._controls @ (self._root @ (self._root.T @ (self._controls.T @ values.T)))
        return np.asarray(values - fitted.T)
