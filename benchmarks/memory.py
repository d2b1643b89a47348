"""Peak memory of what needs a row per unit, on a synthetic Parquet file.

python benchmarks/memory.py UNITS [JOB...]
"""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np

import armwise

ENGINE_MEGABYTES = 500
TABLE = """
SELECT range AS user, ['control', 'new'][1 + (hash(4 * range + 1) % 2)::INT] AS variant,
    ['control', 'new'][1 + (hash(4 * range + 2) % 2)::INT] AS other,
    -10 * ln((hash(4 * range + 3) % 1000000 + 0.5) / 1e6) AS before,
    before / 2 + 3 * pow((hash(4 * range + 4) % 1000000000 + 0.5) / 1e9, -0.4) AS spend
FROM range({units})
"""


def experiment(metric: Any = None, arm: str = "variant", **settings: Any) -> armwise.Experiment:
    own = {
        "design": "ab",
        "name": arm,
        "data": {"unit": "user", "arm": arm},
        "metrics": {"spend": metric or armwise.mean("spend", covariates=["before"], mde=0.05)},
        "bootstrap": {"resamples": 200},
        "analysis": {"path_points": 0},
    }
    return armwise.Experiment(**own | settings)


FACTORIAL = {
    "design": "factorial",
    "bootstrap": {},
    "data": {"unit": "user"},
    "factors": {"variant": ["control", "new"], "other": ["control", "new"]},
    "personalization": {"features": ["before"]},
}
MEDIAN = armwise.quantile("spend", 0.5, mde=0.05)
JOBS: dict[str, Callable[[str], object]] = {
    "adjusted": lambda path: experiment().analyze(path),
    "bootstrap": lambda path: experiment().analyze(path, method="bootstrap"),
    "median-bootstrap": lambda path: experiment(MEDIAN).analyze(path, method="bootstrap"),
    "statistic": lambda path: experiment(armwise.statistic(np.std, "spend")).analyze(path),
    "parallel": lambda path: armwise.parallel([experiment(), experiment(arm="other")], path),
    "features": lambda path: experiment(**FACTORIAL).analyze(path),
    "policy": lambda path: experiment().policy(path, models="linear", out=f"{path}.out.parquet"),
    "plan": lambda path: experiment().plan(path),
    "simulate": lambda path: experiment().simulate(path, runs=50, methods="adjusted"),
}


def write(units: int, path: str) -> None:
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.sql(TABLE.format(units=units)).write_parquet(path)


def measure(job: str, path: str) -> None:
    JOBS[job](path)
    unit = 1 if sys.platform == "darwin" else 1_024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(f"{job}: {peak / 1e6:,.0f} MB, {time.process_time():.0f} s of CPU", flush=True)


def apart(function: Callable[..., None], *arguments: object) -> None:
    """In a process of its own, so that its peak is its own."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    os.environ["SLURM_MEM_PER_NODE"] = str(ENGINE_MEGABYTES)
    with TemporaryDirectory() as folder:
        table = str(Path(folder, "users.parquet"))
        apart(write, int(sys.argv[1]), table)
        for name in sys.argv[2:] or JOBS:
            apart(measure, name, table)
