"""How long a rule takes to earn back what it costs, against the baseline."""

import numpy as np

from armwise.results.payback import Payback
from armwise.stats.inference import NotEstimableError
from armwise.stats.learning.values import Valuer
from armwise.stats.policies.contrasts import Ratio
from armwise.stats.policies.payback import periods


def payback_of(
    rule: str, cost: Valuer | None, margin: Valuer | None, days: float, alpha: float
) -> Payback:
    """A metric without a valuer is the same for every unit, so no rule changes it."""
    contrast, estimates, errors = {rule: 1, "baseline": -1}, np.zeros(2), np.zeros(2)
    reaches, influences = np.zeros((2, 2)), []
    for index, valuer in enumerate((cost, margin)):
        if valuer is None:
            continue
        try:
            found = valuer.doubly_robust(contrast)
        except NotEstimableError:
            return Payback(None, 0.0, None)
        estimates[index], errors[index] = found.estimate, found.std_error
        reaches[index] = np.abs(np.array(found.interval(alpha)) - found.estimate) / found.std_error
        influences.append(valuer.influence(contrast)[1])
    correlation = np.asarray(np.corrcoef(influences))[0, 1] if len(influences) == 2 else 0.0
    covariance = correlation * errors.prod()
    ratio = Ratio(estimates[0], estimates[1], errors[0] ** 2, covariance, errors[1] ** 2)
    # Payback comes sooner as the cost falls or the margin rises, and either may be skewed.
    sooner, later = np.maximum(reaches[0], reaches[1, ::-1]).tolist()
    return Payback.of(periods(ratio, (sooner, later)), days)
