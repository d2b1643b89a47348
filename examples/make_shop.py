"""Write a synthetic exposure log and orders. Free delivery lifts the rate of orders by 25%."""

import gzip
from pathlib import Path

import numpy as np

USERS, DAY = 4_000, 86_400
rng = np.random.default_rng(0)


def write(name: str, columns: dict[str, np.ndarray]) -> None:
    rows = [columns, *zip(*columns.values(), strict=True)]
    text = "".join(f"{','.join(map(str, row))}\n" for row in rows)
    Path(__file__).with_name(name).write_bytes(gzip.compress(text.encode(), mtime=0))


def stamps(days: np.ndarray) -> np.ndarray:
    return np.datetime64("2026-03-02") + (days * DAY).astype("timedelta64[s]")


free = rng.random(USERS) < 0.5
exposed = rng.uniform(0, 21, USERS)
age = rng.integers(18, 75, USERS)
daily_orders = rng.gamma(1, 0.13, USERS) * np.exp(-(((age - 42) / 16) ** 2))

again = np.flatnonzero(rng.random(USERS) < 0.1)
user = np.concatenate([np.arange(USERS), again])
write(
    "shop_exposures.csv.gz",
    {
        "user_id": user + 1,
        "variant": np.where(free, "free", "control")[user],
        "seen_at": stamps(np.concatenate([exposed, rng.uniform(exposed[again], 21)])),
        "age": age[user],
    },
)

# Orders are drawn at the higher rate, and thinned wherever delivery was not free.
buyer = np.repeat(np.arange(USERS), rng.poisson(1.25 * daily_orders * 38))
day = rng.uniform(-14, 24, len(buyer))
kept = (free[buyer] & (day >= exposed[buyer])) | (rng.random(len(buyer)) < 1 / 1.25)
write(
    "shop_orders.csv.gz",
    {
        "user_id": buyer[kept] + 1,
        "created_at": stamps(day[kept]),
        "amount": rng.lognormal(3, 0.5, kept.sum()).round().astype(int),
        "status": rng.choice(["paid", "void"], kept.sum(), p=[0.93, 0.07]),
    },
)
