"""Write checkout.csv: a synthetic checkout test in which the new page lifts buying by 10%."""

import csv
from pathlib import Path

import numpy as np

USERS = 12_000
rng = np.random.default_rng(0)

new_page = rng.random(USERS) < 0.5
platform = rng.choice(["android", "ios", "web"], USERS, p=[0.35, 0.4, 0.25])
appetite = rng.gamma(0.8, 1.5, USERS) * np.where(platform == "ios", 1.3, 1.0)
basket = rng.lognormal(3.2, 0.4, USERS)
spend_before = rng.gamma(6 * rng.poisson(3 * appetite), basket / 6)
signed_up_lately = rng.random(USERS) < 0.1
orders = rng.poisson(appetite * np.where(new_page, 1.1, 1.0))
spend = rng.gamma(6 * orders, basket / 6)
contacted_support = rng.random(USERS) < 0.04

columns = {
    "user_id": range(1, USERS + 1),
    "variant": np.where(new_page, "one-page", "control"),
    "platform": platform,
    "spend_before": np.where(signed_up_lately, "", np.char.mod("%.2f", spend_before)),
    "orders": orders,
    "spend": np.char.mod("%.2f", spend),
    "contacted_support": np.where(contacted_support, "true", "false"),
}
with Path(__file__).with_name("checkout.csv").open("w", newline="") as file:
    csv.writer(file, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
