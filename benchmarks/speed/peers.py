"""Each job in the package that a user would otherwise choose. Runs in the peers' environment."""

from functools import partial

import numpy as np
from timing import PEER_RESAMPLES, Answer, part, serve

# Each job imports its own package, so that its memory holds no other's.
_FORMULA = "minutes ~ arm + distance + basket"
_COLUMNS = ["minutes", "arm", "distance", "basket", "unit"]


def tea_tasting(path: str) -> Answer:
    import polars as pl
    import tea_tasting as tt

    metrics = {name: tt.Mean(name, f"{name}_before") for name in ("revenue", "orders", "sessions")}
    for top, bottom in (("orders", "sessions"), ("revenue", "orders")):
        metrics[f"{top}_per_{bottom}"] = tt.RatioOfMeans(
            top, bottom, f"{top}_before", f"{bottom}_before"
        )
    result = tt.Experiment(metrics, variant="arm").analyze(pl.scan_parquet(path), "control")
    revenue = result["revenue"]
    return revenue.effect_size, revenue.effect_size / revenue.statistic


def mixedlm(path: str) -> Answer:
    import pandas as pd
    from mixedlm import lmer

    fit = lmer(f"{_FORMULA} + (1 | unit)", pd.read_parquet(path, columns=_COLUMNS))
    return fit.beta[1], fit.vcov()[1, 1] ** 0.5


def statsmodels(path: str) -> Answer:
    import pandas as pd
    from statsmodels.api import OLS

    rows = pd.read_parquet(path, columns=_COLUMNS)
    # Arrays, because its formulas would take most of the time.
    terms = np.column_stack([np.ones(len(rows)), rows.arm == "new", rows.distance, rows.basket])
    model = OLS(rows.minutes.to_numpy(), terms)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": rows.unit.to_numpy()})
    return fit.params[1], fit.bse[1]


def cluster_experiments(path: str) -> Answer:
    """One fit, as its power analysis makes for every run."""
    import pandas as pd
    from cluster_experiments import MLMExperimentAnalysis

    analysis = MLMExperimentAnalysis(
        cluster_cols=["unit"],
        target_col="minutes",
        treatment_col="arm",
        treatment="new",
        covariates=["distance", "basket"],
    )
    rows = pd.read_parquet(path, columns=_COLUMNS)
    with part("scaled"):
        return None, analysis.get_standard_error(rows)


def _ratio(top: np.ndarray, bottom: np.ndarray, axis: int) -> np.ndarray:
    return top.sum(axis) / bottom.sum(axis)


def scipy(path: str, statistic: object, columns: list[str]) -> Answer:
    import pandas as pd
    from scipy.stats import bootstrap

    rows = pd.read_parquet(path, columns=["arm", *columns])
    arms = [[arm[name].to_numpy() for name in columns] for _, arm in rows.groupby("arm")]
    settings = {"n_resamples": PEER_RESAMPLES, "batch": 10, "method": "percentile", "paired": True}
    with part("scaled"):
        fits = [bootstrap(data, statistic, rng=seed, **settings) for seed, data in enumerate(arms)]
    control, new = (statistic(*data, axis=0) for data in arms)
    return new - control, np.hypot(*(fit.standard_error for fit in fits))


if __name__ == "__main__":
    serve(
        {
            "metrics": tea_tasting,
            "mlm": mixedlm,
            "cluster": statsmodels,
            "simulate": cluster_experiments,
            "bootstrap": partial(scipy, statistic=_ratio, columns=["revenue", "sessions"]),
            "median": partial(scipy, statistic=np.median, columns=["minutes"]),
        }
    )
