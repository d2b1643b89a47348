"""A test that correlated estimates, such as those of segments that share units, are equal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from armwise.stats.moments import Floats

_REWEIGHTINGS = 5


@dataclass(frozen=True)
class Influence:
    """An estimate, and its error as a sum with a term for each independent draw of arms."""

    estimate: float
    terms: Floats  # if the true effect is the estimate
    slope: Floats  # what each term gains for each step that the true effect is lower

    def terms_at(self, effect: float) -> Floats:
        return self.terms + (self.estimate - effect) * self.slope


def equality_p_value(items: Sequence[Influence]) -> float:
    """Cochran's Q for estimates that rest on the same draws, judged as by a wild bootstrap.

    Q sums the squared scores of the estimates' gaps from their weighted mean. With a random sign
    on each draw it is a quadratic form, and a scaled chi-squared matches its first three moments.
    """
    estimates = np.array([item.estimate for item in items])
    common = float(np.median(estimates))
    for _ in range(_REWEIGHTINGS):
        # Errors at the common effect keep a small segment's lucky error from passing for precision.
        terms = np.array([item.terms_at(common) for item in items])
        precision = 1 / (terms**2).sum(axis=1)
        weights = precision / precision.sum()
        common = float(weights @ estimates)
    gaps = terms - weights @ terms
    errors = np.linalg.norm(gaps, axis=1)
    # Segments that are copies of each other differ only by rounding.
    differs = errors > 1e-9 * precision**-0.5
    scores, gaps = (estimates - common)[differs] / errors[differs], gaps[differs]
    gaps /= errors[differs, None]
    correlation, own = gaps @ gaps.T, (gaps**2).sum(axis=0)
    # The traces of the form's square and cube, without its diagonal, which no sign changes.
    square = (correlation**2).sum() - own @ own
    cube = np.trace(np.linalg.matrix_power(correlation, 3)) + 2 * (own**3).sum()
    cube -= 3 * own @ (gaps * (correlation @ gaps)).sum(axis=0)
    if min(square, cube) < 1e-9:
        return 1.0
    df = square**3 / cube**2
    return float(chdtrc(df, max((scores @ scores - len(scores)) * square / cube + df, 0)))
