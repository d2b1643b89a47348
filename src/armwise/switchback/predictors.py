"""The balance check of a switchback's predictors."""

from contextlib import suppress
from dataclasses import replace

from armwise.common.adjustments import as_predictor_check
from armwise.data.intervals import predictor_owners
from armwise.results.records import Check
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.switchback.checks import covariate_balance
from armwise.switchback.methods import Methods, measure_of
from armwise.switchback.trial import Trial


def predictor_balance(spec: ExperimentSpec, trial: Trial) -> Check | None:
    """Each predictor is tested as the only covariate of a metric that has it."""
    metrics = {
        name: spec.metrics[owner].model_copy(update={"covariates": (name,)})
        for name, owner in predictor_owners(spec).items()
    }
    if not metrics:
        return None
    spec, known = spec.model_copy(update={"metrics": metrics}), trial.arms >= 0
    observed, methods = replace(trial.observed, metrics=trial.observed.predictors), {}
    for name, metric in metrics.items():
        with suppress(NotEstimableError):
            measure = measure_of(observed, name, metric, known)
            methods[name] = Methods(spec, measure, known, trial.randomizer)
    check = covariate_balance(spec, replace(trial, observed=observed), methods)
    return check and as_predictor_check(check)
