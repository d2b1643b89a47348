"""Synthetic outcomes that features predict, and error rates of adjusting for a prediction."""

import numpy as np
import pandas as pd

from armwise.stats.adjusted import adjusted
from armwise.stats.crossfit import FOLDS, Features, fit_folds, predict_folds, scrambled

from support.arrays import Sample, cells_of

SHAPES = {
    "curved": lambda x: 2 * np.abs(x[:, 0]) + 2 * (x[:, 1] > 0) * x[:, 2],
    "linear": lambda x: x[:, :3].sum(axis=1),
    "useless": lambda x: 0 * x[:, 0],
}
FEATURES = ["a", "b", "c", "d"]


def users(shape, units=2_000, seed=0, effect=0.0):
    rng = np.random.default_rng(seed)
    x, treated = rng.normal(size=(units, len(FEATURES))), rng.random(units) < 0.5
    return pd.DataFrame(x, columns=FEATURES).assign(
        user=np.arange(units),
        arm=np.where(treated, "new", "control"),
        y=SHAPES[shape](x) + rng.gamma(2, 0.7, units) + effect * treated,
    )


def predicted(x, y):
    rank = np.arange(len(y))
    features, fold = Features(x, np.zeros((len(y), 0), int)), scrambled(rank, 0, FOLDS)
    return predict_folds(fit_folds(features, y, fold, rank, 0), features, fold)


def compared(arm, y, *covariates):
    cells = cells_of(Sample(arm.astype(int), y, numeric=list(covariates)))
    return adjusted(cells, 1, 0, None).difference


def without_effect(shape, runs, units=2_000, seed=0):
    """The false positive rate, and the variance against linear adjustment, over redrawn arms.

    With no effect the prediction does not depend on the arms, so one fit serves every run.
    """
    table, rng = users(shape, units, seed), np.random.default_rng([seed, 1])
    x, y = table[FEATURES].to_numpy(), table["y"].to_numpy()
    prediction, arms = predicted(x, y), rng.random((runs, units)) < 0.5
    ours = [compared(arm, y, prediction) for arm in arms]
    linear = compared(arms[0], y, *x.T)
    return np.mean([d.p_value < 0.05 for d in ours]), (ours[0].std_error / linear.std_error) ** 2


def with_effect(runs, units):
    """Each run's error and whether it covers, with a large effect that depends on a feature."""
    errors, covered = [], []
    for seed in range(runs):
        table = users("curved", units, seed)
        x, arm = table[FEATURES].to_numpy(), (table["arm"] == "new").to_numpy()
        y = table["y"].to_numpy() + arm * (2 + x[:, 0])
        difference = compared(arm, y, predicted(x, y))
        low, high = difference.interval(0.05)
        errors.append(difference.estimate - 2)
        covered.append(low < 2 < high)
    return np.array(errors), np.array(covered)
