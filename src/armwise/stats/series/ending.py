"""Where a running test's estimate may lie at its planned end."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from armwise.stats.moments import Floats

# True effects are taken to be normal with any of these spreads, in standard errors at the end.
# A flat prior would read every early wobble as an effect, and promise clear answers too often.
PRIOR_SPREADS = np.array([0.3, 1.0, 3.0, 10.0, 100.0])


def final_estimates(estimate: float, std_error: float, known: float, draws: int) -> Floats:
    """Evenly spaced quantiles of the last estimate, given the share of information that is in."""
    unit = std_error * np.sqrt(known)
    score, prior = estimate / unit, PRIOR_SPREADS**2
    belief = softmax(-(score**2 / (prior + 1 / known) + np.log(prior + 1 / known)) / 2)
    doubt, rest = 1 / (1 / prior + known), 1 - known
    centre, spread = known * score * (1 + rest * doubt), np.sqrt(rest + rest**2 * doubt)
    grid = np.sort((centre + spread * np.linspace(-6, 6, 400)[:, None]).ravel())
    below = ndtr((grid[:, None] - centre) / spread) @ belief
    return np.asarray(unit * np.interp((np.arange(draws) + 0.5) / draws, below, grid))


@dataclass(frozen=True)
class Spread:
    """A metric's variance, by where it comes from. A residual is a row's part in the estimate."""

    rows: float  # the sum of the rows' squared residuals
    units: float  # the same for each unit's total
    total: float  # the sum of the residuals; zero for a ratio


def known_share(
    spread: Spread, units: tuple[float, float], more_rows: float, more_pairs: float
) -> float:
    """The estimate's variance at the end over that now, as a share of the metric's level.

    `units` are those now and at the end. More rows of the same units average out the noise of
    rows, but not the differences between units, which grow with the pairs of rows within units.
    """
    now = spread.units - spread.total**2 / units[0]
    between = (spread.units - spread.rows) * more_pairs / more_rows**2
    then = spread.rows / more_rows + between - spread.total**2 / units[1]
    if not 0 < then < now:
        return units[0] / units[1] if units[0] < units[1] else 1 / more_rows
    return max(then / now, 1 / more_rows)
