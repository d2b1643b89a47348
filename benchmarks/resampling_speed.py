"""Times the bootstrap of a ratio and a median's interval, on synthetic users, beside SciPy.

python benchmarks/resampling_speed.py [USERS]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.stats import bootstrap

import armwise

# SciPy's time is proportional to its resamples, so it runs this many and is scaled to 2,000.
SCIPY_RESAMPLES = 100


def timed(title: str, work: Callable[[], object], scale: float = 1) -> None:
    wall, processor = time.perf_counter(), time.process_time()
    work()
    wall, processor = time.perf_counter() - wall, time.process_time() - processor
    print(f"{title:28}{scale * wall:7.1f} s, {scale * processor:5.1f} s of CPU", flush=True)


def main(users: int, path: Path) -> None:
    rng = np.random.default_rng(0)
    orders = 1.0 + rng.poisson(2, users)
    spend, arm = orders * rng.lognormal(size=users), rng.choice(["control", "new"], users)
    columns = {"user": rng.permutation(users), "arm": arm, "orders": orders, "spend": spend}
    pd.DataFrame(columns).to_parquet(path)

    def analysis(metric: armwise.Metric, method: str) -> Callable[[], object]:
        data = {"unit": "user", "arm": "arm"}
        experiment = armwise.Experiment(design="ab", data=data, metrics={"m": metric})
        return lambda: experiment.analyze(path, method=method)

    def with_scipy() -> None:
        for own in (arm == "control", arm == "new"):
            bootstrap(
                (spend[own], orders[own]),
                lambda top, bottom, axis: top.sum(axis) / bottom.sum(axis),
                n_resamples=SCIPY_RESAMPLES,
                batch=10,
                paired=True,
                method="percentile",
            )

    ratio, median = armwise.ratio("spend", "orders"), armwise.quantile("spend", 0.5)
    analysis(ratio, "adjusted")()  # imports are not timed
    timed("ratio, scipy.stats.bootstrap", with_scipy, 2_000 / SCIPY_RESAMPLES)
    for method in ("bootstrap", "buckets"):
        timed(f"ratio, {method}", analysis(ratio, method))
    for method in ("adjusted", "bootstrap"):
        timed(f"median, {method}", analysis(median, method))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(folder) / "users.parquet")
