"""Counts, clusters and many factors, on all three engines. The data are synthetic."""

import numpy as np
import pandas as pd

import armwise

FACTORS = {f"f{at}": ["a", "b", "c"] for at in range(7)}


def views():
    rng, size = np.random.default_rng(0), 3_000
    rows = pd.DataFrame({name: rng.choice(levels, size) for name, levels in FACTORS.items()})
    shown = rng.integers(2, 30, size)
    return rows.assign(
        person=rng.integers(100, size=size),
        day=pd.Timestamp("2026-03-02") + pd.to_timedelta(rng.integers(3, size=size), "D"),
        shop=rng.choice(["north", "south"], size),
        shown=shown,
        clicks=rng.binomial(shown, 0.2),
        saves=rng.binomial(shown, 0.1),
    )


def test_counts_by_day_and_segment(agreed):
    data = {"arm": "f0", "control": "a", "units_per_row": "shown", "time": "day"}
    data |= {"segments": ["shop"]}
    metrics = {name: {"sum": name} for name in ("clicks", "saves")}

    def analyzed(put):
        own = data | {"source": put(views())}
        return armwise.Experiment(design="ab", data=own, metrics=metrics).analyze()

    assert agreed(analyzed)["units"] == views().shown.sum()


def test_clusters_in_arms(agreed):
    data = {"arm": "f0", "control": "a", "cluster": "person", "strata": ["shop"]}
    metrics = {"rate": {"ratio": ["clicks", "shown"], "covariates": ["saves"]}}

    def analyzed(put):
        own = data | {"source": put(views())}
        return armwise.Experiment(design="ab", data=own, metrics=metrics).analyze()

    assert agreed(analyzed, 1e-7)["effects"][0]["df"] < 100


def test_more_combinations_than_arms(agreed):
    def analyzed(put):
        data, metrics = {"source": put(views()), "cluster": "person"}, {"m": {"mean": "clicks"}}
        experiment = armwise.Experiment(
            design="factorial", data=data, factors=FACTORS, metrics=metrics
        )
        return experiment.analyze()

    assert len(agreed(analyzed, 1e-7)["effects"]) == 14
