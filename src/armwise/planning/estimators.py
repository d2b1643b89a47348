"""The methods of `analyze`, applied to a simulated run."""

from functools import partial

import numpy as np

from armwise.ab.effects import METHODS
from armwise.planning.layout import Comparison, Layout
from armwise.planning.trials import Estimate, Estimator, Run
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.policies.contrasts import contrasts
from armwise.stats.policies.fit import fit

DEFAULT = "adjusted"


def estimator_of(
    spec: ExperimentSpec, metric: Metric, layout: Layout, comparison: Comparison, method: str
) -> Estimator:
    if metric.q:
        raise NotEstimableError("Quantiles")
    if layout.terms is not None:
        return partial(_factorial, layout.terms, comparison.position)
    return lambda run: METHODS[method](run.summary, comparison.position).difference


def _factorial(terms: Floats, position: int, run: Run) -> Estimate:
    summary, unit = run.summary, np.eye(terms.shape[1])
    (contrast,) = contrasts(fit(summary.cells, terms, summary.skew_from), unit[[position]], unit[0])
    if contrast is None:
        raise NotEstimableError("There is no estimate: the effect has no variance.")
    return contrast
