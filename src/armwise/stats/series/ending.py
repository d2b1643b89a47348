"""Where a running test's estimate may lie at its planned end."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax

from armwise.stats.moments import Floats

# True effects are taken to be normal with any of these spreads, in standard errors at the end.
# A flat prior would read every early wobble as an effect, and promise clear answers too often.
PRIOR_SPREADS = np.array([0.3, 1.0, 3.0, 10.0, 100.0])
NEARLY_ALL = 0.999


@dataclass(frozen=True)
class Progress:
    known: float  # the share of the final information that is in
    scale: float = 1.0  # by which a total per unit grows, and its effect with it
    extra: float = 0.0  # variance that is added by the end, as a share of today's

    @property
    def error_ratio(self) -> float:
        """The standard error at the end, over today's."""
        return float(self.scale * np.sqrt(self.known + self.extra))


def final_estimates(estimate: float, std_error: float, progress: Progress, draws: int) -> Floats:
    """Evenly spaced quantiles of the estimate at the end."""
    known = progress.known
    unit = std_error * np.sqrt(known)
    score, prior = estimate / unit, PRIOR_SPREADS**2
    belief = softmax(-(score**2 / (prior + 1 / known) + np.log(prior + 1 / known)) / 2)
    doubt, rest = 1 / (1 / prior + known), 1 - known
    centre = known * score * (1 + rest * doubt)
    spread = np.sqrt(rest + rest**2 * doubt + progress.extra / known)
    grid = np.sort((centre + spread * np.linspace(-6, 6, 400)[:, None]).ravel())
    below = ndtr((grid[:, None] - centre) / spread) @ belief
    return np.asarray(
        progress.scale * unit * np.interp((np.arange(draws) + 0.5) / draws, below, grid)
    )


@dataclass(frozen=True)
class Spread:
    """A metric's variance, by where it comes from. A residual is a row's part in the estimate."""

    rows: float  # the sum of the rows' squared residuals
    units: float  # the same for each unit's total
    total: float  # the sum of the residuals; zero for a ratio


def progress_of(
    spread: Spread, is_total: bool, units: tuple[float, float], more_rows: float, more_pairs: float
) -> Progress:
    """Where units return. `units` are those now and at the end.

    More rows of the same units average out the noise of rows, but not the differences between
    units, which grow with the pairs of rows within units.
    """
    now = spread.units - spread.total**2 / units[0]
    between = (spread.units - spread.rows) * more_pairs / more_rows**2
    then = spread.rows / more_rows + between - spread.total**2 / units[1]
    enrolled = units[0] / units[1]
    variance = max(then / now if min(then, now) > 0 else enrolled, 1 / more_rows)
    if not is_total:
        return Progress(min(variance, NEARLY_ALL))
    # A total's interval hardly narrows as it grows, but units to come move it all the same.
    known = min(variance, enrolled, NEARLY_ALL)
    return Progress(known, more_rows * enrolled, variance - known)
