"""What is left of each unit's total once the other units and the covariates have had their say."""

from collections.abc import Collection

import numpy as np

from armwise.stats.moments import Floats, Mask
from armwise.stats.windows.measures import Measure
from armwise.stats.windows.panel import Panel
from armwise.stats.windows.predictor import Predictor
from armwise.stats.windows.randomizer import Randomizer

# Each slope fitted across units costs one unit's worth of information.
_UNITS_PER_SLOPE = 10


class Residuals:
    """A linear map: a = size * (mean - overall mean) - expected size * (prediction - its mean).

    What is subtracted does not depend on the unit's own arm, not even through its size. So a
    contrast of `a` is unbiased for the change in the ratio of totals, also where the treatment
    changes volume, and however poor the prediction is.
    """

    def __init__(
        self, measure: Measure, known: Mask, randomizer: Randomizer, without: Collection[str] | None
    ) -> None:
        """Tune on the outcomes, never on the arms. `known` units have a known arm.

        `without` is what the predictor leaves out; None leaves out the predictor itself.
        """
        self._panel = panel = measure.panel
        self._predictor: Predictor | None = None
        self._expected = _expected_size(panel, randomizer) * (panel.active & known)
        self._expected *= panel.size.sum() / self._expected.sum()
        covariates, of_rows = _affordable_covariates(measure)
        if without is not None:
            means = self._means(measure.total)
            root = np.sqrt(panel.size)
            slopes = np.linalg.lstsq(covariates * root[:, None], means * root)[0]
            left = means - covariates @ slopes
            self._predictor = Predictor(panel.layout, panel.active, left, panel.size, without)
        surprises = (covariates.T - self._predicted(covariates.T)) * (panel.size > 0)
        # A whole unit's covariate times its actual size would carry an effect on volume.
        totals = surprises * np.where(of_rows[:, None], panel.size, self._expected)
        totals -= totals.sum(axis=1, keepdims=True) * self._expected / self._expected.sum()
        length = np.linalg.norm(totals, axis=1, keepdims=True)
        _, strength, basis = np.linalg.svd(totals / np.where(length > 0, length, 1), False)
        self._covariate_basis = basis[strength > 1e-6]

    def __call__(self, totals: Floats) -> Floats:
        """(runs, units) residuals of (runs, units) totals. Each run's sum to zero."""
        size = self._panel.size
        centred = totals - size * totals.sum(axis=1, keepdims=True) / size.sum()
        predicted = self._predicted(self._means(centred))
        predicted -= (predicted @ self._expected / self._expected.sum())[:, None]
        left = centred - self._expected * predicted
        return np.asarray(left - left @ self._covariate_basis.T @ self._covariate_basis)

    def _means(self, totals: Floats) -> Floats:
        return totals / np.where(self._panel.size > 0, self._panel.size, np.inf)

    def _predicted(self, means: Floats) -> Floats:
        return np.zeros(means.shape) if self._predictor is None else self._predictor(means)


def _expected_size(panel: Panel, randomizer: Randomizer) -> Floats:
    size, layout = panel.size, panel.layout
    if not np.ptp(size[panel.active]):
        return size.copy()
    # In a balanced block the other units' sizes hint at this unit's arm, so terms that small go.
    without: tuple[str, ...] = ("window", "neighbours")
    same_block = randomizer.block[layout.previous] == randomizer.block
    if same_block[layout.previous >= 0].any():
        without += ("day", "region day")
    root = np.sqrt(size) - np.sqrt(size[panel.active]).mean()
    predictor = Predictor(layout, panel.active, root, panel.active.astype(float), without)
    predicted = predictor(root[None])[0] + np.sqrt(size[panel.active]).mean()
    return np.asarray(np.maximum(predicted, 0) ** 2)


def _affordable_covariates(measure: Measure) -> tuple[Floats, Mask]:
    """The covariates to fit across units, and which of them describe rows.

    Where there are too many, those of rows become one index, by their slopes within units.
    """
    panel = measure.panel
    covariates, of_rows = panel.covariates, panel.varies_within
    most = len(panel.filled) // _UNITS_PER_SLOPE
    if len(of_rows) > most and of_rows.any():
        within = panel.within.sum(axis=0)[np.ix_(of_rows, of_rows)]
        scale = np.sqrt(np.diag(within))
        products = measure.products.sum(axis=0)[of_rows] / scale
        slopes = np.linalg.lstsq(within / np.outer(scale, scale), products, rcond=1e-9)[0] / scale
        covariates = np.column_stack([covariates[:, of_rows] @ slopes, covariates[:, ~of_rows]])
        of_rows = np.arange(covariates.shape[1]) == 0
    return covariates[:, : max(most, 1)], of_rows[: max(most, 1)]
