"""Writes shop_visits.csv.gz: four synthetic weeks of visits to a shop, by users who return."""

from pathlib import Path

import numpy as np
import pandas as pd

USERS, DAYS = 30_000, 28
WEEKDAYS = np.array([1.1, 1.1, 1.05, 1.0, 0.95, 0.85, 0.95])

rng = np.random.default_rng(0)
habit, taste = rng.gamma(0.3, 0.06, USERS), rng.gamma(3, 1 / 3, USERS)
platform = rng.choice(["android", "ios", "web"], USERS)
spend_before = (habit * DAYS * taste * rng.gamma(4, 3, USERS)).round()
busy = np.resize(WEEKDAYS, DAYS)
busy[18] *= 1.8  # a sale
visits = rng.poisson(np.outer(busy, habit))
day, user = (np.repeat(index, visits[visits > 0]) for index in np.nonzero(visits))
ordered = rng.random(len(user)) < np.where(platform[user] == "web", 0.25, 0.4)
table = pd.DataFrame(
    {
        "user_id": user,
        "day": pd.Timestamp("2026-02-02") + pd.to_timedelta(day, "D"),
        "platform": platform[user],
        "spend_before": spend_before[user].astype(int),
        "ordered": ordered.astype(int),
        "spend": (ordered * taste[user] * rng.gamma(4, 8, len(user))).round(2),
    }
)
path = Path(__file__).with_name("shop_visits.csv.gz")
table.to_csv(path, index=False, compression={"method": "gzip", "mtime": 0})
