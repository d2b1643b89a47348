"""Writes promo.parquet: a synthetic promotion experiment on the arms in promo_arms.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

FOLDER, USERS = Path(__file__).parent, 27_000


def main() -> None:
    rng, arms = np.random.default_rng(0), pd.read_csv(FOLDER / "promo_arms.csv")
    got = arms.iloc[rng.choice(len(arms), USERS, p=arms.share)].reset_index(drop=True)
    orders, basket = rng.poisson(rng.gamma(2, 4, USERS)), rng.normal(30, 8, USERS).round()
    spread, discount = got.timing == "spread", got.discount.map({"low": 0, "mid": 1, "high": 2})
    # Spreading the credit works on regulars and puts newcomers off; urgency only annoys.
    gain = spread * (0.6 + 0.25 * (orders.clip(0, 20) - 8)) + np.array([0, 1.4, 1.7])[discount]
    gain -= 0.4 * (got.message == "urgent")
    margin = (6 + 0.5 * orders + 0.1 * basket + gain + rng.normal(0, 4, USERS)).round()
    cost = rng.binomial(1, 0.5, USERS) * (2 + 2 * discount**2 - discount)
    table = pd.DataFrame(
        {
            "arm": got.arm,
            "user_id": np.arange(USERS),
            "orders_before": orders,
            "basket_before": basket,
            "margin": margin,
            "cost": cost,
            "profit": margin - cost,
            "contacted_support": rng.random(USERS) < 0.03 + 0.02 * (got.message == "urgent"),
        }
    )
    table.to_parquet(FOLDER / "promo.parquet", index=False, compression="zstd")


if __name__ == "__main__":
    main()
