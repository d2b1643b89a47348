"""Each block's total, less its prediction from outside the block and from the covariates."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from armwise.designs.switchback.stats.panel import PanelOutcome, Reach
from armwise.designs.switchback.stats.pattern import Stretch, stretches_of
from armwise.designs.switchback.stats.predictor import Predictor
from armwise.designs.switchback.stats.randomizer import Randomizer
from armwise.designs.switchback.stats.slices import Blocks, Timeline
from armwise.stats.moments import Floats, Indices, Mask

# Each slope fitted across units costs one unit's worth of information.
_UNITS_PER_SLOPE = 10
# A unit that expects this many rows is hardly ever empty.
_SELDOM_EMPTY = 3
# Shocks up to so many times the median one are ordinary: for normal ones, two standard deviations.
_ORDINARY = 3


class SliceModel:
    """The predictors of one outcome and of its slices' sizes, tuned once for any blocks."""

    def __init__(
        self, outcome: PanelOutcome, known: Mask, randomizer: Randomizer, widest: Reach
    ) -> None:
        """No block will reach further than `widest`."""
        self.outcome, self.known, self.randomizer = outcome, known, randomizer
        self.counted, self._widest = known & outcome.panel.active, widest
        self.covariates, self.of_rows = _affordable_covariates(outcome)

    @cached_property
    def timeline(self) -> Timeline:
        panel = self.outcome.panel
        return Timeline(panel.layout, self.outcome.slices.parts, panel.active)

    @cached_property
    def stretches(self) -> list[Stretch]:
        return stretches_of(self.timeline.blocks(self._widest), self.counted)

    @cached_property
    def size(self) -> Floats:
        """Of each cell."""
        return self.timeline.cells(self.outcome.slices.size[None])[..., 0]

    @cached_property
    def typical_size(self) -> Floats:
        """Of each cell. A total over a busy region is as steady as a mean over its rows."""
        if not self.outcome.slices.is_total:
            return self.size
        panel = self.outcome.panel
        rows = np.bincount(panel.layout.region, self.outcome.load - panel.size)
        return _spread(self.size, rows.astype(float) + 1)

    @cached_property
    def predictor(self) -> Predictor:
        """Tuned on what the covariates leave."""
        outcome, size = self.outcome, self.outcome.panel.size
        root = np.sqrt(size) + (size == 0)
        usual = outcome.total - outcome.slices.excess.sum(axis=1)
        usual -= size * usual.sum() / size.sum()
        slopes = np.linalg.lstsq((self.covariates.sum(axis=2) / root).T, usual / root)[0]
        left = outcome.slices.total - np.tensordot(slopes, self.covariates, 1)
        totals = (
            self.timeline.cells(left[None])[..., 0]
            + outcome.level * self.size * outcome.slices.is_total
        )
        return Predictor(
            self.timeline, self.stretches, totals, self.typical_size, outcome.slices.is_total
        )

    @cached_property
    def _sizes(self) -> tuple[Predictor, Floats] | None:
        """A predictor of sizes, as multiples of their region's; None if they are all alike."""
        size = self.outcome.panel.size
        if self.outcome.slices.is_total or (
            self.outcome.slices.parts == 1 and not np.ptp(size[self.counted])
        ):
            return None
        exposure = self.timeline.cells(self.outcome.slices.exposure[None])[..., 0]
        usual = _spread(exposure, self.size.sum(axis=1))
        return Predictor(self.timeline, self.stretches, self.size, usual, True), usual

    @cached_property
    def mixes(self) -> list[Floats]:
        """For each stretch, how the rows around it are expected to fall in the cells."""
        if self._sizes is None:
            return [self.typical_size[:, stretch.around] for stretch in self.stretches]
        predictor, usual = self._sizes
        return [
            np.maximum(pattern, 1e-3) * usual[:, stretch.around]
            for stretch, pattern in zip(self.stretches, predictor.patterns, strict=True)
        ]

    def expected_size(self, blocks: Blocks, since: Indices) -> Floats:
        """Each block's size from the step `since` on, as what lies outside it predicts."""
        part = replace(blocks, first=since)
        if self._sizes is None:
            return part.totals(self.size[..., None])[:, 0] * self.counted
        predictor, usual = self._sizes
        # In a balanced draw, the other units' sizes hint at this unit's arm.
        block, previous = self.randomizer.block, self.outcome.panel.layout.previous
        in_time = (block[previous] == block)[previous >= 0].any()
        mixes = [usual[:, stretch.around] for stretch in self.stretches]
        reads = not in_time, not self.randomizer.is_balanced
        pattern, _, shock = predictor.of_blocks(blocks, since, mixes, *reads)(self.size[..., None])
        return np.asarray(np.maximum(pattern + shock, 0) * part.totals(usual[..., None]))[:, 0]

    def predicted_from(self, blocks: Blocks) -> Indices:
        """The step from which rows may be expected in each block.

        An empty unit's arm may be unknown, and whether a unit is empty can depend on its arm.
        """
        return np.where(self._often_empty, blocks.own_stop, blocks.first)

    @cached_property
    def _often_empty(self) -> Mask:
        if self._sizes is None or self.known[self.outcome.panel.active].all():
            return np.zeros(len(self.known), dtype=bool)
        windows, expected = self.timeline.blocks(Reach()), np.zeros(len(self.known))
        for stretch, mix in zip(self.stretches, self.mixes, strict=True):
            units, sums = stretch.units, np.pad(mix.cumsum(axis=1), ((0, 0), (1, 0)))
            first, stop = (x[units] - stretch.around.start for x in (windows.first, windows.stop))
            expected[units] = sums[windows.region[units], stop] - sums[windows.region[units], first]
        return expected < _SELDOM_EMPTY


