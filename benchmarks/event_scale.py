"""Time and peak memory of event metrics, on a synthetic log with ten events for each user.

python benchmarks/event_scale.py USERS [JOB...]

The engine gets ENGINE_MEGABYTES (default 3300) of memory, and spills the rest to disk.
"""

import os
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from memory import apart

import armwise

# One event in a hundred is sent twice.
EXPOSURES = """
SELECT range AS user, ['control', 'new'][1 + (hash(range, 1) % 2)::INT] AS arm,
    TIMESTAMP '2026-03-02' + to_seconds(hash(range, 2) % (14 * 86400)) AS seen
FROM range({users})
"""
EVENTS = """
SELECT id, (hash(id, 3) % {users})::BIGINT AS user, (hash(id, 4) % 1000)::INT AS item,
    TIMESTAMP '2026-02-23' + to_seconds(hash(id, 5) % (35 * 86400)) AS at,
    ['view', 'view', 'cart', 'buy'][1 + (hash(id, 6) % 4)::INT] AS event,
    (hash(id, 7) % 10000) / 100 AS amount
FROM (SELECT range - (range % 100 = 1)::INT AS id FROM range(10 * {users}))
"""
ON: dict[str, Any] = {"events": "log"}
REVENUE = armwise.sum("amount", where={"event": "buy"}, within="7d", before="7d", **ON)
JOBS = {
    "revenue": {"revenue": REVENUE},
    "retention": {"retained": armwise.any(after="7d", within="14d", **ON)},
    "funnel": {"bought": armwise.funnel(*({"event": x} for x in ("view", "cart", "buy")), **ON)},
    "distinct": {"items": armwise.distinct("item", **ON)},
    "active_days": {"days": armwise.active_days(within="14d", **ON)},
    "ratio_of": {
        "revenue": REVENUE.replace(role="secondary"),
        "views": armwise.count(where={"event": "view"}, within="7d", role="secondary", **ON),
        "per_view": armwise.ratio_of("revenue", "views"),
    },
}
JOBS["all"] = {name: metric for job in JOBS.values() for name, metric in job.items()}
JOBS["id"] = JOBS["revenue"]


def write(users: int, folder: str) -> None:
    duckdb.execute("SET enable_progress_bar = false")
    for name, query in (("seen", EXPOSURES), ("log", EVENTS)):
        duckdb.sql(query.format(users=users)).write_parquet(str(Path(folder, f"{name}.parquet")))


def measure(job: str, folder: str) -> None:
    began = time.perf_counter()
    armwise.Experiment(
        design="ab",
        data={"source": Path(folder, "seen.parquet"), "unit": "user", "arm": "arm", "time": "seen"},
        events={
            "log": {"source": Path(folder, "log.parquet"), "time": "at"}
            | ({"id": "id"} if job == "id" else {})
        },
        metrics=JOBS[job],
    ).analyze()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1_024
    )
    seconds = f"{time.perf_counter() - began:.0f} s, {time.process_time():.0f} s of CPU"
    print(f"{job}: {peak / 1e6:,.0f} MB, {seconds}", flush=True)


if __name__ == "__main__":
    os.environ["SLURM_MEM_PER_NODE"] = os.environ.get("ENGINE_MEGABYTES", "3300")
    with TemporaryDirectory() as scratch:
        apart(write, int(sys.argv[1]), scratch)
        for name in sys.argv[2:] or JOBS:
            apart(measure, name, scratch)
