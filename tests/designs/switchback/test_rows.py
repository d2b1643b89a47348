"""Caps, filters and as_of in a switchback."""

import numpy as np
import pandas as pd

import armwise

from support.markets import START, deliveries, switchback
from support.settings import settings_of
from support.tables import same_figures

ROWS = deliveries(effect=-1)


def test_only_measured_rows_set_the_cap():
    burnt = (ROWS["at"] - START).dt.total_seconds() % 7_200 < 1_800
    rows = ROWS.assign(minutes=ROWS["minutes"] + 500 * burnt)
    cap = np.quantile(rows["minutes"][~burnt], 0.9)
    result = switchback(armwise.mean("minutes", cap=0.9), burn_in="30m").analyze(rows)
    clipped = switchback(burn_in="30m").analyze(
        rows.assign(minutes=rows["minutes"].clip(upper=cap))
    )
    same_figures(result.effects[0], clipped.effects[0], rel=1e-6)
    assert f"of {(~burnt).sum():,} rows" in result.notes[0]


def test_a_filter_drops_rows_from_a_mean_and_zeroes_them_in_a_count():
    far, where = ROWS["distance"] > 4, {"distance": {"above": 4}}
    ours = {"mean": armwise.mean("minutes", where=where), "count": armwise.count(where=where)}
    theirs = {"mean": armwise.mean("minutes", missing="drop"), "count": armwise.sum("far")}
    prepared = ROWS.assign(minutes=ROWS["minutes"].where(far), far=far)
    for got, expected in zip(
        switchback(metrics=ours).analyze(ROWS).effects,
        switchback(metrics=theirs).analyze(prepared).effects,
        strict=True,
    ):
        same_figures(got, expected, rel=1e-6)


def test_rows_after_as_of_are_ignored():
    as_of = START + pd.Timedelta(days=5)
    settings = settings_of(switchback())
    result = armwise.Experiment(**settings, analysis={"as_of": as_of}).analyze(ROWS)
    same_figures(result.effects[0], switchback().analyze(ROWS[ROWS["at"] <= as_of]).effects[0])
