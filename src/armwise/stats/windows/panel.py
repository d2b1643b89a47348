"""A switchback's units: where they lie, what was measured in them, and their arms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from armwise.stats.design import independent
from armwise.stats.moments import ROUNDING, Floats, Indices, Mask

_VAST = 1e12


@dataclass(frozen=True)
class Layout:
    """Each unit's place. Every array has an entry per unit."""

    region: Indices
    window: Indices  # in order of time, shared by all regions
    day: Indices
    slot: Indices  # the time of day; for windows of whole days, the day of the week
    previous: Indices  # the unit that ends in the same region as this one starts, or -1


@dataclass(frozen=True)
class Panel:
    """What no redraw of the schedule changes about one metric, with k covariates."""

    layout: Layout
    active: Mask  # within the span of the data, whether or not it has rows
    size: Floats  # rows; for a ratio its denominator, scaled to rows; for a sum or a count, 1
    within_df: Floats  # rows beyond the first
    covariates: Floats  # (units, k): the unit's means, centred
    within: Floats  # (units, k, k): the covariates' centred products within the unit

    @cached_property
    def filled(self) -> Indices:
        """The units that have a mean."""
        return np.flatnonzero(self.size > 0)

    def with_covariates(self, chosen: Mask) -> "Panel":
        within = self.within[:, chosen][:, :, chosen]
        return replace(self, covariates=self.covariates[:, chosen], within=within)

    def of_unit_means(self) -> "Panel":
        """The panel for a method that sees no rows, without the covariates it cannot use."""
        between = self.covariates.T * self.size @ self.covariates
        varies = np.diag(between) > 1e-9 * np.einsum("uii->i", self.within)
        chosen = independent((between * np.outer(varies, varies))[None])
        return replace(self, within=0 * self.within).with_covariates(chosen)

    @cached_property
    def varies_within(self) -> Mask:
        """Which covariates describe rows, not whole units."""
        within = np.einsum("uii->i", self.within)
        return np.asarray(within > ROUNDING * (within + self.size @ self.covariates**2))


@dataclass(frozen=True)
class Runs:
    """The arms and outcomes of one real experiment, or of many simulated ones."""

    arms: Indices  # (runs, units): 0 is the control, and -1 unknown
    arm_count: int
    total: Floats  # (runs, units): size * (the unit's mean - the overall mean)
    squares: Floats  # (runs or 1, units): the outcome's centred squares within the unit
    products: Floats  # (runs or 1, units, k): and its centred products with the covariates

    def means(self, panel: Panel) -> Floats:
        """(runs, filled units)."""
        return np.asarray(self.total[:, panel.filled] / panel.size[panel.filled])

    def indicators(self, units: Indices) -> Floats:
        """(runs, units, arms - 1): whether a unit is in each arm but the control."""
        return np.asarray(self.arms[:, units, None] == np.arange(1, self.arm_count), dtype=float)

    def single(self, run: int) -> "Runs":
        def row(values: Floats) -> Floats:
            return values if len(values) == 1 else values[run : run + 1]

        arms = self.arms[run : run + 1]
        return Runs(arms, self.arm_count, row(self.total), row(self.squares), row(self.products))


def effective_count(weights: Floats) -> float:
    """Kish's count: the number of equal weights that would be as concentrated as these."""
    return float(weights.sum() ** 2 / (weights @ weights or 1))


def inverse(matrices: Floats) -> Floats:
    """Invert a stack of matrices. A singular one gives NaN, and does not stop the rest."""
    size = np.sqrt(np.abs(np.einsum("...ii->...i", matrices)))
    size = np.where(size > 0, size, 1)
    scale = size[..., :, None] * size[..., None, :]
    scaled = matrices / scale
    has_one = np.isfinite(np.linalg.slogdet(scaled)[1])[..., None, None]
    inverted = np.linalg.inv(np.where(has_one, scaled, np.eye(size.shape[-1])))
    # Rounding gives most singular matrices an inverse, but a vast one.
    is_sound = np.abs(inverted).max(axis=(-2, -1), keepdims=True, initial=0) < _VAST
    return np.where(has_one & is_sound, inverted / scale, np.nan)
