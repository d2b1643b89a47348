"""The coverage table in docs/resampling.md, from synthetic data.

PYTHONPATH=tests python benchmarks/resampling_coverage.py [FIRST_ROW LAST_ROW]
"""

import sys

import numpy as np

from armwise.stats.resampling.bootstrap import Bootstrap
from armwise.stats.resampling.peaks import count_peaks

from support import resampling
from support.resampling import World, covers, simulate, true_effect

RUNS, RESAMPLES = 1_000, 1_000
UNEQUAL = {"rows": 10, "size_spread": 1.0, "correlation": 0.8}
# The method, the metric's q or None for a mean, the setting, and whether there is a covariate.
ROWS = [
    ("adjusted", 0.5, "2,000 units", World(), False),
    ("adjusted", 0.5, "2,000 units, a covariate", World(), True),
    ("adjusted", 0.9, "2,000 units, a lift of 20%", World(lift=0.2), False),
    ("adjusted", 0.9, "4,000 units at 95/5", World(4_000, 0.05), False),
    ("adjusted", 0.9, "300 very unequal units", World(300, **UNEQUAL), False),
    ("adjusted", 0.5, "steps as large as the noise", World(step=0.035), False),
    ("adjusted", 0.5, "whole numbers, at a jump", World(rows=1, step=1), False),
    ("adjusted", 0.9, "89.5% zeros", World(zeros=0.895), False),
    ("bootstrap", None, "1,000 units, a lift of 20%", World(1_000, lift=0.2), False),
    ("bootstrap", None, "1,000 units, a covariate", World(1_000), True),
    ("bootstrap", None, "1,000 units at 95/5, sigma 1.5", World(1_000, 0.05, sigma=1.5), False),
    ("bootstrap", None, "40 very unequal units", World(40, **UNEQUAL), False),
    ("bootstrap", None, "1,000 units at 90/10, 99% zeros", World(1_000, 0.1, zeros=0.99), False),
    ("bootstrap", 0.5, "500 units, a lift of 20%", World(500, lift=0.2), False),
]


def row(method: str, q: float | None, setting: str, world: World, adjust: bool) -> str:
    def analyse(rows: resampling.Rows, resampler: resampling.Resampler) -> object:
        if q is None:
            return resampling.mean_bootstrap(rows, resampler, adjust)
        return resampling.quantile(rows, q, resampler if method == "bootstrap" else None, adjust)

    truth, covered, plain, peaked = true_effect(world, q), [], [], []
    for found in simulate(world, analyse, RUNS, RESAMPLES):
        covered.append(covers(found.interval(0.05), truth))
        if isinstance(found, Bootstrap):
            plain.append(covers(found.percentiles.interval(0.05), truth))
            peaked.append(count_peaks(found.differences) > 1)
    shares = [f"{np.mean(own):.1%}" if own else "" for own in (covered, plain, peaked)]
    cells = [f"`{method}`", "mean" if q is None else f"q = {q}", setting, *shares]
    return f"| {' | '.join(cells)} | {1 - len(covered) / RUNS:.0%} |"


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:] or (1, len(ROWS)))
    for each in ROWS[first - 1 : last]:
        print(row(*each), flush=True)
