"""The checks of event tables agree with DuckDB's."""

import pandas as pd

import armwise

from support.logs import DAY, shop


def test_lost_ids_late_exposures_and_wrong_clocks(agreed):
    seen, orders = shop(300)
    seen = seen.sort_values("seen", ignore_index=True)
    quick = seen[["user"]].assign(at=seen["seen"], amount=20.0)
    seen.loc[seen["arm"] == "new", "seen"] += DAY / 24
    seen.loc[:3, "seen"] = pd.Timestamp("1970-01-01")
    orders = pd.concat([orders, quick], ignore_index=True)
    orders.loc[:5, "at"] = pd.Timestamp("2099-01-01")
    orders["user"] = orders["user"].astype(str).mask(orders["amount"] > 40, "null")
    metrics = {"basket": {"mean": "amount", "events": "orders", "within": "3d"}}

    def body(put):
        events = {"orders": {"source": put(orders), "time": "at"}}
        data = {"source": put(seen), "unit": "user", "arm": "arm", "time": "seen"}
        return armwise.Experiment(design="ab", data=data, events=events, metrics=metrics).analyze()

    (found,) = (check for check in agreed(body)["checks"] if check["name"] == "events")
    for words in ("without a unit", "before exposure", "dated long after"):
        assert words in found["message"]
