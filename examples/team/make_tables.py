"""Write a synthetic exposure table and event log, for three experiments on the same users.

One-page checkout takes the share of carts that are bought from 40% to 52%. Reminders add 30% to
the rate of visits. The coupon page, which few users open, then adds 60% to the share of visits
that fill a cart.
"""

import gzip
from pathlib import Path

import numpy as np

USERS, DAY, FIRST_DAY, LAST_DAY = 4_000, 86_400, -14, 28
ARMS = {"checkout": "one-page", "reminders": "daily", "coupons": "larger"}
rng = np.random.default_rng(0)


def write(name: str, columns: dict[str, np.ndarray]) -> None:
    rows = [columns, *zip(*columns.values(), strict=True)]
    text = "".join(f"{','.join(map(str, row))}\n" for row in rows)
    Path(__file__).with_name(name).write_bytes(gzip.compress(text.encode(), mtime=0))


def stamps(days: np.ndarray) -> np.ndarray:
    return np.datetime64("2026-03-02") + (days * DAY).astype("timedelta64[s]")


exposed = rng.uniform(0, 14, USERS)
treated = {test: rng.random(USERS) < 0.5 for test in ARMS}
write(
    "exposures.csv.gz",
    {
        "user_id": np.tile(np.arange(USERS) + 1, len(ARMS)),
        "experiment": np.repeat(list(ARMS), USERS),
        "variant": np.concatenate(
            [np.where(treated[t], arm, "control") for t, arm in ARMS.items()]
        ),
        "seen_at": np.tile(stamps(exposed), len(ARMS)),
    },
)

# Visits are drawn at the higher rate, and thinned wherever there were no reminders.
daily_visits = rng.gamma(1, 0.18, USERS)
user = np.repeat(np.arange(USERS), rng.poisson(1.3 * daily_visits * (LAST_DAY - FIRST_DAY)))
day = rng.uniform(FIRST_DAY, LAST_DAY, len(user))
kept = (treated["reminders"][user] & (day >= exposed[user])) | (rng.random(len(user)) < 1 / 1.3)
user, day = user[kept], day[kept]

openers = np.flatnonzero(rng.random(USERS) < 0.2)
opened = np.full(USERS, np.inf)
opened[openers] = exposed[openers] + rng.uniform(0, 3, len(openers))
has_coupon = treated["coupons"][user] & (day >= opened[user])
has_one_page = treated["checkout"][user] & (day >= exposed[user])
cart = rng.random(len(user)) < np.where(has_coupon, 0.64, 0.4)
buy = cart & (rng.random(len(user)) < np.where(has_one_page, 0.52, 0.4))

events = {
    "view": (user, day),
    "cart": (user[cart], day[cart] + 60 / DAY),
    "buy": (user[buy], day[buy] + 180 / DAY),
    "opened_coupons": (openers, opened[openers]),
}
who, when = (np.concatenate(parts) for parts in zip(*events.values(), strict=True))
what = np.repeat(list(events), [len(users) for users, _ in events.values()])
basket = rng.lognormal(3, 0.4, USERS)[who] * rng.lognormal(0, 0.2, len(who))
amount = np.where(what == "buy", basket.round().astype(int).astype(str), "")
order = np.argsort(when, kind="stable")
log = {"user_id": who + 1, "at": stamps(when), "event": what, "amount": amount}
write("events.csv.gz", {name: values[order] for name, values in log.items()})
