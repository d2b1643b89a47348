"""Error rates by simulation. `make calibrate` prints the tables of docs/calibration.md."""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np

from armwise.stats.adjusted import adjusted
from armwise.stats.classic import welch

from support import looks, promotions
from support.arrays import cells_of
from support.settings import HARD

ALPHA = 0.05
RUNS, FACTORIAL_RUNS, PEEKING_RUNS = 5_000, 1_000, 500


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


def factorial_row(index):
    setting = promotions.SETTINGS[index]
    null, real = (promotions.rates(setting, FACTORIAL_RUNS, effects) for effects in (False, True))
    shares = [*null[["effects", "held_out", "groups", "heterogeneity", "winner"]], real.winner]
    figures = ["-" if np.isnan(share) else f"{share:.1%}" for share in shares]
    figures += [f"{null[key]:+.2f}, {real[key]:+.2f}" for key in ("plain_bias", "winner_bias")]
    return f"| {setting.title} | {' | '.join(figures)} |"


def peeking_row(index):
    title = [*looks.SETTINGS, "Switchback, 3 regions"][index]
    is_listed = title in looks.SETTINGS
    found = looks.looks(title, PEEKING_RUNS) if is_listed else looks.switchback_looks(PEEKING_RUNS)
    return f"| {title} | {' | '.join(f'{x:.1%}' for x in looks.ever_rejected(*found))} |"


TABLES = {
    "ab": (table_row, len(HARD)),
    "factorial": (factorial_row, len(promotions.SETTINGS)),
    "peeking": (peeking_row, len(looks.SETTINGS) + 1),
}

if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        for name in sys.argv[1:] or TABLES:
            row, count = TABLES[name]
            print(name)
            for line in pool.map(row, range(count)):
                print(line, flush=True)
