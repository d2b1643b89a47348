"""Synthetic tests that are still running, and the same tests at their end."""

import numpy as np
import pandas as pd

import armwise

START = pd.Timestamp("2026-03-02")
PATTERN = np.array([1.2, 1.2, 1.1, 1.1, 1.0, 0.7, 0.7])


def visits(rng, days, *, daily=300, people=None, effect=0.0):
    """A row per visit. With `people`, the same ones return, some far more often than others."""
    day = np.repeat(np.arange(days), rng.poisson(daily * np.resize(PATTERN, days)))
    user = np.arange(len(day))
    if people:
        keenness = rng.gamma(0.7, size=people)
        user = rng.choice(people, len(day), p=keenness / keenness.sum())
    is_new = rng.random(user.max() + 1)[user] < 0.5
    spend = 5 + 0.5 * rng.normal(size=user.max() + 1)[user] + rng.normal(size=len(day))
    return pd.DataFrame(
        {
            "user": user,
            "arm": np.where(is_new, "new", "control"),
            "at": START + pd.to_timedelta((day + rng.random(len(day))) * 86_400, "s").floor("s"),
            "spend": spend + effect * is_new,
            "bought": rng.random(len(day)) < 0.01,
        }
    )


def with_orders(rng, days):
    """A row per user, and orders that come at 0.3 a day for each throughout."""
    users = visits(rng, days)
    size = round(0.3 * days * len(users))
    at = START + pd.to_timedelta(rng.integers(days * 86_400, size=size), "s")
    return users, pd.DataFrame({"user": rng.integers(len(users), size=size), "at": at})


def first_days(frame, days):
    return frame[frame["at"] < START + pd.Timedelta(days=days)]


def experiment(metrics=None, **settings):
    return armwise.Experiment(
        design="ab",
        data={"unit": "user", "arm": "arm", "time": "at"},
        metrics=metrics or {"spend": {"mean": "spend"}},
        **settings,
    )
