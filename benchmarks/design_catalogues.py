"""Compare the designs that armwise constructs with published catalogues.

    python benchmarks/design_catalogues.py MIN_ABERRATION.csv [MIXED_LEVEL_ARRAYS.csv]

The first table has runs, factors, resolution, A3, A4, A5 and A6. The second has n2, n3 and n4,
the numbers of factors with so many levels, and smallest_catalogued_runs.
"""

import csv
import sys
import time
from pathlib import Path

import armwise
from armwise.designs.factorial.fractions.regular import least_aberration


def rows_of(path: str) -> list[dict[str, int]]:
    with Path(path).open(newline="") as file:
        return [{key: int(cell) for key, cell in row.items()} for row in csv.DictReader(file)]


def design(levels: list[int], **settings: int) -> armwise.Design:
    factors = {f"f{factor}": list(range(count)) for factor, count in enumerate(levels)}
    settings["held_out"] = 0
    return armwise.Experiment(design="factorial", factors=factors, factorial=settings).assign()


def minimum_aberration(rows: list[dict[str, int]]) -> bool:
    missed, slowest = [], 0.0
    for row in rows:
        least_aberration.cache_clear()
        start = time.process_time()
        found = design([2] * row["factors"], arms=row["runs"])
        slowest = max(slowest, time.process_time() - start)
        words = {f"A{length}": found.word_lengths.get(str(length), 0) for length in range(3, 7)}
        if row != row | words | {"runs": len(found.arms), "resolution": found.resolution}:
            missed.append(row)
    print(f"Minimum aberration: {len(rows) - len(missed)} of {len(rows)} rows met", *missed)
    print(f"The slowest took {slowest:.2f} s of CPU")
    return not missed


def mixed_levels(rows: list[dict[str, int]]) -> None:
    designs = [
        design(
            [count for count in (2, 3, 4) for _ in range(row[f"n{count}"])],
            arms=row["smallest_catalogued_runs"],
        )
        for row in rows
    ]
    efficiencies = [found.d_efficiency for found in designs]
    print(f"Mixed levels, at the catalogued size: {efficiencies.count(1)} of {len(rows)} balanced")
    print(f"{sum(found.orthogonal for found in designs)} orthogonal")
    print(f"The least D-efficiency is {min(efficiencies):.3f}")


if __name__ == "__main__":
    is_met = minimum_aberration(rows_of(sys.argv[1]))
    if len(sys.argv) > 2:
        mixed_levels(rows_of(sys.argv[2]))
    sys.exit(not is_met)
