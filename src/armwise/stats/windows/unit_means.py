"""Methods that give every unit's mean the same weight."""

import numpy as np
from scipy import sparse

from armwise.stats.moments import Floats, numbered
from armwise.stats.windows.estimates import Estimates, each_arm
from armwise.stats.windows.panel import Panel, Runs, inverse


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
