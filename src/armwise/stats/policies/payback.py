"""How many periods of added margin it takes to earn an added cost back."""

from armwise.stats.policies.contrasts import Ratio


def periods(
    cost_over_margin: Ratio, score: float
) -> tuple[float | None, float | None, float | None]:
    """The estimate and its bounds; None stands for never.

    A period b is possible if cost - b * margin could be zero. With no added cost it is zero,
    unless the margin falls, which no saving makes up for in the long run.
    """
    ratio = cost_over_margin
    cost, margin = ratio.top, ratio.bottom
    estimate = max(cost / margin, 0.0) if margin > 0 else None
    roots = ratio.roots(score)
    if ratio.is_bounded(score):
        if margin < 0 or roots is None:
            return estimate, estimate, estimate
        return estimate, max(roots[0], 0.0), max(roots[1], 0.0)
    costs_clearly = cost > 0 and cost**2 > score**2 * ratio.top_variance
    return estimate, roots[1] if roots and costs_clearly else 0.0, None
