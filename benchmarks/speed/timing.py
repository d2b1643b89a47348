"""Timing one job in a process of its own, so that its peak memory is its own.

Each module of contenders runs as: python MODULE JOB REPEATS SMALL_TABLE TABLE
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Mapping

# SciPy's time is proportional to its resamples, so it draws few and its time is scaled up.
RESAMPLES, PEER_RESAMPLES = 2_000, 100
FITS = 2_000

# An estimate and its standard error, or None where a job has none.
Answer = tuple[float | None, float | None]
Job = Callable[[str], Answer]


def serve(jobs: Mapping[str, Job]) -> None:
    name, repeats, small, path = sys.argv[1:]
    job, times = jobs[name], []
    job(small)  # for the imports that happen on first use
    for _ in range(int(repeats)):
        wall, processor = time.perf_counter(), time.process_time()
        answer = job(path)
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    unit = 1 if sys.platform == "darwin" else 1_024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    wall, processor = min(times)
    print(json.dumps({"wall": wall, "cpu": processor, "peak": peak, "answer": answer}))
