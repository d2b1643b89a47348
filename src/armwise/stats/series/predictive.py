"""The predictive distribution of a running test's estimate at its planned end."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, softmax

from armwise.stats.moments import Floats

# True effects are taken to be normal with any of these spreads, in standard errors at the end.
# A flat prior would read every early wobble as an effect, and promise clear answers too often.
PRIOR_SPREADS = np.array([0.3, 1.0, 3.0, 10.0, 100.0])
NEARLY_ALL = 0.999
_SLOWEST_GAIN = 0.1  # information grows as this power of the rows, at least


@dataclass(frozen=True)
class SumsOfSquares:
    """A metric's squared residuals, by row and by unit. A residual is a row's part in it."""

    rows: float
    units: float  # of each unit's total
    total: float  # the plain sum of the residuals; zero for a ratio


@dataclass(frozen=True)
class Information:
    """How today's estimate of a metric compares with the one at the end."""

    fraction: float  # of the final information that is in
    scale: float = 1.0  # by which a total per unit grows, and its effect with it
    extra: float = 0.0  # variance that is added by the end, as a share of today's

    @classmethod
    def by_size(cls, unit_ratio: float, row_ratio: float, is_total: bool) -> Self:
        """Information that grows with the units. The ratios are of the end to today."""
        # Where the same units keep returning, their rows still bring something.
        fraction = min(1 / max(unit_ratio, row_ratio**_SLOWEST_GAIN), NEARLY_ALL)
        return cls(fraction, row_ratio / unit_ratio if is_total else 1.0)

    @classmethod
    def with_returns(
        cls,
        squares: SumsOfSquares,
        is_total: bool,
        units: tuple[float, float],
        row_ratio: float,
        pair_ratio: float,
    ) -> Self:
        """Information where units return. `units` are those now and at the end.

        More rows of the same units average out the noise of rows, but not the differences between
        units, which grow with the pairs of rows within units.
        """
        now = squares.units - squares.total**2 / units[0]
        between = (squares.units - squares.rows) * pair_ratio / row_ratio**2
        then = squares.rows / row_ratio + between - squares.total**2 / units[1]
        enrolled = units[0] / units[1]
        variance = max(then / now if min(then, now) > 0 else enrolled, 1 / row_ratio)
        if not is_total:
            return cls(min(variance, NEARLY_ALL))
        # A total's interval hardly narrows as it grows, but units to come move it all the same.
        known = min(variance, enrolled, NEARLY_ALL)
        return cls(known, row_ratio * enrolled, variance - known)

    @property
    def error_ratio(self) -> float:
        """The standard error at the end, over today's."""
        return float(self.scale * np.sqrt(self.fraction + self.extra))


def final_estimates(
    estimate: float, std_error: float, information: Information, draws: int
) -> Floats:
    """Evenly spaced quantiles of the estimate at the end."""
    known = information.fraction
    unit = std_error * np.sqrt(known)
    score, prior = estimate / unit, PRIOR_SPREADS**2
    belief = softmax(-(score**2 / (prior + 1 / known) + np.log(prior + 1 / known)) / 2)
    doubt, rest = 1 / (1 / prior + known), 1 - known
    centre = known * score * (1 + rest * doubt)
    spread = np.sqrt(rest + rest**2 * doubt + information.extra / known)
    grid = np.sort((centre + spread * np.linspace(-6, 6, 400)[:, None]).ravel())
    below = ndtr((grid[:, None] - centre) / spread) @ belief
    return np.asarray(
        information.scale * unit * np.interp((np.arange(draws) + 0.5) / draws, below, grid)
    )
