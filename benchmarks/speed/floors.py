"""Each job in bare DuckDB and NumPy, with no validation, checks or corrections."""

from itertools import combinations_with_replacement

import duckdb
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.stats import poisson
from timing import FITS, RESAMPLES, Answer, serve

_TERMS = ("1", "(arm = 'new')::INT", "distance", "basket", "minutes")


def _fetch(path: str, values: list[str], rest: str = "") -> np.ndarray:
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        query = f"SELECT {', '.join(values)} FROM read_parquet(?) {rest}"
        return np.array(list(connection.execute(query, [path]).fetchnumpy().values()), float)


def _products(path: str, groups: list[tuple[str, ...]], by: str) -> np.ndarray:
    """Each group's columns are multiplied in pairs. Gives the first's: (rows of `by`, k, k)."""
    pairs = [list(combinations_with_replacement(group, 2)) for group in groups]
    sums = list(dict.fromkeys(f"sum({a}::DOUBLE * {b})" for each in pairs for a, b in each))
    found = _fetch(path, sums, f"GROUP BY {by} ORDER BY {by}")[: len(pairs[0])].T
    rows, columns = np.triu_indices(len(groups[0]))
    products = np.zeros((len(found), len(groups[0]), len(groups[0])))
    products[:, rows, columns] = products[:, columns, rows] = found
    return products


def five_metrics(path: str) -> Answer:
    groups = [
        ("1", *(name + suffix for name in names for suffix in ("", "_before")))
        for names in (["revenue"], ["orders", "revenue"], ["orders", "sessions"])
    ]
    products = _products(path, groups, "arm")
    count = products[:, 0, 0]
    mean = products[:, 0, 1:] / count[:, None]
    covariance = products[:, 1:, 1:] / count[:, None, None] - mean[:, :, None] * mean[:, None]
    weights = np.array([1, -covariance[:, 0, 1].sum() / covariance[:, 1, 1].sum()])
    return (mean[1] - mean[0]) @ weights, (covariance @ weights @ weights / count).sum() ** 0.5


def cluster(path: str) -> Answer:
    products = _products(path, [_TERMS], "unit")
    total = products.sum(axis=0)
    bread = np.linalg.inv(total[:-1, :-1])
    slopes = bread @ total[:-1, -1]
    scores = products[:, :-1, -1] - products[:, :-1, :-1] @ slopes
    return slopes[1], np.linalg.norm(scores @ bread[1])


def _reml(total: np.ndarray, sums: np.ndarray) -> Answer:
    """From the rows' products, and each unit's sums of the terms and the outcome."""
    size, df = sums[:, 0], total[0, 0] - len(total) + 1

    def root(log_ratio: float) -> np.ndarray:
        return np.linalg.cholesky(total - sums.T / (np.exp(-log_ratio) + size) @ sums)

    def criterion(log_ratio: float) -> float:
        logs = 2 * np.log(np.diag(root(log_ratio)))
        return np.log1p(np.exp(log_ratio) * size).sum() + logs[:-1].sum() + df * logs[-1]

    best = root(minimize_scalar(criterion, bounds=(-12, 6)).x)
    row = np.linalg.inv(best[:-1, :-1])[:, 1]
    return row @ best[-1, :-1], np.linalg.norm(row) * best[-1, -1] / df**0.5


def mlm(path: str) -> Answer:
    products = _products(path, [_TERMS], "unit")
    return _reml(products.sum(axis=0), products[:, 0])


def simulate(path: str) -> Answer:
    products, rng, estimates = _products(path, [_TERMS], "unit"), np.random.default_rng(0), []
    total, sums = products.sum(axis=0), products[:, 0].copy()
    for _ in range(FITS):
        treated = rng.integers(2, size=len(sums))
        sums[:, 1] = treated * sums[:, 0]
        total[1] = total[:, 1] = treated @ sums
        estimates.append(_reml(total, sums)[0])
    return None, np.std(estimates)


def bootstrap(path: str) -> Answer:
    """Poisson weights from a lookup table, times a matrix."""
    table = poisson.ppf((np.arange(2**16) + 0.5) / 2**16, 1).astype(np.float32)
    rng, values, draws = np.random.default_rng(0), [], []
    for arm in ("control", "new"):
        rows = _fetch(path, ["revenue", "sessions"], f"WHERE arm = '{arm}'").T
        totals = np.zeros((RESAMPLES, 2))
        for part in np.array_split(rows.astype(np.float32), len(rows) // 128):
            noise = rng.bit_generator.random_raw(RESAMPLES // 4 * len(part)).view(np.uint16)
            totals += table.take(noise).reshape(RESAMPLES, -1) @ part
        values.append(rows[:, 0].sum() / rows[:, 1].sum())
        draws.append(totals[:, 0] / totals[:, 1])
    return values[1] - values[0], np.std(draws[1] - draws[0])


def median(path: str) -> Answer:
    """Each arm's error from the order statistics around its median."""
    values, variance = [], 0.0
    for arm in ("control", "new"):
        (rows,) = _fetch(path, ["minutes"], f"WHERE arm = '{arm}'")
        low, middle, high = np.quantile(rows, 0.5 + np.array([-1, 0, 1]) / len(rows) ** 0.5)
        values.append(middle)
        variance += ((high - low) / 4) ** 2
    return values[1] - values[0], variance**0.5


def city(path: str) -> Answer:
    by = 'GROUP BY region, floor(epoch("at") / 1800), arm'
    new, rows, total = _fetch(path, ["arm = 'new'", "count(*)", "sum(minutes)"], by)
    return new @ total / (new @ rows) - (1 - new) @ total / ((1 - new) @ rows), None


if __name__ == "__main__":
    jobs = (mlm, cluster, simulate, bootstrap, median, city)
    serve({"metrics": five_metrics} | {job.__name__: job for job in jobs})
