"""How many units lie far beyond all the others."""

import numpy as np

from armwise.stats.moments import Floats

HANDFUL = 5
# An extreme unit is this many times as far out as the eleventh, and this many standard
# deviations of the rest. The first spares a smooth long tail; the second, a small table.
REFERENCE, _TIMES_REFERENCE, _DEVIATIONS = 11, 3, 5
# Units with less of the sum of squares than this are not worth a second analysis.
NOTABLE = 0.25


def count_extreme(largest: Floats, squares: float, units: int) -> int:
    """From the `REFERENCE` largest distances, in falling order, and the squares of all."""
    for few in range(HANDFUL, 0, -1) if units >= REFERENCE else ():
        held = float(largest[:few] @ largest[:few])
        spread = np.sqrt(max(squares - held, 0) / (units - few))
        least = max(_TIMES_REFERENCE * largest[-1], _DEVIATIONS * spread, largest[few])
        if largest[few - 1] > least and held >= NOTABLE * squares:
            return few
    return 0
