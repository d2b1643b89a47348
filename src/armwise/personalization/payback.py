"""How long a rule takes to earn back what it costs, against the baseline."""

import numpy as np

from armwise.results.payback import Payback
from armwise.stats.inference import NotEstimableError
from armwise.stats.learning.values import Valuer
from armwise.stats.policies.contrasts import Ratio
from armwise.stats.policies.payback import periods, skewed_scores


def payback_of(
    rule: str, cost: Valuer | None, margin: Valuer | None, days: float, alpha: float
) -> Payback:
    """A metric without a valuer is the same for every unit, so no rule changes it."""
    try:
        found = [own and own.with_influence({rule: 1, "baseline": -1}) for own in (cost, margin)]
    except NotEstimableError:
        return Payback(None, 0.0, None)
    added_cost, added_margin = changes = [own[0] if own else None for own in found]
    estimates, errors = np.transpose([(x.estimate, x.std_error) if x else (0, 0) for x in changes])
    influences = [own[1] for own in found if own]
    correlation = np.asarray(np.corrcoef(influences))[0, 1] if len(influences) == 2 else 0.0
    covariance = correlation * errors.prod()
    ratio = Ratio(estimates[0], estimates[1], errors[0] ** 2, covariance, errors[1] ** 2)
    return Payback.of(periods(ratio, skewed_scores(added_cost, added_margin, alpha)), days)
