"""A result of every kind, from the examples and from synthetic tables."""

from datetime import timedelta
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd

import armwise
from armwise.designs.switchback.planning import candidates as designs
from armwise.workflows.plan import planner

from support import ROOT, markets, planned_windows, running, tables

EXAMPLES = ROOT / "examples"
SCRIPT, MONEY = "<script>alert('x')</script>", '$5 or $\\frac{1$ & "more"'
FOREIGN, LONG = "東京 🚀", "_a_name_that_goes_on_" + "W" * 150 + "_and_ends_here"


def example(name):
    return armwise.load(EXAMPLES / f"{name}.toml")


def visits(days=14):
    rng = np.random.default_rng(0)
    rows = running.visits(rng, days, effect=0.1)
    return rows.assign(platform=rng.choice(["web", "ios", "android"], len(rows)))


def detailed():
    """With paths, segments and phases."""
    split = {"control": 50, "new": 50}
    return armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "at", "segments": ["platform"]},
        metrics={
            "spend": armwise.mean("spend"),
            "bought": armwise.mean("bought", role="secondary"),
        },
        split=split,
        phases=[{"start": "2026-03-09T00:00:00", "split": split}],
    ).analyze(visits())


def odd_labels():
    """With a failed check, and metrics that have no estimate."""
    rows = tables.shoppers(1_200, arms=("control", SCRIPT, MONEY, LONG, "control"))
    rows = rows.assign(one=1.0, blank=np.nan, place=np.resize([FOREIGN, LONG, MONEY], len(rows)))
    rows["at"] = running.START + pd.to_timedelta(rows.user // 200, "D")
    metrics = {name: armwise.mean("spend") for name in (MONEY, FOREIGN + LONG)}
    metrics |= {SCRIPT: armwise.mean("one"), "blank": armwise.mean("blank", missing="drop")}
    data = {"arm": "arm", "time": "at", "segments": ["place"]}
    settings = {"name": SCRIPT, "data": data, "metrics": metrics, "analysis": {"path_points": 3}}
    return armwise.Experiment(design="ab", **settings).analyze(rows)


def many_regions():
    regions = [f"Region {number}" for number in range(97)] + [FOREIGN, MONEY, LONG]
    settings = {"start": "2026-03-02T00:00:00", "days": 14, "regions": regions}
    return markets.switchback(split={"control": 1, "a": 1, "b": 1}, **settings).assign()


def summary(metrics=1):
    rng, names = np.random.default_rng(0), [f"metric_{number}" for number in range(metrics)]
    rows = {"metric": np.repeat(names, 2), "arm": ["control", "new"] * metrics, "units": 900}
    rows |= {"mean": rng.normal(5, 0.1, 2 * metrics), "variance": 4}
    experiment = armwise.Experiment(design="ab", metrics={n: armwise.mean(n) for n in names})
    return experiment.analyze(summary=pd.DataFrame(rows))


def forecast():
    rows = visits(35)
    history, test = running.first_days(rows, 28), rows[rows["at"] >= "2026-03-30"]
    return running.experiment().forecast(history, data=test, days=7, until="2026-04-19")


def switchback_plan(**sections):
    stated = {"mean": "minutes", "mde": 0.8}
    experiment = planned_windows.experiment(stated, switchback={"days": 7}, **sections)
    windows = tuple(timedelta(hours=hours) for hours in (2, 6, 12))
    with patch.object(designs, "_WINDOWS", windows), patch.object(planner, "MOST_AA_RUNS", 200):
        return experiment.plan(planned_windows.trips(14, 0, rate=3))


def parallel():
    rows = tables.shoppers(1_200).assign(price=np.resize(["control", "low", "high"], 1_200))
    metrics = {"spend": armwise.mean("spend")}
    tests = [
        armwise.Experiment(
            design="ab", name=arm, data={"unit": "user", "arm": arm}, metrics=metrics
        )
        for arm in ("arm", "price")
    ]
    return armwise.parallel(tests, rows)


def units():
    split = {"control": 80, "new": 20}
    return armwise.Experiment(
        design="ab", name="experiment", data={"unit": "user"}, split=split
    ).assign(range(500))


KINDS = {
    "ab": lambda: example("checkout").analyze(),
    "detailed": detailed,
    "bootstrap": lambda: tables.analyze(tables.shoppers(), method="bootstrap"),
    "summary": summary,
    "parallel": parallel,
    "odd_labels": odd_labels,
    "many_metrics": lambda: summary(100),
    "switchback": lambda: markets.switchback().analyze(markets.deliveries(effect=-2), method="all"),
    "factorial": lambda: example("promo").analyze(),
    "schedule": lambda: example("flights").assign(),
    "many_regions": many_regions,
    "design": lambda: example("promo").assign(),
    "units": units,
    "simulation": lambda: example("flights").simulate(
        runs=200, methods="adjusted,cluster,unit,row"
    ),
    "plan": lambda: example("shop_visits").plan(),
    "factorial_plan": lambda: example("promo").plan(),
    "switchback_plan": switchback_plan,
    "carryover_plan": lambda: switchback_plan(planning={"carryover": "1h"}),
    "policy": lambda: example("promo").policy(models="linear"),
    "forecast": forecast,
}


@cache
def result(kind):
    return KINDS[kind]()
