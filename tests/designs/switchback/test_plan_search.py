"""The search for a design on short histories, where luck could pass for precision."""

import re

import numpy as np
import pandas as pd
import pytest

import armwise
from armwise.workflows.plan import planner

NOISE, PER_DAY = 5, 200


def planned(history=None, metrics=None, carryover="30m", **switchback):
    experiment = armwise.Experiment(
        design="switchback",
        data={"time": "at"},
        switchback={"window": "2h", **switchback},
        planning={"carryover": carryover},
        metrics=metrics or {"y": armwise.mean("y")},
    )
    return experiment.plan(history)


def independent_rows(seed, days=14):
    rng, rows = np.random.default_rng(seed), days * PER_DAY
    seconds = pd.to_timedelta(rng.integers(0, days * 86_400, rows), "s")
    return pd.DataFrame(
        {"at": pd.Timestamp("2026-05-04") + seconds, "y": rng.normal(30, NOISE, rows)}
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_design_is_promised_less_error_than_its_rows_allow(seed, monkeypatch):
    monkeypatch.setattr(planner, "MOST_AA_RUNS", 200)
    plan = planned(independent_rows(seed))
    (chosen,) = (design for design in plan.designs if design.planned)
    # The history tells the rows' noise to about 3%, through 672 half-hours.
    assert chosen.std_error > 0.9 * 2 * NOISE / np.sqrt(plan.days * PER_DAY)


def test_a_margin_is_told_what_carryover_hides():
    times = pd.date_range("2026-05-04", periods=56)
    daily = pd.DataFrame({"at": times, "y": np.random.default_rng(0).normal(30, 1, 56)})
    harm = armwise.mean("y", role="guardrail", margin=1)
    plan = planned(daily, {"y": harm}, carryover="5h", window="1d")
    assert re.search(
        r"only a harm of 1\.1\d?\. To rule out 1, set margin = 0\.[89]", str(plan.notes)
    )


def test_the_end_is_that_of_the_last_window():
    metrics = {"y": armwise.mean("y", std_dev=3)}
    plan = planned(metrics=metrics, window="4d", days=42, start="2026-06-01")
    assert (plan.days, plan.end) == (42, "2026-07-14")


def test_a_burn_out_that_leaves_no_window_is_refused():
    with pytest.raises(armwise.ArmwiseError, match="No usual window"):
        planned(independent_rows(0), window=None, burn_out="13h")
