"""Each unit's total, less its prediction from the other units and the covariates."""

from collections.abc import Callable, Collection

import numpy as np

from armwise.designs.switchback.stats.panel import Panel, PanelOutcome
from armwise.designs.switchback.stats.predictor import Predictor
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.stats.moments import Floats, Mask

# Each slope fitted across units costs one unit's worth of information.
_UNITS_PER_SLOPE = 10
# A unit that expects this many rows is hardly ever empty.
_SELDOM_EMPTY = 3


class Residuals:
    """A linear map: a = size * (mean - overall mean) - expected size * (prediction - its mean).

    What is subtracted does not depend on the unit's own arm, not even through its size. So a
    contrast of `a` is unbiased for the change in the ratio of totals, also where the treatment
    changes volume, and however poor the prediction is.
    """

    def __init__(
        self,
        outcome: PanelOutcome,
        expected: Floats,
        randomizer: Randomizer,
        predict: Callable[[Floats], Floats],
    ) -> None:
        self._size = size = outcome.panel.size
        self._expected, self._predict = expected, predict
        weights = expected if expected.any() else size
        self._weights = weights / weights.sum()
        covariates, of_rows = _affordable_covariates(outcome)
        surprises = (covariates.T - predict(covariates.T)) * (size > 0)
        # A whole unit's covariate times its actual size would carry an effect on volume.
        totals = self._centred(surprises * np.where(of_rows[:, None], size, expected))
        length = np.linalg.norm(totals, axis=1, keepdims=True)
        _, strength, basis = np.linalg.svd(totals / np.where(length > 0, length, 1), False)
        self._covariate_basis = basis[strength > 1e-6]
        self._mix_weight = 1.0
        if randomizer.is_balanced and (size != expected).any():
            self._mix_weight = self._gain_from_balance(randomizer)

    def __call__(self, totals: Floats) -> Floats:
        """(runs, units) residuals of (runs, units) totals. Each run's sum to zero."""
        size = self._size
        centred = _less_overall(totals, size)
        predicted = self._predict(_means(centred, size))
        predicted -= (predicted @ self._weights)[:, None]
        mix = np.where(self._expected > 0, self._mix_weight, 1) * (size - self._expected)
        left = self._centred(centred - (size - mix) * predicted)
        return np.asarray(left - left @ self._covariate_basis.T @ self._covariate_basis)

    def _centred(self, totals: Floats) -> Floats:
        return np.asarray(totals - totals.sum(axis=1, keepdims=True) * self._weights)

    def _gain_from_balance(self, randomizer: Randomizer) -> float:
        """How much larger an effect on rows looks because a block's other units are the opposite.

        An effect on the mix of rows gains nothing from that, so its term is scaled to match.
        """
        arms = randomizer.draw(np.random.default_rng(0), max(200_000 // len(self._size), 2))
        contrast, treated = randomizer.contrast(arms, 1), self._size * (arms == 1)
        plain = _less_overall(treated, self._size)
        return float(np.sum(contrast * self(treated)) / np.sum(contrast * plain))


def outcome_predictor(outcome: PanelOutcome, without: Collection[str]) -> Predictor:
    """A predictor of unit means, tuned on the covariates' residuals and never on the arms."""
    panel, covariates = outcome.panel, _affordable_covariates(outcome)[0]
    means, root = _means(outcome.total, panel.size), np.sqrt(panel.size)
    slopes = np.linalg.lstsq(covariates * root[:, None], means * root)[0]
    return Predictor(panel.layout, panel.active, means - covariates @ slopes, panel.size, without)


def expected_size(panel: Panel, known: Mask, randomizer: Randomizer) -> Floats:
    """Each unit's size as the others predict it; zero where nothing may be subtracted."""
    size, layout, active = panel.size, panel.layout, panel.active
    if not np.ptp(size[active & known]):
        return size.copy()
    # In a balanced block the other units' sizes hint at this unit's arm, so terms that small go.
    without: tuple[str, ...] = ("window", "neighbours")
    same_block = randomizer.block[layout.previous] == randomizer.block
    if same_block[layout.previous >= 0].any():
        without += ("day", "region day")
    level = np.sqrt(size[active]).mean()
    root = np.sqrt(size) - level
    predicted = Predictor(layout, active, root, active.astype(float), without)(root[None])[0]
    expected = np.maximum(predicted + level, 0) ** 2 * active
    expected *= size.sum() / expected.sum()
    if (active & ~known).any():
        # An empty unit's arm is unknown, and whether a unit is empty can depend on its arm.
        expected *= known & (expected >= _SELDOM_EMPTY)
    return np.asarray(expected)


def _less_overall(totals: Floats, size: Floats) -> Floats:
    return np.asarray(totals - size * totals.sum(axis=1, keepdims=True) / size.sum())


def _means(totals: Floats, size: Floats) -> Floats:
    return totals / np.where(size > 0, size, np.inf)


def _affordable_covariates(outcome: PanelOutcome) -> tuple[Floats, Mask]:
    """The covariates to fit across units, and which of them describe rows.

    Where there are too many, those of rows become one index, by their slopes within units.
    """
    panel = outcome.panel
    covariates, of_rows = panel.covariates, panel.varies_within
    most = len(panel.filled) // _UNITS_PER_SLOPE
    if len(of_rows) > most and of_rows.any():
        within = panel.within.sum(axis=0)[np.ix_(of_rows, of_rows)]
        scale = np.sqrt(np.diag(within))
        products = outcome.products.sum(axis=0)[of_rows] / scale
        slopes = np.linalg.lstsq(within / np.outer(scale, scale), products, rcond=1e-9)[0] / scale
        covariates = np.column_stack([covariates[:, of_rows] @ slopes, covariates[:, ~of_rows]])
        of_rows = np.arange(covariates.shape[1]) == 0
    return covariates[:, : max(most, 1)], of_rows[: max(most, 1)]
