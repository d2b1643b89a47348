"""How much sooner sequential looks would have ended the ASOS experiments.

Usage: asos_peeking.py asos.parquet

The data: ASOS Digital Experiments Dataset (Liu, Cardoso, Couturier and McCoy, 2021; CC BY 4.0).
"""

import sys

import pandas as pd

import armwise


def as_summary(series: pd.DataFrame) -> pd.DataFrame:
    """One variant's running totals on one metric."""
    arms = [
        series[["time_since_start", f"count_{side}", f"mean_{side}", f"variance_{side}"]]
        .set_axis(["day", "units", "mean", "variance"], axis=1)
        .assign(arm=arm, metric="m")
        for side, arm in (("c", "control"), ("t", "variant"))
    ]
    return pd.concat(arms)


def followed(series: pd.DataFrame, planned: bool) -> dict[str, object] | None:
    last = series.iloc[-1]
    experiment = armwise.Experiment(
        design="ab",
        data={"time": "day"},
        metrics={"m": armwise.mean("m")},
        analysis={"planned_units": int(last.count_c + last.count_t)} if planned else {},
    )
    (effect,) = experiment.analyze(summary=as_summary(series)).effects
    if effect.p_value is None:
        return None
    early = (at for at in effect.path[:-1] if at.p_value is not None)
    stop = next((at for at in early if at.p_value < 0.05), None)
    return {
        "experiment": last.experiment_id,
        "days": last.time_since_start,
        "clear_at_end": effect.p_value < 0.05,
        "stopped": stop is not None,
        "stop_day": stop.date if stop else last.time_since_start,
        "reversed": stop is not None and stop.estimate * effect.estimate < 0,
    }


def main(path: str) -> None:
    table = pd.read_parquet(path).sort_values("time_since_start")
    groups = [series for _, series in table.groupby(["experiment_id", "variant_id", "metric_id"])]
    print(f"{table.experiment_id.nunique()} experiments, {len(groups)} comparisons")
    for planned in (True, False):
        found = pd.DataFrame(filter(None, (followed(series, planned) for series in groups)))
        clear, unclear = found[found.clear_at_end], found[~found.clear_at_end]
        early = clear[clear.stopped]
        print(f"{'With' if planned else 'Without'} a planned size: {len(found)} have a result")
        print(f"  clear at the end: {len(clear)}, in {clear.experiment.nunique()} experiments")
        print(
            f"  of those, stopped by a look: {len(early)}, {early.reversed.sum()} on the wrong side"
        )
        print(f"  median share of their days: {(early.stop_day / early.days).median():.0%}")
        print(
            f"  days saved over all clear ones: {1 - clear.stop_day.sum() / clear.days.sum():.0%}"
        )
        print(f"  unclear at the end but stopped: {unclear.stopped.sum()} of {len(unclear)}")


if __name__ == "__main__":
    main(sys.argv[1])
