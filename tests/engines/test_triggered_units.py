"""Triggers and takers on all three engines. The data are synthetic."""

import numpy as np
import pytest

import armwise

from support.triggered import BUYS, OPENED, shop


@pytest.mark.parametrize("from_events", [True, False])
def test_a_trigger_with_takers(agreed, from_events):
    users, log = shop(np.random.default_rng(1), 400, share=0.5, effect=5)
    users["took"] = (users.arm == "new") & (users.user % 3 > 0)
    log = log.fillna({"amount": 0.0})

    def body(put):
        data = {"unit": "user", "arm": "arm", "received": "took"}
        if from_events:
            settings = {
                "data": data | {"source": put(users), "time": "seen"},
                "events": {"log": {"source": put(log), "time": "at"}},
                "metrics": {"m": BUYS | {"sum": "amount", "within": "3d", "before": "7d"}},
                "trigger": OPENED,
            }
        else:
            settings = {
                "data": data | {"source": put(log.merge(users, on="user")), "time": "at"},
                "metrics": {"m": {"sum": "amount"}},
                "trigger": {"where": OPENED["where"]},
            }
        return armwise.Experiment(design="ab", analysis={"path_points": 0}, **settings).analyze()

    (effect,) = agreed(body)["effects"]
    assert effect["overall"]["estimate"]
    assert effect["on_takers"]["estimate"]
