"""How many periods of added margin it takes to earn an added cost back."""

import math
from collections.abc import Sequence
from dataclasses import replace

from armwise.stats.inference import Difference
from armwise.stats.policies.contrasts import Ratio


def skewed_scores(
    cost: Difference | None, margin: Difference | None, alpha: float
) -> tuple[float, float, float]:
    """The standard errors that payback reaches to be sooner and later, and the cost to be dearer.

    None is a constant. The later score also decides whether the margin is clear, so it leaves out
    the cost's heavy tail, which has no bearing on that.
    """

    def reaches(change: Difference | None) -> list[float]:
        if change is None:
            return [0.0, 0.0]
        return [abs(end - change.estimate) / change.std_error for end in change.interval(alpha)]

    (cheaper, dearer), (poorer, richer) = reaches(cost), reaches(margin)
    without_tail = reaches(cost and cost.without_tails())[1]
    return max(cheaper, richer), max(without_tail, poorer), dearer


def periods(
    ratio: Ratio, scores: Sequence[float], luck: float = 0.0
) -> tuple[float | None, float | None, float | None]:
    """The estimate and the bounds of cost over margin; None stands for never.

    Skew makes the bounds lie at different `scores`, which are as from `skewed_scores`.
    """
    sooner, later, dearer = scores
    with_tail = ratio.top_variance * (dearer / later) ** 2 if dearer > later else ratio.top_variance
    low = _periods(ratio, sooner, luck)[1]
    estimate, _, high = _periods(replace(ratio, top_variance=with_tail), later, luck)
    return (None, None, None) if low is None else (estimate, low, high)


def _periods(
    ratio: Ratio, score: float, luck: float
) -> tuple[float | None, float | None, float | None]:
    """The same with one score for both bounds.

    A period b is possible if cost - b * margin could be zero. A clear saving has nothing to earn
    back, unless the margin clearly falls. For the estimate, the margin loses `luck` errors.
    """
    cost, margin = ratio.top, ratio.bottom - luck * math.sqrt(ratio.bottom_variance)
    estimate = max(cost / margin, 0.0) if margin > 0 else None
    roots, cost_is_clear = ratio.roots(score), cost**2 > score**2 * ratio.top_variance
    if not ratio.is_bounded(score):
        if cost < 0 and cost_is_clear:
            return 0.0, 0.0, 0.0
        return estimate, roots[1] if roots and cost_is_clear else 0.0, None
    if ratio.bottom < 0 or roots is None:
        return estimate, estimate, estimate
    low, high = max(roots[0], 0.0), max(roots[1], 0.0)
    return high if estimate is None else min(estimate, high), low, high
