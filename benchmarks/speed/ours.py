"""Each job as a user of armwise runs it, with every check."""

from functools import partial
from unittest.mock import patch

from timing import FITS, Answer, part, serve

import armwise

_SWITCHBACK = {"region": "region", "time": "at", "arm": "arm"}


def _first(result: armwise.Result) -> Answer:
    return result.effects[0].estimate, result.effects[0].std_error


def five_metrics(path: str, **data: str) -> Answer:
    def before(*names: str) -> list[str]:
        return [f"{name}_before" for name in names]

    metrics = {
        name: armwise.mean(name, covariates=before(name))
        for name in ("revenue", "orders", "sessions")
    }
    for top, bottom in (("orders", "sessions"), ("revenue", "orders")):
        metrics[f"{top}_per_{bottom}"] = armwise.ratio(top, bottom, covariates=before(top, bottom))
    experiment = armwise.Experiment(design="ab", data={"arm": "arm", **data}, metrics=metrics)
    return _first(experiment.analyze(path))


def _switchback(window: str, covariates: list[str]) -> armwise.Experiment:
    metrics = {"minutes": armwise.mean("minutes", covariates=covariates, better="lower")}
    return armwise.Experiment(
        design="switchback", data=_SWITCHBACK, switchback={"window": window}, metrics=metrics
    )


def switchback(path: str, method: str) -> Answer:
    """With the time that goes to the rows, and to the method that was asked for."""
    from armwise.designs.switchback import analysis
    from armwise.designs.switchback import estimators as methods

    owner = methods if method == "mlm" else methods.regression
    with (
        patch.object(
            analysis, "read_switchback", part("reading the rows")(analysis.read_switchback)
        ),
        patch.object(owner, method, part("the method")(getattr(owner, method))),
    ):
        return _first(_switchback("1h", ["distance", "basket"]).analyze(path, method=method))


def city(path: str) -> Answer:
    return _first(_switchback("30m", []).analyze(path))


def simulate(path: str) -> Answer:
    experiment = _switchback("1h", ["distance", "basket"])
    # Each run is two fits: one without the effect and one with it.
    (score,) = experiment.simulate(path, runs=FITS // 2, effect=0.1, methods="mlm").methods
    return None, score.std_dev


def resampled(path: str, metric: armwise.Metric, method: str) -> Answer:
    experiment = armwise.Experiment(design="ab", data={"arm": "arm"}, metrics={"metric": metric})
    return _first(experiment.analyze(path, method=method))


_RATIO = armwise.ratio("revenue", "sessions")
JOBS = {
    "metrics": five_metrics,
    "ids": partial(five_metrics, unit="user"),
    "mlm": partial(switchback, method="mlm"),
    "cluster": partial(switchback, method="cluster"),
    "city": city,
    "simulate": simulate,
    "bootstrap": partial(resampled, metric=_RATIO, method="bootstrap"),
    "buckets": partial(resampled, metric=_RATIO, method="buckets"),
    "median": partial(resampled, metric=armwise.quantile("minutes", 0.5), method="adjusted"),
}

if __name__ == "__main__":
    serve(JOBS)
