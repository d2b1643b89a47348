from datetime import date

import numpy as np
import pandas as pd

import armwise

from support.markets import deliveries, switchback
from support.settings import settings_of
from support.tables import analyze, shoppers


def test_labels_times_and_short_floats_choose_the_same_rows(agreed):
    own = shoppers().assign(
        test="cart",
        price=np.resize(np.float32([9.99, 9.99, 5, 5]), 400),
        at=pd.Timestamp("2026-03-02") + pd.to_timedelta(np.arange(400), "h"),
    )
    table = pd.concat([own, own.assign(test="menu", arm=None, spend=np.nan)])
    where = {"test": "cart", "price": {"at_least": 9.99}, "at": {"at_most": date(2026, 3, 11)}}
    assert agreed(lambda put: analyze(put(table), unit="user", where=where))["units"] == 120


def test_outages_and_late_regions_leave_out_the_same_rows(agreed):
    outage = {"start": "2026-05-05T03:00", "end": "2026-05-05T09:00", "regions": ["r1"]}
    settings = settings_of(switchback(joins={"r2": "2026-05-06"}))
    experiment = armwise.Experiment(**settings | {"planning": {"outages": ["2026-05-08", outage]}})
    found = agreed(lambda put: experiment.analyze(put(deliveries()), method="cluster"))
    assert found["units"] == 3 * 72 - 24 - 4
