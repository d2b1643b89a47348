"""A quantile of a switchback's rows, as the mean of its recentred influence function.

A row counts as Q + (q - [value <= Q]) / f, where Q is the quantile and f the density there. The
mean of that is the quantile, with the quantile's error, so every estimator of a mean serves.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, ndtri
from sqlglot import exp

from armwise.designs.switchback.placement import SliceCells
from armwise.sql.expressions import Expr, call, count_rows, number, when
from armwise.sql.table import Table
from armwise.stats.cells import NUMERATOR
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices
from armwise.text import quoted

_FEWEST_BINS, _MOST_BINS, _CELLS = 10, 96, 4_000_000
_STEPS_PER_E_FOLD, _MOST_STEPS = 200, 600_000
# A value that holds this share of the rows gets its own bin; with the larger, it hides a quantile.
_HEAP, _MOST_TIED = 0.005, 0.25
_FEWEST_BEYOND = 10  # rows of an arm on either side of its quantile
_REFINEMENTS = 3


@dataclass(frozen=True)
class Bins:
    """The ranges in which a column's rows are counted, the finest around its quantile `q`.

    Rows are taken to spread evenly over their bin, and so tied ones over their rounding interval.
    """

    q: float
    edges: Floats
    ties: Floats  # the one value in each bin; NaN if it holds several

    @classmethod
    def of(cls, table: Table, value: Expr, q: float, slices: int) -> "Bins":
        """Cut at the table's own quantiles, which a fine histogram gives without a sort."""
        order = exp.Order(expressions=[exp.Ordered(this=value.copy())])
        at = exp.WithinGroup(this=exp.PercentileDisc(this=exp.convert(q)), expression=order)
        if (centre := table.summarize([at])[0]) is None:
            return cls(q, np.array([0.0, 1.0]), np.array([np.nan]))
        distance = call("ABS", value - number(centre))
        step = call("FLOOR", number(_STEPS_PER_E_FOLD) * call("LN", distance))
        keys = [value > number(centre), when(distance > number(0), step)]
        measures = [call("MIN", value), call("MAX", value), count_rows()]
        found = np.array(table.fetch(measures, keys, _MOST_STEPS)[2:], dtype=float)
        low, high, rows = found[:, np.argsort(found[0])]
        count = int(np.clip(_CELLS // slices, _FEWEST_BINS, _MOST_BINS))
        shares = expit(logit(q) + 0.7 * np.sinh(np.linspace(-3, 3, count)))
        heaps = np.flatnonzero((low == high) & (rows > _HEAP * rows.sum()))
        cuts = np.searchsorted(np.cumsum(rows), shares * rows.sum())
        last = np.unique([*cuts, *heaps, *(heaps[heaps > 0] - 1), len(rows) - 1])
        low, high = low[np.append(0, last[:-1] + 1)], high[last]
        inner = (high[:-1] + low[1:]) / 2
        below, above = (inner[0] - high[0], low[-1] - inner[-1]) if len(inner) else (0.5, 0.5)
        edges = np.array([low[0] - below, *inner, high[-1] + above])
        return cls(q, edges, np.where(low == high, low, np.nan))

    def key(self, value: Expr) -> Expr:
        """Each row's bin, by bisection."""

        def among(first: int, last: int) -> Expr:
            if first == last:
                return exp.convert(first)
            middle = (first + last) // 2
            is_low = value < number(self.edges[middle + 1])
            return when(is_low, among(first, middle), among(middle + 1, last))

        return among(0, len(self.ties) - 1)

    def distribution(self, cells: SliceCells) -> "Distribution":
        rows = np.bincount(cells.bin, cells.moments.count, len(self.ties))
        return Distribution(self, rows.astype(float))

    def linearized(self, cells: SliceCells) -> SliceCells:
        """The influence function about the quantile of all the cells, whatever their arms."""
        pooled = self.distribution(cells)
        pooled.require_spread()
        centre = pooled.quantile(self.q)
        return self._influence(cells, centre, pooled.density(centre))

    def linearized_by_arm(
        self,
        cells: SliceCells,
        arms: Indices,
        labels: Sequence[str],
        launch_values: Callable[[SliceCells], Floats] | None,
    ) -> SliceCells:
        """The influence function about each arm's own quantile, which holds for any effect.

        `launch_values` gives each arm's mean had it been launched. With it, an arm's quantile
        moves to where the estimated share of rows below it is q.
        """
        cells = cells.take(arms[cells.unit] >= 0)
        arm = arms[cells.unit]
        seen = [self.distribution(cells.take(arm == at)) for at in range(len(labels))]
        for label, own in zip(labels, seen, strict=True):
            own.require_rows(label)
        ranks = np.full(len(seen), self.q)
        for step in range(_REFINEMENTS + 1):
            centres = np.array(list(map(Distribution.quantile, seen, ranks)))
            densities = np.array(list(map(Distribution.density, seen, centres)))
            found = self._influence(cells, centres[arm], densities[arm])
            if launch_values is None or step == _REFINEMENTS:
                break
            moves = np.nan_to_num((launch_values(found) - centres) * densities)
            ranks = np.clip(ranks + moves, ranks / 2, (1 + ranks) / 2)
        return found

    def _influence(
        self, cells: SliceCells, centre: Floats | float, density: Floats | float
    ) -> SliceCells:
        low, high, moments = self.edges[cells.bin], self.edges[cells.bin + 1], cells.moments
        below = np.clip((centre - low) / (high - low), 0, 1)
        mean, cross = moments.mean.copy(), moments.cross.copy()
        mean[:, NUMERATOR] = centre + (self.q - below) / density
        cross[:, NUMERATOR, NUMERATOR] = moments.count * below * (1 - below) / density**2
        return replace(cells, moments=replace(moments, mean=mean, cross=cross))


@dataclass(frozen=True)
class Distribution:
    """Some rows' histogram."""

    bins: Bins
    rows: Floats  # in each bin

    def quantile(self, share: float) -> float:
        at, shares = self._bin_at(share), self._shares
        return float(np.interp(share, shares[at : at + 2], self.bins.edges[at : at + 2]))

    def density(self, value: float) -> float:
        """The share of rows per step of the column, over the ranks around a value's."""
        share = float(np.interp(value, self.bins.edges, self._shares))
        band = self._band(share)
        return 2 * band / (self.quantile(share + band) - self.quantile(share - band))

    @property
    def is_tied(self) -> bool:
        """Whether many rows share the value at the quantile."""
        at = self._bin_at(self.bins.q)
        return bool(self.rows[at] > _HEAP * self.rows.sum() and np.isfinite(self.bins.ties[at]))

    def require_rows(self, arm: str) -> None:
        q = self.bins.q
        if self.rows.sum() * min(q, 1 - q) < _FEWEST_BEYOND - 1e-9:
            raise NotEstimableError(
                f"There is no estimate: this quantile needs {_FEWEST_BEYOND / min(q, 1 - q):,.0f} "
                f"rows in every arm, and {quoted(arm)} has {self.rows.sum():,.0f}."
            )

    def require_spread(self) -> None:
        """Refuse a quantile that sits on a heap of equal values, where it cannot move."""
        if not self.rows.any():
            raise NotEstimableError("There is no estimate: no row has a value.")
        at = self._bin_at(self.bins.q)
        tied = self.rows / self.rows.sum() * np.isfinite(self.bins.ties)
        near = np.clip([at - 1, at, at + 1], 0, len(tied) - 1)
        beside = self.rows[near[near != at]].max(initial=0)
        is_spike = tied[at] > self._band(self.bins.q) and self.rows[at] > 5 * beside
        if is_spike or (tied[at] and tied[near].max() > _MOST_TIED):
            heap = near[tied[near].argmax()]
            raise NotEstimableError(
                f"There is no estimate: {tied[heap]:.0%} of rows are exactly "
                f"{self.bins.ties[heap]:g}, so this quantile can only stay or jump. Choose another "
                "q, or take the mean of a column that says whether a row met the target."
            )

    @property
    def _shares(self) -> Floats:
        """Of the rows below each edge."""
        return np.append(0.0, np.cumsum(self.rows) / self.rows.sum())

    def _bin_at(self, share: float) -> int:
        return int(np.searchsorted(self._shares[1:-1], share))

    def _band(self, share: float) -> float:
        """Hall and Sheather's bandwidth for a 95% interval, kept clear of the extremes."""
        square = ndtri(share) ** 2
        cube = ndtri(0.975) ** 2 * 1.5 * np.exp(-square) / (2 * np.pi * (2 * square + 1))
        return float(min(np.cbrt(cube / self.rows.sum()), 0.75 * min(share, 1 - share)))
