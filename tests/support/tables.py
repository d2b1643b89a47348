"""Short ways to make a synthetic table and analyse it."""

import numpy as np
import pandas as pd
import pytest

import armwise

FIGURES = ("control_value", "estimate", "std_error", "df", "ci_low", "ci_high", "p_value", "lift")


def shoppers(units=400, seed=0, arms=("control", "new")):
    """A row per user, the arms in turn, and no effect."""
    rng = np.random.default_rng(seed)
    before = rng.gamma(2, 10, units).round(2)
    orders = rng.poisson(1 + before / 20)
    return pd.DataFrame(
        {
            "user": np.arange(units),
            "arm": np.resize(arms, units),
            "before": before,
            "country": rng.choice(["DE", "NA", "US"], units),
            "orders": orders,
            "spend": (orders * rng.gamma(9, 60, units)).round(2),
        }
    )


def analyze(
    table,
    metric=None,
    *,
    method="adjusted",
    metrics=None,
    split=None,
    alpha=0.05,
    analysis=None,
    phases=(),
    **data,
):
    """Analyse `metric` (by default the mean of spend); other keywords go under [data]."""
    experiment = armwise.Experiment(
        design="ab",
        data={"arm": "arm", **data},
        metrics=metrics or {"m": metric or armwise.mean("spend")},
        split=split,
        phases=phases,
        analysis={"alpha": alpha, **(analysis or {})},
    )
    return experiment.analyze(table, method=method)


def effect(*arguments, **options):
    (only,) = analyze(*arguments, **options).effects
    return only


def check(result, name):
    (only,) = (item for item in result.checks if item.name == name)
    return only


def same_figures(got, expected, rel=1e-9, names=FIGURES):
    assert expected.estimate is not None
    for name in names:
        assert getattr(got, name) == pytest.approx(getattr(expected, name), rel=rel), name


def refusal(*arguments, **options):
    with pytest.raises(armwise.ArmwiseError) as caught:
        analyze(*arguments, **options)
    return str(caught.value)
