"""Numbers and times in text are read in a warehouse as they are in a file."""

import pandas as pd

import armwise

from support.tables import shoppers

AT = pd.Series(pd.Timestamp("2026-04-13") + pd.to_timedelta(range(400), "h"))


def experiment(source, time):
    metrics = {name: armwise.mean(name) for name in ("price", "share", "bought")}
    data = {"source": source, "arm": "arm", "time": time, "dates": "day-first"}
    return armwise.Experiment(design="ab", data=data, metrics=metrics, analysis={"path_points": 2})


def test_spelled_numbers_and_times(agreed):
    users = shoppers()
    table = users.assign(
        price=users.spend.map("({:,.2f} EUR)".format),
        share=users.before.map("{} %".format),
        bought=(users.orders > 1).map({True: "Yes", False: "no"}),
        compact=AT.dt.strftime("%Y%m%d%H").astype(int),
        serial=46_125 + users.user / 24,
        short=AT.dt.strftime("%a, %d.%m.%y %H:%M:%S GMT+0200"),
    )
    for time in ("compact", "serial", "short"):
        found = agreed(lambda put, time=time: experiment(put(table), time).analyze())
        assert found["effects"][0]["path"]
