"""Personalisation, from an experiment's table to a rule and its worth."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from armwise.errors import ArmwiseError
from armwise.policy.models.crossfit import cross_fit
from armwise.policy.models.learners import RegressorError
from armwise.policy.policy_value import worth_of
from armwise.policy.recommendations import Recommender
from armwise.policy.result import Policy, PolicyShare
from armwise.policy.segments import segments_of
from armwise.policy.study import People, Study, everyone, health_checks, read_study
from armwise.policy.training import families_for, model_losses, require_models, training_for
from armwise.policy.verdict import decide
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, require_choice, require_metrics
from armwise.text import quoted


@dataclass(frozen=True)
class Request:
    metric: str | None
    models: Sequence[object]
    unlaunched: bool
    always: bool
    progress: Callable[[float], None]


Everyone = Callable[[], Iterable[People]]  # the experiment's units, in batches


def study_for(inputs: Inputs, request: Request) -> tuple[Study, str]:
    """The quick part: the units, and the metric to learn for."""
    metric = _checked_metric(inputs.spec, request)
    return read_study(inputs, metric), metric


def personalize(
    inputs: Inputs, study: Study, metric: str, request: Request
) -> tuple[Policy, Recommender, Everyone]:
    result, recommender, people = learn(inputs.spec, study, metric, request)
    if study.whole is None:
        return result, recommender, partial(list, [people])
    return result, recommender, partial(everyone, inputs, list(study.features))


def learn(
    spec: ExperimentSpec, study: Study, metric: str, request: Request
) -> tuple[Policy, Recommender, People]:
    progress, rng = request.progress, np.random.default_rng(spec.seed)
    training = training_for(spec, study, metric, request.unlaunched, rng)
    sample, items = training.sample, training.menu.items
    families = families_for(request.models, training, spec.seed)
    progress(0.1)
    try:
        fit = cross_fit(
            sample, families, training.menu.options, rng, lambda done: progress(0.1 + 0.75 * done)
        )
    except RegressorError as error:
        raise ArmwiseError(f"The model {error}. Pass another regressor.") from error
    values, gains, paybacks = worth_of(spec, study, training, fit, metric)
    progress(0.9)

    people = People(len(study.arm), study.id, study.features)
    recommender = Recommender(spec, fit.rule, training.columns, training.centres, items)
    option, names = recommender.choose(people), [item.name for item in items]
    shares = np.bincount(option, minlength=len(items)) / len(option)
    checks, varies = health_checks(spec, study), bool(shares.max() < 1)
    single, baseline = fit.rule.best_single, fit.rule.options.baseline
    verdict = decide(
        gains,
        paybacks,
        checks,
        names[single],
        varies=varies,
        always=request.always,
        spec=spec,
    )
    if verdict.recommended == "best_single":
        recommender = replace(recommender, rule=replace(fit.rule, response=None))
    notes = [*study.notes, *training.notes]
    if study.look.is_sequential:
        notes.append(
            "Intervals and p-values are widened for repeated looks. The rule is learned anew at "
            "each, so confirm it on new units."
        )
    if np.ptp(fit.choices["best_single"].option):
        notes.append("Folds differ on the best single policy; its value is that of their choices.")
    result = Policy(
        name=spec.name,
        design=spec.design,
        alpha=spec.analysis.alpha,
        metric=metric,
        units=len(sample.y),
        features=tuple(dict.fromkeys(column.feature for column in training.columns)),
        verdict=verdict.words,
        decision=verdict.decision,
        recommended=verdict.recommended,
        baseline=names[baseline],
        best_single=names[single],
        model=fit.chosen[0],
        values=tuple(values),
        gains=tuple(gains),
        payback=paybacks.get(verdict.recommended),
        models=tuple(model_losses(fit, families, sample)),
        policies=tuple(
            PolicyShare(policy=item.name, levels=item.levels, launched=item.launched, share=share)
            for index, (item, share) in enumerate(zip(items, shares.tolist(), strict=True))
            if share or index in (single, baseline)
        ),
        segments=tuple(segments_of(study, training.columns, option, names, rng) if varies else ()),
        checks=checks,
        notes=tuple(notes),
    )
    progress(1.0)
    return result, recommender, people


def _checked_metric(spec: ExperimentSpec, request: Request) -> str:
    """The metric to learn for, once the request is known to make sense."""
    if spec.design == "switchback":
        raise ArmwiseError(
            'policy needs design = "ab" or "factorial": a switchback does not randomise users.'
        )
    if request.unlaunched and spec.design != "factorial":
        raise ArmwiseError('unlaunched needs design = "factorial". An A/B test has only its arms.')
    require_metrics(spec)
    require_models(request.models)
    primary = (name for name, metric in spec.metrics.items() if metric.role == "primary")
    name = request.metric or next(primary, None)
    if name is None:
        raise ArmwiseError(
            'No metric is primary. Under [personalization], set metric = "..." to one to improve.'
        )
    require_choice(name, spec.metrics, "a metric of this experiment")
    if spec.metrics[name].needs_rows:
        raise ArmwiseError(
            f"Cannot personalise for {quoted(name)}, which is no mean, sum or ratio. "
            'Under [personalization], set metric = "..." to one that is.'
        )
    return name
