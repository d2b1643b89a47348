"""Error rates of `armwise policy` on synthetic experiments.

PYTHONPATH=tests python benchmarks/policy_calibration.py RUNS [SETTING ...]
"""

import sys
from functools import partial

from support.responders import offers, promotions, rates

SETTINGS = {
    "none": partial(promotions, 4_500, effects=0),
    "same": partial(promotions, 4_500, interaction=1),
    "strong": partial(promotions, 4_500, moves=1.5),
    "large": partial(promotions, 45_000, moves=1.5),
    "ab-spend": partial(offers, 4_000, shares=(9, 1), noise="spend"),
    "ab-moves": partial(offers, 2_000, shares=(6, 2, 2), moves=0.3),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or SETTINGS:
        found = rates(SETTINGS[name], int(sys.argv[1]))
        print(name, *(f"{key}={value:.3f}" for key, value in found.items()), flush=True)
