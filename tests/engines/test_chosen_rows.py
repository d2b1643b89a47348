from datetime import date

import numpy as np
import pandas as pd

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
