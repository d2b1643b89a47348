"""Small synthetic tables whose columns are constant, blank, tied, huge or tiny."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-03-02")


def _one(n, value, rest):
    return np.where(np.arange(n) == n // 2, value, rest)


# Each takes a generator, and every row's arm as a number.
NUMBERS = {
    "normal": lambda rng, arm: rng.normal(10, 3, len(arm)),
    "skewed": lambda rng, arm: rng.lognormal(0, 3, len(arm)),
    "flags": lambda rng, arm: rng.random(len(arm)) < 0.4,
    "counts": lambda rng, arm: rng.poisson(1, len(arm)),
    "signs": lambda rng, arm: rng.choice([-1.0, 1.0], len(arm)),
    "negative": lambda rng, arm: -rng.gamma(2, 1, len(arm)),
    "zero": lambda rng, arm: np.zeros(len(arm)),
    "constant": lambda rng, arm: np.full(len(arm), 0.1),
    "rounded": lambda rng, arm: np.where(arm == 0, 0.3, 0.1 + 0.2),
    "by arm": lambda rng, arm: 0.1 + 0.7 * arm,
    "treated only": lambda rng, arm: rng.gamma(2, 1, len(arm)) * (arm > 0),
    "single": lambda rng, arm: _one(len(arm), 7.5, 0.0),
    "outlier": lambda rng, arm: _one(len(arm), 1e18, rng.normal(size=len(arm))),
    "far": lambda rng, arm: 1e12 + rng.normal(size=len(arm)),
    "huge": lambda rng, arm: rng.random(len(arm)) * 1e50,
    "tiny": lambda rng, arm: rng.random(len(arm)) * 1e-49,
    "vanishing": lambda rng, arm: rng.random(len(arm)) * 10.0 ** -rng.integers(60, 320),
    "blank": lambda rng, arm: np.full(len(arm), np.nan),
    "gaps": lambda rng, arm: np.where(rng.random(len(arm)) < 0.5, np.nan, rng.random(len(arm))),
    "blank control": lambda rng, arm: np.where(arm == 0, np.nan, rng.random(len(arm))),
}
LABELS = {
    "few": lambda rng, arm: rng.choice(["p", "q", "r"], len(arm)),
    "one": lambda rng, arm: np.full(len(arm), "p"),
    "own": lambda rng, arm: np.char.add("p", (np.arange(len(arm)) % 9).astype(str)),
    "by arm": lambda rng, arm: np.where(arm == 0, "p", "q"),
    "gaps": lambda rng, arm: rng.choice(np.array(["p", "q", None]), len(arm)),
    "blank": lambda rng, arm: np.full(len(arm), None),
}
# From each unit's place in the test, between 0 and 1, to its own.
TIMES = {
    "even": lambda rng, place: place,
    "at once": lambda rng, place: 0 * place,
    "early": lambda rng, place: place**6,
    "gap": lambda rng, place: np.where(place > 0.5, 0.8 + place / 5, place / 5),
    "stray": lambda rng, place: _one(len(place), 30, place),
}


def odd_table(
    rows=60,
    *,
    seed=0,
    per_unit=1,
    shares=(1, 1),
    days=14,
    regions=0,
    times="even",
    y="normal",
    z="normal",
    x="normal",
    group="few",
):
    """With `regions`, the unit is a region's day, as in a switchback."""
    rng = np.random.default_rng(seed)
    seconds = (TIMES[times](rng, rng.random(rows)) * days * 86_400).astype(int)
    region = rng.integers(regions or 1, size=rows)
    unit = seconds // 86_400 * regions + region if regions else np.arange(rows) // per_unit
    units = unit.max(initial=0) + 1
    arm = rng.permutation(np.resize(np.repeat(np.arange(len(shares)), shares), units))
    labels = LABELS[group](rng, arm)[unit]
    arm = arm[unit]
    numbers = {"y": y, "z": z, "x": x}
    table = pd.DataFrame(
        {
            "user": unit,
            "arm": np.array(["control", "b", "c", "d"])[arm],
            "f": np.array(["off", "on"])[arm % 2],
            "g": np.array(["low", "high"])[arm // 2],
            "region": np.char.add("r", region.astype(str)),
            "at": START + pd.to_timedelta(seconds, "s"),
            "group": labels,
        }
    )
    for name, kind in numbers.items():
        table[name] = table["y"] if kind == "y" else NUMBERS[kind](rng, arm)
    return table
