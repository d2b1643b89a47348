"""Error rates by simulation. `make calibrate` prints the table in docs/calibration.md."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

from armwise.stats.adjusted import adjusted
from armwise.stats.classic import welch

from support.arrays import cells_of
from support.settings import HARD

ALPHA = 0.05
RUNS = 5_000


@dataclass(frozen=True)
class Score:
    rejected: float  # the false-positive rate, where there is no effect
    covered: float
    lift_covered: float


def score(setting, methods, runs):
    """A Score for each method, on the same seeded draws."""
    rng = np.random.default_rng(0)
    outcomes = np.zeros((len(methods), runs, 3))
    for run in range(runs):
        cells = cells_of(setting.draw(rng))
        for row, method in zip(outcomes, methods, strict=True):
            difference = method(cells, 1, 0).difference
            low, high = difference.interval(ALPHA)
            lift_low, lift_high = difference.lift_interval(ALPHA)
            row[run] = (
                difference.p_value < ALPHA,
                low <= setting.effect <= high,
                (lift_low is None or lift_low <= setting.lift)
                and (lift_high is None or setting.lift <= lift_high),
            )
    return [Score(*shares) for shares in outcomes.mean(axis=1)]


def table_row(index):
    setting = HARD[index]
    default, plain = score(setting, [adjusted, welch], RUNS)
    shares = (1 - default.covered, 1 - default.lift_covered, 1 - plain.covered)
    return f"| {setting.title} | {' | '.join(f'{share:.1%}' for share in shares)} |"


if __name__ == "__main__":
    print("| Setting | `adjusted` | Its lift | `welch` |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor() as pool:
        for line in pool.map(table_row, range(len(HARD))):
            print(line, flush=True)
