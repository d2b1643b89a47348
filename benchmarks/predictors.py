"""Error rates of predicted covariates and of the outliers check, on synthetic data.

Usage: python benchmarks/predictors.py ab|effect|switchback|outliers
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import armwise

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.markets import deliveries, switchback
from support.predictable import SHAPES, with_effect, without_effect


def ab() -> None:
    for shape in SHAPES:
        rate, variance = np.mean([without_effect(shape, 400, seed=seed) for seed in range(5)], 0)
        print(f"{shape}: false positives {rate:.1%}, variance against linear {variance:.3f}")


def effect() -> None:
    errors, covered = with_effect(runs=120, units=400)
    print(f"bias {errors.mean():+.3f} ± {errors.std() / 120**0.5:.3f}, covers {covered.mean():.1%}")


def switchbacks() -> None:
    def curved(**options: float) -> pd.DataFrame:
        rows = deliveries(days=10, **options)
        wave = 15 * np.sin(2 * rows["distance"])
        return rows.assign(minutes=rows["minutes"] + wave, true=2 * rows["distance"] + wave)

    metrics = {
        "linear": armwise.mean("minutes", covariates=["distance"]),
        "predicted": armwise.mean("minutes", predictors=["distance"]),
    }
    history = switchback(metrics=metrics).simulate(
        curved(), runs=1_000, effect=-1, methods="adjusted"
    )
    for score in history.methods:
        print(
            f"{score.metric}: false positives {score.false_positive_rate:.1%}, {score.std_dev:.3f}"
        )
    true_curve = armwise.mean("minutes", covariates=["true"])
    experiment = switchback(metrics={"predicted": metrics["predicted"], "true": true_curve})
    found = [experiment.analyze(curved(effect=-10, seed=seed)).effects for seed in range(40)]
    errors = np.array([[ours.estimate + 10, true.estimate + 10] for ours, true in found]).T
    for name, error in zip(
        ("predicted", "true", "gap"), [*errors, errors[0] - errors[1]], strict=True
    ):
        print(f"{name}: mean error {error.mean():+.3f} ± {error.std() / 40**0.5:.3f}")
    print(f"covers {sum(ours.ci_low < -10 < ours.ci_high for ours, _ in found)} of 40")


def outliers() -> None:
    rng, units, runs = np.random.default_rng(0), 5_000, 100
    arm = np.resize(["control", "new"], units)
    experiment = armwise.Experiment(design="ab", data={"arm": "arm"}, metrics={"y": {"mean": "y"}})
    for buyers, sigma in ((1, 1), (0.05, 1), (1, 1.5)):
        # An effect of two standard errors puts the p-value near alpha.
        lift = 4 * np.sqrt((np.exp(sigma**2) / buyers - 1) / units) * (arm == "new")
        warnings = 0
        for _ in range(runs):
            y = rng.lognormal(0, sigma, units) * (rng.random(units) < buyers) * (1 + lift)
            checks = experiment.analyze(pd.DataFrame({"arm": arm, "y": y})).checks
            warnings += any(item.name == "outliers" and item.status == "warn" for item in checks)
        print(f"{buyers:.0%} buy, lognormal {sigma}: warns in {warnings} of {runs}")


{"ab": ab, "effect": effect, "switchback": switchbacks, "outliers": outliers}[sys.argv[1]]()
