"""Forecast real tables from many starting days, and score the four weeks that were held back.

python benchmarks/forecast_accuracy.py TABLE.parquet TIME_COLUMN METRIC_COLUMN [STEP [FIRST]]

The forecasts start every STEP days, from day FIRST of the table.
"""

import sys

import numpy as np
import pandas as pd

import armwise

DAYS = 28


def main(path: str, time: str, column: str, step: str = "15", first: str = "28") -> None:
    table = pd.read_parquet(path, columns=[time, column])
    experiment = armwise.Experiment(
        design="ab", data={"time": time}, metrics={column: {"mean": column, "missing": "drop"}}
    )
    daily = table.groupby(table[time].dt.normalize())[column].agg(["size", "mean"])
    records = []
    for start in range(int(first), len(daily) - DAYS + 1, int(step)):
        result = experiment.forecast(table[table[time] < daily.index[start]], days=DAYS)
        for series, values in zip(result.series, daily.to_numpy().T, strict=True):
            coming = pd.DataFrame(map(vars, series.forecast)).set_index("date")
            # A last day that looked cut off is forecast too, but is not held back.
            coming = coming[coming.index >= f"{daily.index[start]:%Y-%m-%d}"]
            actual = values[start:][: len(coming)]
            naive = np.resize(values[start - 7 : start], len(coming))
            records.append(
                {
                    "series": series.name,
                    "chosen": np.abs(coming.value - actual).mean(),
                    "naive": np.abs(naive - actual).mean(),
                    "coverage": ((coming.low <= actual) & (actual <= coming.high)).mean(),
                }
            )
    found = pd.DataFrame(records)
    found["no_worse"] = found.chosen <= found.naive
    scores = found.groupby("series").mean()
    print(scores.assign(ratio=scores.chosen / scores.naive, starts=len(found) // 2).round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
