"""Comparing two arms' quantiles, given each unit's share of rows below its arm's."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from armwise.stats.adjusted import adjusted
from armwise.stats.cells import Cells
from armwise.stats.comparison import Comparison, no_variation, plain_value, require_values
from armwise.stats.inference import ArmValue, NotEstimableError
from armwise.stats.quantiles import ArmQuantile, Neighbourhood, QuantileDifference

# Standard errors on each side for which rows are fetched. No p-value can be below 1e-23.
_REACH = 10
# Independent rows, or their worth in correlated ones, on the far side of the quantile.
_FEWEST_BEYOND = 5


@dataclass(frozen=True)
class Cut:
    """An arm's rows, divided at the first value that reaches the quantile."""

    value: float
    rows: int
    below: int
    tied: int  # rows that equal the value

    def counts_ties(self, q: float) -> bool:
        """Whether the share is of rows up to the value, or of those strictly below it.

        Of the two ends of a tie, the one nearer to q decides where the quantile falls.
        """
        ends = self.below, self.below + self.tied
        if ends[0] == 0 or ends[1] == self.rows:
            return ends[0] == 0
        return ends[1] - q * self.rows <= q * self.rows - ends[0]


def compare_quantiles(
    q: float,
    cuts: list[Cut],
    cells: Cells,
    pair: tuple[int, int],
    near: Callable[[int, int], Neighbourhood],
    alpha: float,
) -> tuple[QuantileDifference, Comparison]:
    """The quantiles' difference, and the comparison of shares that it rests on.

    `near(arm, rows)` gives that many rows on each side of an arm's cut.
    """
    require_values(cells, *pair)
    if all(cuts[arm].tied == cuts[arm].rows for arm in pair):
        raise no_variation(cuts[pair[0]].value, cuts[pair[1]].value, adjusted=False)
    shares = adjusted(cells, *pair)
    difference = shares.difference
    values = difference.treated, difference.control
    plain = [plain_value(cells, arm) or 0.0 for arm in pair]
    own = [_unit_variance(q, share, value) for share, value in zip(plain, values, strict=True)]
    # An arm that lacks the few large units of a tail would understate its own error.
    units = [value.units for value in values]
    pooled = float(np.average(own, weights=units))
    inflation = 1.0
    if shares.variance_removed is not None:
        inflation += difference.allowance / difference.variance

    def arm_quantile(side: int) -> ArmQuantile:
        variance, rows = inflation * max(own[side], pooled) / units[side], cuts[pair[side]].rows
        if min(q, 1 - q) * min(rows, q * (1 - q) * units[side] / pooled) < _FEWEST_BEYOND:
            raise _too_few(q)
        shift, error = values[side].value - plain[side], math.sqrt(variance)
        reach = math.ceil((abs(shift) + _REACH * error) * rows) + 2
        return ArmQuantile(near(pair[side], reach), q, shift, error)

    treated, control = arm_quantile(0), arm_quantile(1)
    quantiles = QuantileDifference(treated, control, difference.df, difference.covariate_noise)
    if not math.isfinite(quantiles.estimate) or not all(
        map(math.isfinite, quantiles.interval(min(alpha, 0.05)))
    ):
        raise _too_few(q)
    return quantiles, shares


def _unit_variance(q: float, plain: float, share: ArmValue) -> float:
    """The variance of an arm's share times its units, had the share been q."""
    if not share.variance or not 0 < plain < 1:
        # No variation is no proof of independent rows.
        return q * (1 - q)
    # Ties keep the share away from q, which is where its variance matters.
    return share.units * share.variance * q * (1 - q) / (plain * (1 - plain))


def _too_few(q: float) -> NotEstimableError:
    side = "above" if q >= 0.5 else "below"
    remedy = "Wait for more units" + ("." if q == 0.5 else ", or take a q nearer to 0.5.")
    return NotEstimableError(
        f"There is no estimate: too few units of an arm lie {side} its {q:g} quantile. {remedy}"
    )
