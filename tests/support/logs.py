"""A synthetic exposure log and its orders, and what pandas makes of them."""

import numpy as np
import pandas as pd
import pytest

import armwise

START, DAY = pd.Timestamp("2026-03-02"), pd.Timedelta(days=1)


def shop(users=600, seed=0, days=14, first=-14, last=28):
    """Users are first exposed over `days`, a third of them twice. There is no effect."""
    rng = np.random.default_rng(seed)

    def times(start, end, size):
        return START + pd.to_timedelta(rng.integers(start * 86_400, end * 86_400, size), unit="s")

    seen = pd.DataFrame(
        {
            "user": np.arange(users),
            "arm": rng.permutation(np.resize(["control", "new"], users)),
            "seen": times(0, days, users),
        }
    )
    again = seen.sample(frac=1 / 3, random_state=seed)
    again["seen"] += (START + days * DAY - again["seen"]) // 2
    buyer = np.repeat(np.arange(users + 50), rng.poisson(rng.gamma(0.7, 9, users + 50)))
    orders = pd.DataFrame(
        {
            "user": buyer,
            "at": times(first, last, len(buyer)),
            "amount": rng.gamma(2, 15, len(buyer)).round(2),
            "items": rng.integers(1, 5, len(buyer)),
            "status": rng.choice(["paid", "paid", "refunded"], len(buyer)),
        }
    )
    return pd.concat([again, seen], ignore_index=True), orders


STEPS = ["view", "cart", "buy"]


def product(users=800, seed=0):
    """Users and their raw log, at distinct times. The arm "new" adds to the cart more often."""
    rng = np.random.default_rng(seed)
    arm = rng.permutation(np.resize(["control", "new"], users))
    exposed = START + pd.to_timedelta(rng.integers(14 * 86_400, size=users), unit="s")
    user = np.repeat(np.arange(users), rng.poisson(rng.gamma(2, 20, users)))
    seconds = rng.choice(47 * 86_400, len(user), replace=False) - 7 * 86_400
    at = START + pd.to_timedelta(seconds, unit="s")
    log = pd.DataFrame({"user": user, "at": at, "event": rng.choice(STEPS, len(user))})
    log["item"] = rng.choice([*"abcdefgh", None], len(user))
    log["amount"] = rng.gamma(2, 15, len(user)).round(2) * (log["event"] == "buy")
    is_treated = (arm[user] == "new") & (at >= exposed[user])
    log = log[(log["event"] != "cart") | is_treated | (rng.random(len(user)) < 0.4)]
    seen = pd.DataFrame({"user": np.arange(users), "arm": arm, "seen": exposed})
    return seen, log.reset_index(drop=True)


def per_user(seen, orders, start, end):
    """Each user's totals from `start` days after their first exposure up to `end` days after."""
    users = seen.sort_values("seen").groupby("user").first()
    lag = (orders["at"] - orders["user"].map(users["seen"])) / DAY
    chosen = orders[(lag >= start) & (lag < end)].groupby("user")
    totals = chosen.agg(amount=("amount", "sum"), items=("items", "sum"), n=("amount", "size"))
    return users.join(totals).fillna(0).reset_index()


def experiment(metric=None, *, table=None, as_of=None, metrics=None, **data):
    return armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "seen", **data},
        events={"orders": {"time": "at", **(table or {})}},
        metrics=metrics or {"m": metric or armwise.sum("amount", events="orders", within="7d")},
        analysis={"as_of": as_of, "path_points": 0},
    )


def joined(seen, orders, *arguments, **options):
    return experiment(*arguments, **options).analyze(seen, events={"orders": orders})


def refused(*arguments, **options):
    with pytest.raises(armwise.ArmwiseError) as caught:
        joined(*arguments, **options)
    return str(caught.value)


def notes(result):
    return " ".join(result.notes)
