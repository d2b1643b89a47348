"""Fits a real 3 x 4 x 3 experiment on a third of its cells, and checks it on the rest.

Usage: karlan_fraction.py karlan_list.parquet

The data: Karlan and List, "Does Price Matter in Charitable Giving?", 2007; CC0.
"""

import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import armwise

FACTORS = {
    "ratio": ["1:1", "2:1", "3:1"],
    "threshold": ["unstated", "25k", "50k", "100k"],
    "ask": ["low", "medium", "high"],
}


def main(path: str) -> None:
    design = armwise.Experiment(
        design="factorial", factors=FACTORS, factorial={"arms": 12, "held_out": 0}
    ).assign()
    fitted = {tuple(arm["levels"].values()) for arm in design.to_dict()["arms"]}
    arms = pd.DataFrame(product(*FACTORS.values()), columns=list(FACTORS))
    arms["held_out"] = [cell not in fitted for cell in product(*FACTORS.values())]
    with TemporaryDirectory() as folder:
        table = Path(folder) / "arms.csv"
        arms.assign(share=1).to_csv(table, index_label="arm")
        experiment = armwise.Experiment(
            design="factorial",
            name="donors",
            factors=FACTORS,
            factorial={"table": table, "features": ["hpa", "freq", "years", "female", "red0"]},
            metrics={
                "gave": armwise.mean("gave", covariates=["hpa", "freq"]),
                "amount": armwise.mean("amount", missing="drop", role="secondary"),
            },
        )
        print(experiment.analyze(path))


if __name__ == "__main__":
    main(sys.argv[1])
