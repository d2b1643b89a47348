"""Funnels, distinct values, event ids and periods since exposure agree with DuckDB's."""

import pandas as pd

import armwise

from support.logs import DAY, STEPS, product


def test_every_kind_on_a_log_with_resent_events(agreed):
    seen, log = product(200)
    log["id"] = [f"e{at}" for at in range(len(log))]
    log = pd.concat([log, log[::4].assign(at=log["at"] + DAY)], ignore_index=True)
    on = {"events": "log", "within": "4d", "role": "secondary"}
    metrics = {
        "bought": armwise.funnel(*({"event": step} for step in STEPS), **on),
        "items": armwise.distinct("item", **on | {"role": "primary"}),
        "days": armwise.active_days(**on, after="1d"),
        "revenue": armwise.sum("amount", **on),
        "per_day": armwise.ratio_of("revenue", "days", before="3d"),
    }

    def body(put):
        events = {"log": {"source": put(log), "time": "at", "id": "id"}}
        data = {"source": put(seen), "unit": "user", "arm": "arm", "time": "seen"}
        data["timezone"] = "Asia/Kolkata"
        return armwise.Experiment(
            design="ab", data=data, events=events, metrics=metrics, analysis={"path_points": 1}
        ).analyze()

    bought, items, *_ = agreed(body)["effects"]
    assert (len(bought["steps"]), len(items["since_exposure"])) == (3, 4)
