"""Compare projections of running tests with how those tests ended.

python benchmarks/projection_calibration.py synthetic [RUNS]
python benchmarks/projection_calibration.py ASOS.parquet

The second reads the ASOS Digital Experiments Dataset (Liu, Cardoso, Couturier and McCoy, 2021).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from armwise.stats.durations import unseen_shares
from armwise.stats.series.predictive import Information, SumsOfSquares, final_estimates
from armwise.stats.series.weekly import weekly_outlook

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support import running


def synthetic(runs: int) -> None:
    """Four-week tests, projected after ten days. A third have no effect.

    For speed, the totals come from pandas and the effect is a plain difference.
    """
    records = []
    for run in range(runs):
        rng, people = np.random.default_rng(run), (0, 20_000, 3_000)[run % 3]
        effect = rng.normal(0, 0.1) * (rng.random() > 1 / 3)
        frame = running.visits(rng, 28, people=people, effect=effect)
        frame["day"] = (frame["at"] - running.START).dt.days
        early = frame[frame.day < 10]
        units, rows, pairs = growth(early)
        for metric in ("mean", "sum"):
            (now, error, spread), (final, final_error, _) = (
                measured(part, metric) for part in (early, frame)
            )
            information = Information(1 / rows)
            if people:
                information = Information.with_returns(spread, metric == "sum", units, rows, pairs)
            draws = final_estimates(now, error, information, 1_000)
            error *= information.error_ratio
            records.append(
                {
                    "people": people,
                    "metric": metric,
                    "units": units[1] / frame.user.nunique(),
                    "width": error / final_error,
                    "covered": draws[25] < final < draws[-26],
                    "chance": np.mean(np.abs(draws) > 1.96 * error),
                    "clear": abs(final) > 1.96 * final_error,
                }
            )
    found = pd.DataFrame(records)
    print(found.groupby(["metric", "people"]).mean().round(3))
    reliability(found)


def growth(early: pd.DataFrame) -> tuple[tuple[float, float], float, float]:
    """The units now and at the end, and the factors by which rows and their pairs grow."""
    days = early.groupby("day").user
    active, daily = days.nunique().to_numpy(float), days.size().to_numpy(float)
    new = np.bincount(early.groupby("user").day.min(), minlength=10).astype(float)
    rows = 1 + weekly_outlook(daily, 18).value.sum() / daily.sum()
    visits = early[["user", "day"]].drop_duplicates().sort_values("day")
    gaps = np.zeros((10, 10))
    np.add.at(gaps, (visits.day, visits.groupby("user").day.diff().fillna(0).astype(int)), 1)
    unseen = unseen_shares(gaps, 28, all_lags=True)
    unseen *= new[5:].sum() / (active[5:] @ unseen[5:10])
    more = weekly_outlook(active, 18).value @ np.minimum(unseen[10:], 1)
    half, all_days = early[early.day < 5].user.value_counts(), early.user.value_counts()
    pairs = [max(size @ (size - 1), 1) for size in (half, all_days)]
    power = np.clip(np.log(pairs[1] / pairs[0]) / np.log(all_days.sum() / half.sum()), 1, 2)
    return (new.sum(), new.sum() + more), rows, rows**power


def measured(frame: pd.DataFrame, metric: str) -> tuple[float, float, SumsOfSquares]:
    _, first, unit = np.unique(frame.user, return_index=True, return_inverse=True)
    spend, is_new = frame.spend.to_numpy(), (frame.arm == "new").to_numpy()[first]
    top, bottom = np.bincount(unit, spend), np.bincount(unit) ** (metric == "mean")
    values, variance = [], 0.0
    for arm in (~is_new, is_new):
        values.append(top[arm].sum() / bottom[arm].sum())
        variance += ((top - values[-1] * bottom)[arm] ** 2).sum() / bottom[arm].sum() ** 2
    residual = spend - spend.mean() * (metric == "mean")
    own = np.bincount(unit, residual)
    return (
        values[1] - values[0],
        variance**0.5,
        SumsOfSquares(residual @ residual, own @ own, own.sum()),
    )


def asos(path: str) -> None:
    """Each comparison, projected from a quarter, a half and three quarters of its looks."""
    looks = pd.read_parquet(path).dropna().sort_values("time_since_start")
    looks["error"] = np.sqrt(looks.variance_c / looks.count_c + looks.variance_t / looks.count_t)
    looks["estimate"], records = looks.mean_t - looks.mean_c, []
    for _, test in looks[looks.error > 0].groupby(["experiment_id", "variant_id", "metric_id"]):
        last = test.iloc[-1]
        for share in (0.25, 0.5, 0.75):
            now = test.iloc[int(share * (len(test) - 1))]
            if (known := now.count_c / last.count_c) < 1:
                scores = final_estimates(now.estimate, now.error, Information(known), 1_000)
                chance = np.mean(np.abs(scores) > 1.96 * now.error * np.sqrt(known))
                records.append({"chance": chance, "clear": abs(last.estimate) > 1.96 * last.error})
    reliability(pd.DataFrame(records))


def reliability(found: pd.DataFrame) -> None:
    bands = found.groupby(pd.cut(found.chance, [-1, 0.1, 0.5, 0.9, 1]), observed=True)
    print(bands.agg(tests=("clear", "size"), said=("chance", "mean"), clear=("clear", "mean")))
    print(f"All {len(found)}: said {found.chance.mean():.3f}, clear {found.clear.mean():.3f}")


if __name__ == "__main__":
    if sys.argv[1] == "synthetic":
        synthetic(int(sys.argv[2]) if sys.argv[2:] else 600)
    else:
        asos(sys.argv[1])
