"""Whether the arms' own values lie where a model says that they should."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, chdtri, chndtrinc, fdtrc

from armwise.stats.moments import Floats
from armwise.stats.policies.fit import Fit


@dataclass(frozen=True)
class ArmValues:
    value: Floats
    covariance: Floats
    pooled_covariance: Floats  # if all arms had the same noise
    residual_df: float

    @classmethod
    def of(cls, fit: Fit) -> "ArmValues":
        """From a fit with a term for each arm."""
        return cls(fit.coefficients, fit.covariance, fit.pooled_covariance, fit.residual_df)


@dataclass(frozen=True)
class Misfit:
    """A test that can be added over independent groups of units.

    With each arm's own variance it cries wolf when an arm has few events; with one variance for
    all, when a small arm is noisier. Real lack of fit shows in both, so the weaker counts.
    """

    own: float = 0.0
    pooled: float = 0.0
    df: int = 0
    residual_df: float = 0.0

    def __add__(self, other: "Misfit") -> "Misfit":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Misfit(*(mine + theirs for mine, theirs in pairs))

    @property
    def statistic(self) -> float:
        return min(self.own, self.pooled)

    @property
    def p_value(self) -> float:
        return float(fdtrc(self.df, self.residual_df, self.statistic / self.df))


def misfit(arms: ArmValues, terms: Floats) -> Misfit:
    """The test of every contrast among the arms that `terms` say is zero."""
    spare = _spare_contrasts(terms)
    gaps = spare @ (arms.value - arms.value.mean())
    pooled = spare @ arms.pooled_covariance @ spare.T
    if not pooled.any():
        return Misfit()
    own = spare @ arms.covariance @ spare.T + 1e-9 * pooled
    by_own, by_pooled = (float(gaps @ np.linalg.solve(matrix, gaps)) for matrix in (own, pooled))
    return Misfit(by_own, by_pooled, len(spare), arms.residual_df)


def detectable_gap(
    arms: ArmValues, terms: Floats, arm: int, alpha: float, power: float
) -> float | None:
    """How far one arm alone must lie from the model for `misfit` to find it with this power."""
    spare = _spare_contrasts(terms)
    shift = spare[:, arm]
    if np.allclose(shift, 0):
        return None
    precision = shift @ np.linalg.solve(spare @ arms.pooled_covariance @ spare.T, shift)
    needed = chndtrinc(chdtri(len(spare), alpha), len(spare), 1 - max(power, 2 * alpha))
    return float(np.sqrt(needed / precision))


def explained_by(arms: ArmValues, terms: Floats, extra: Floats) -> float:
    """The log of the p-value of `extra` terms, floored where it would underflow."""
    before, after = misfit(arms, terms), misfit(arms, np.hstack([terms, extra]))
    drop, df = max(before.pooled - after.pooled, 0), before.df - after.df
    p_value = chdtrc(df, drop) if df else 1.0
    return float(np.log(p_value)) if p_value > 1e-300 else min(-drop / 2, -700)


def _spare_contrasts(terms: Floats) -> Floats:
    vectors, sizes, _ = np.linalg.svd(terms)
    return np.asarray(vectors[:, np.count_nonzero(sizes > 1e-9 * sizes[0]) :].T)
