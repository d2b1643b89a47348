"""Synthetic experiments with a trigger, and with an offer that only some take."""

import numpy as np
import pandas as pd

import armwise

START = pd.Timestamp("2026-03-02")
DAY = pd.Timedelta(days=1)
OPENED = {"events": "log", "where": {"event": "open"}}
BUYS = {"events": "log", "where": {"event": "buy"}}


def shop(rng, size=3_000, share=0.2, effect=0.0, days=14, more_opens=0.0):
    """Users and their log. Some open the cart; `effect` is on each of their later orders."""
    seen = START + pd.to_timedelta(rng.integers(days * 86_400, size=size), "s")
    users = pd.DataFrame(
        {
            "user": np.arange(size),
            "arm": rng.choice(["control", "new"], size),
            "seen": seen,
            "device": rng.choice(["phone", "desk"], size),
        }
    )
    is_new, wealth = (users.arm == "new").to_numpy(), rng.gamma(4, 5, size)
    opens = rng.random(size) < share + more_opens * is_new
    opened = users.seen + pd.to_timedelta(rng.integers(1, 2 * 86_400, size), "s")
    buyer = np.repeat(users.user.to_numpy(), rng.poisson(6, size))
    lag = pd.to_timedelta(rng.integers(-7 * 86_400, 9 * 86_400, len(buyer)), "s")
    at = users.seen.to_numpy()[buyer] + lag
    is_reached = opens[buyer] & is_new[buyer] & (at >= opened.to_numpy()[buyer])
    amount = wealth[buyer] + rng.normal(0, 3, len(buyer)) + effect * is_reached
    earlier = rng.random(size) < 0.1  # a cart from before the test is no trigger
    log = pd.concat(
        [
            pd.DataFrame({"user": buyer, "at": at, "event": "buy", "amount": amount}),
            *(
                pd.DataFrame({"user": users.user[who], "at": times[who], "event": "open"})
                for who, times in (
                    (opens, opened),
                    (opens, opened + DAY),
                    (earlier, users.seen - DAY),
                )
            ),
        ],
        ignore_index=True,
    )
    return users, log


def shop_test(metric=None, trigger=OPENED, **more):
    data = {"unit": "user", "arm": "arm", "time": "seen"} | more.pop("data", {})
    settings = {"design": "ab", "analysis": {"path_points": 0}} | more
    return armwise.Experiment(
        data=data,
        events={"log": {"time": "at"}},
        metrics={"m": BUYS | (metric or {"sum": "amount"})},
        trigger=trigger,
        **settings,
    )


def offer(rng, size=2_000, compliers=0.4, always=0.1, effect=2.0):
    """An offer that compliers take, and some take anyway. Both spend more than the rest."""
    is_new, kind, x = rng.random(size) < 0.5, rng.random(size), rng.normal(size=size)
    is_always, complies = kind < always, (kind >= always) & (kind < always + compliers)
    took = is_always | (complies & is_new)
    y = 10 + 3 * is_always + 2 * complies + 2 * x + rng.normal(size=size) + effect * took
    arm = np.where(is_new, "new", "control")
    return pd.DataFrame({"arm": arm, "took": took, "x": x, "y": y, "complies": complies})


def offer_test(metric=None, **more):
    data = {"arm": "arm", "received": "took"} | more.pop("data", {})
    settings = {"design": "ab"} | more
    return armwise.Experiment(data=data, metrics={"m": metric or {"mean": "y"}}, **settings)
