"""The demo's tests, analysed by armwise, tea-tasting and cluster-experiments.

Needs both of those packages. Usage: python benchmarks/other_packages.py DEMO_FOLDER
"""

import sys
from importlib.metadata import version
from pathlib import Path

import cluster_experiments as ce
import pandas as pd
import tea_tasting as tt

import armwise


def row(title: str, estimate: float, low: float, high: float) -> None:
    print(f"| {title} | {estimate:.3f} | {low:.3f} to {high:.3f} |")


def ours(experiment: armwise.Experiment, method: str) -> None:
    effect = experiment.analyze(method=method).effects[0]
    row(f"armwise `{method}`", effect.estimate, effect.ci_low, effect.ci_high)


def checkout(folder: Path) -> None:
    frame, experiment = pd.read_csv(folder / "checkout.csv"), armwise.load(folder / "checkout.toml")
    for method, columns in (("welch", ["spend"]), ("cuped", ["spend", "spend_before"])):
        found = tt.Experiment(spend=tt.Mean(*columns)).analyze(frame, control="control")["spend"]
        bounds = found.effect_size_ci_lower, found.effect_size_ci_upper
        row(f"tea-tasting `Mean`, {len(columns) - 1} covariates", found.effect_size, *bounds)
        ours(experiment, method)
    ours(experiment, "adjusted")


def dispatch(folder: Path) -> None:
    frame, experiment = pd.read_csv(folder / "dispatch.csv"), armwise.load(folder / "dispatch.toml")
    frame["window"] = pd.to_datetime(frame.ordered_at).dt.floor("2h").astype(str)
    for method, kind in (("cluster", ce.ClusteredOLSAnalysis), ("gee", ce.GeeExperimentAnalysis)):
        analysis = kind(
            cluster_cols=["city", "window"],
            target_col="minutes",
            treatment_col="rule",
            treatment="batched",
            covariates=["distance_km"],
        )
        found = analysis.get_inference_results(frame, alpha=0.05)
        bounds = found.conf_int.lower, found.conf_int.upper
        row(f"cluster-experiments `{kind.__name__}`", found.ate, *bounds)
        ours(experiment, method)
    ours(experiment, "adjusted")


if __name__ == "__main__":
    print({name: version(name) for name in ("tea-tasting", "cluster-experiments")})
    checkout(Path(sys.argv[1]))
    dispatch(Path(sys.argv[1]))
