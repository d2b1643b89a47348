"""Time the default switchback analysis on 20 million synthetic rows, beside a bare group-by.

Each job runs in a process of its own, so that its peak memory is its own. Imports are not timed.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

import armwise
import armwise.switchback.analyze

REGIONS, DAYS, ROWS, REPEATS = 100, 28, 20_000_000, 3


def write_table(path: Path) -> None:
    duckdb.execute("SET enable_progress_bar = false")
    # A hash of the row's number stands in for a seeded random number, on any number of threads.
    duckdb.sql(f"""
        WITH placed AS (
            SELECT i, hash(i, 1) % {REGIONS} AS region, i * {DAYS * 86_400} // {ROWS} AS second
            FROM range({ROWS}) AS numbers(i)
        ), armed AS (
            SELECT *, hash(region * 10000 + second // 1800) % 1000 < 500 AS new FROM placed
        )
        SELECT 'region ' || region AS region, TIMESTAMP '2026-03-02' + to_seconds(second) AS "at",
            if(new, 'new', 'control') AS arm,
            30 + region / 20 + 5 * sin(second / 13751) + hash(second // 1800) % 100 / 50
                + hash(i, 2) % 2000 / 100 - 0.1 * new::INT AS minutes
        FROM armed
    """).write_parquet(str(path))


def group_by(path: Path) -> str:
    query = """
        SELECT region, floor(epoch("at") / 1800), arm, count(*), sum(minutes)
        FROM read_parquet(?) GROUP BY ALL
    """
    return f"{len(duckdb.execute(query, [str(path)]).fetchnumpy()['arm']):,} groups"


def analyze(path: Path) -> str:
    result = armwise.Experiment(
        design="switchback",
        data={"region": "region", "time": "at", "arm": "arm"},
        switchback={"window": "30m"},
        metrics={"minutes": armwise.mean("minutes", better="lower")},
    ).analyze(path)
    return f"{result.units:,} units; the true effect is -0.1. {result.verdict}"


def measured(job: str, path: Path) -> tuple[float, float, str]:
    began = time.perf_counter()
    answer = {"group-by": group_by, "armwise": analyze}[job](path)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return time.perf_counter() - began, gigabytes, answer


if __name__ == "__main__":
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        table = Path(folder) / "rows.parquet"
        pool.submit(write_table, table).result()
        fastest = {}
        for job in ("group-by", "armwise"):
            runs = [pool.submit(measured, job, table).result() for _ in range(REPEATS)]
            fastest[job], peak = min(run[0] for run in runs), max(run[1] for run in runs)
            print(f"{job}: {fastest[job]:.2f} s, {peak:.2f} GB. {runs[0][2]}")
        print(f"ratio: {fastest['armwise'] / fastest['group-by']:.1f}")