def _spread(exposure: Floats, totals: Floats) -> Floats:
    """Each region's total, spread over its cells."""
    return np.asarray(exposure * (totals / np.maximum(exposure.sum(axis=1), 1e-300))[:, None])


class Residuals:
    """A linear map, a = size * mean - expected size * prediction, each less the overall mean.

    Size and mean are those of a unit's block. What is subtracted does not depend on the unit's
    arm, not even through its size. So a contrast of `a` is unbiased for the change in the ratio of
    totals, also where the treatment changes volume, and however poor the prediction is. The one
    exception fades with the test's length: expected sizes are scaled by their region's total.
    """

    def __init__(self, model: SliceModel, blocks: Blocks | None, others: bool = True) -> None:
        """Without `blocks`, each unit stands alone, and only covariates predict it.

        `others` says whether the shocks of other regions may predict a block.
        """
        self._model, self._blocks, self._predict = model, blocks, None
        slices, counted = model.outcome.slices, model.counted
        self._size = self._expected = self._totals(slices.size[None])[0]
        self._predicted_size = self._unexpected = np.zeros(len(counted))
        if blocks is not None:
            since = model.predicted_from(blocks)
            self._predicted_size = self._expected = model.expected_size(blocks, since)
            if slices.is_total:
                self._predicted_size = blocks.totals(model.typical_size[..., None])[:, 0] * counted
            self._predict = model.predictor.of_blocks(blocks, since, model.mixes, others=others)
            self._unexpected = self._size - self._expected
        elif not model.of_rows.all():
            windows = model.timeline.blocks(Reach())
            self._expected = model.expected_size(windows, model.predicted_from(windows))
        weights = np.where(self._expected > 0, self._expected, self._size)
        self._weights = weights / weights.sum()
        # Centring on actual sizes would pass for an effect wherever an arm changes them.
        expected = self._expected if self._expected.any() else self._size
        self._centring = expected / expected.sum()
        self._covariate_basis = self._basis()
        self._mix_weights = np.ones(len(counted))
        if self._predict and not slices.is_total:
            self._mix_weights = self._by_calm()
        self._gain = np.ones(len(counted))
        if self._predict and model.randomizer.is_balanced and self._unexpected.any():
            self._gain[self._expected > 0] = self._gain_from_balance()

    def __call__(self, totals: Floats) -> Floats:
        """(runs, units) residuals of (runs, units, parts) totals. Each run's sum to zero."""
        _, left, mix = self._parts(totals)
        left = self._centred(left + self._gain * self._weighted(mix))
        return np.asarray(left - left @ self._covariate_basis.T @ self._covariate_basis)

    def mix_left_out(self, totals: Floats) -> Floats:
        """(runs, units): what weighing the change in the mix of rows takes from the residuals."""
        mix = self._parts(totals)[2]
        return self._centred(mix[0] - self._weighted(mix))

    def _by_calm(self) -> Floats:
        """Each block's weight in the change in the mix of rows: lower in an extreme shock.

        A storm moves both the rows and their mean, and a few such products would otherwise be
        most of the variance.
        """
        assert self._predict is not None
        cells = self._model.timeline.cells(self._model.outcome.slices.total[None])
        shock = np.abs(self._predict(cells)[2, :, 0])
        median = np.quantile(shock, 0.5, weights=self._size, method="inverted_cdf")
        limit = _ORDINARY * median
        weights = limit / np.maximum(shock, limit) if limit else np.ones(len(shock))
        return np.asarray(weights / (weights @ self._weights))

    def _weighted(self, mix: Floats) -> Floats:
        """Recentred, so that growth by the same factor everywhere is still no change of mix."""
        change, predicted = mix
        shift = predicted @ ((self._mix_weights - 1) * self._weights)
        return np.asarray(self._mix_weights * (change - self._unexpected * shift[:, None]))

    def _parts(self, totals: Floats) -> tuple[Floats, Floats, Floats]:
        """The blocks' centred totals; those less the predictions of their own rows; and the mix.

        The mix is those predictions less the expected rows', stacked on the predicted means.
        """
        size = self._model.outcome.slices.size
        centred = totals - size * (totals.sum(axis=(1, 2)) / size.sum())[:, None, None]
        if self._blocks is None or self._predict is None:
            whole = self._totals(centred)
            return whole, whole, np.zeros((2, *whole.shape))
        cells = self._model.timeline.cells(centred)
        usual, found, shock = self._predict(cells).mT
        whole = self._blocks.totals(cells).T * self._model.counted
        predicted = (self._predicted_size + self._unexpected) * (found + shock)
        mix = predicted - self._predicted_size * (usual + shock)
        return whole, whole - predicted, np.array([mix, usual + shock])

    def _totals(self, slices: Floats) -> Floats:
        if self._blocks is None:
            return np.asarray(slices.sum(axis=2))
        return np.asarray(
            self._blocks.totals(self._model.timeline.cells(slices)).T * self._model.counted
        )

    def _centred(self, totals: Floats) -> Floats:
        return np.asarray(totals - totals.sum(axis=1, keepdims=True) * self._centring)

    def _basis(self) -> Floats:
        """Orthonormal rows that span what is not predicted of the covariates."""
        model = self._model
        if not len(model.covariates):
            return np.zeros((0, len(self._size)))
        surprises = self._parts(model.covariates)[1]
        per_size = 1 / np.where(self._size > 0, self._size, np.inf)
        # A whole unit's covariate times its actual size would carry an effect on volume.
        surprises[~model.of_rows] *= self._expected * per_size
        surprises = self._centred(surprises)
        length = np.linalg.norm(surprises, axis=1, keepdims=True)
        _, strength, basis = np.linalg.svd(surprises / np.where(length > 0, length, 1), False)
        return np.asarray(basis[strength > 1e-6])

    def _gain_from_balance(self) -> float:
        """How much larger an effect on rows looks because a draw's other units are the opposite.

        An effect on the mix of rows gains nothing from that, so its term is scaled to match.
        """
        randomizer, size = self._model.randomizer, self._model.outcome.slices.size
        arms = randomizer.draw(np.random.default_rng(0), max(100_000 // size.size, 2))
        contrast, treated = randomizer.contrast(arms, 1), size * (arms == 1)[..., None]
        plain = contrast * self._parts(treated)[0]
        if abs(plain.sum()) < 1e-9 * abs(plain).sum():
            return 1.0
        return float(np.sum(contrast * self(treated)) / plain.sum())


def _affordable_covariates(outcome: PanelOutcome) -> tuple[Floats, Mask]:
    """The (covariates, units, parts) totals to fit across units, and which describe rows.

    Where there are too many, those of rows become one index, by their slopes within units.
    """
    panel = outcome.panel
    covariates, of_rows = outcome.slices.covariates, panel.varies_within
    most = len(panel.filled) // _UNITS_PER_SLOPE
    if len(of_rows) > most and of_rows.any():
        within = panel.within.sum(axis=0)[np.ix_(of_rows, of_rows)]
        scale = np.sqrt(np.diag(within))
        products = outcome.products.sum(axis=0)[of_rows] / scale
        slopes = np.linalg.lstsq(within / np.outer(scale, scale), products, rcond=1e-9)[0] / scale
        index = np.tensordot(slopes, covariates[of_rows], 1)
        covariates = np.concatenate([index[None], covariates[~of_rows]])
        of_rows = np.arange(len(covariates)) == 0
    return covariates[: max(most, 1)], of_rows[: max(most, 1)]
