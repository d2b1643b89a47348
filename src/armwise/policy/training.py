"""The units and columns of a study that a rule can be learned from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from armwise.designs.factorial.arms import PolicyArm, Run, levels_of, model_of
from armwise.designs.factorial.fractions.model import Model
from armwise.errors import ArmwiseError
from armwise.policy.models.crossfit import NONE, CrossFit
from armwise.policy.models.learners import (
    Lasso,
    LogitLasso,
    Neighbours,
    Regressor,
    cells_of,
    grid_of,
)
from armwise.policy.models.sample import (
    Family,
    Options,
    Points,
    Sample,
    Table,
    as_sums_of,
    centred_terms,
)
from armwise.policy.models.values import Linearized, linearized
from armwise.policy.result import ModelLoss
from armwise.policy.study import Study
from armwise.reduce.features import Column, columns_for, encoded
from armwise.reduce.unit_arrays import Labels
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import require_choice
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats, Indices, Mask
from armwise.text import counted, listed, quoted

_MOST_POLICIES = 1_024


@dataclass(frozen=True)
class Item:
    name: str  # the arm's, or the levels of a policy that was not launched
    levels: dict[str, str]  # empty for the control, and in an A/B test
    launched: bool


@dataclass(frozen=True)
class ActionSpace:
    items: tuple[Item, ...]  # the arms, then other policies
    options: Options
    terms: Floats
    notes: tuple[str, ...]


def menu_for(
    spec: ExperimentSpec, arms: Sequence[PolicyArm], sizes: Floats, direction: int, unlaunched: bool
) -> ActionSpace:
    is_factorial, notes = spec.design == "factorial", []
    runs = [arm.run for arm in arms]
    model = model_of(spec) if is_factorial else Model((1 + max(run[0] for run in runs if run),))
    plain = (0,) * len(model.levels)
    others = [] if None in runs or plain in runs else [plain]
    if unlaunched:
        others += [run for run in _policies(model) if run not in runs and run not in others]
    design = _design(model, runs)
    weights, known = as_sums_of(design, sizes, _design(model, others))
    if unlaunched and not known.all():
        notes.append(f"The launched arms say nothing of {(~known).sum():,} other policies.")
    runs += [run for run, is_known in zip(others, known, strict=True) if is_known]

    items = []
    for index, run in enumerate(runs):
        levels = levels_of(spec, run) if run and is_factorial else {}
        name = arms[index].name if index < len(arms) else ", ".join(levels.values())
        items.append(Item(name, levels, index < len(arms)))
    allowed = np.array([run is None or model.allows(np.array([run]))[0] for run in runs])
    if forbidden := [arm.name for arm, fits in zip(arms, allowed, strict=False) if not fits]:
        notes.append(f"factorial.forbid rules out recommending {listed(forbidden)}.")
    allowed[len(arms) :] &= unlaunched
    if allowed.sum() < 2:
        raise ArmwiseError(
            "factorial.forbid leaves fewer than two policies to choose from. Remove a combination."
        )
    baseline = next((runs.index(run) for run in (None, plain) if run in runs), None)
    if baseline is None:
        notes.append(f"The baseline cannot be estimated, so {quoted(arms[0].name)} stands in.")
    weights = np.vstack([np.eye(len(arms)), weights[known]])
    options = Options(weights, allowed, baseline or 0, direction)
    return ActionSpace(tuple(items), options, centred_terms(design, sizes), tuple(notes))


def _policies(model: Model) -> list[Run]:
    if model.policy_count > _MOST_POLICIES:
        raise ArmwiseError(
            f"The factors make {model.policy_count:,} policies, and unlaunched takes up to "
            f"{_MOST_POLICIES:,}. Leave it off to choose among the launched arms."
        )
    return list(map(tuple, model.policies().tolist()))


def _design(model: Model, runs: Sequence[Run | None]) -> Floats:
    """A constant, being treated at all, and the model's terms, which the control lacks."""
    levels = np.array([run or (0,) * len(model.levels) for run in runs], np.intp)
    matrix = model.matrix(levels.reshape(len(runs), len(model.levels)))
    matrix[[run is None for run in runs]] = 0
    return np.column_stack([np.ones(len(runs)), matrix])


FEWEST_PER_ARM = 50
_FEWEST_PER_PHASE = 5  # in each arm


@dataclass(frozen=True)
class Training:
    sample: Sample
    rows: Indices  # the study's units that are in the sample
    columns: tuple[Column, ...]
    centres: Table
    menu: ActionSpace
    notes: tuple[str, ...]


def training_for(
    spec: ExperimentSpec, study: Study, metric: str, unlaunched: bool, rng: np.random.Generator
) -> Training:
    used, notes = _comparable(study)
    rows = np.flatnonzero(used)[np.argsort(study.arm[used], kind="stable")]
    arms, arm = np.unique(study.arm[rows], return_inverse=True)
    phases, phase = np.unique(study.phase[rows], return_inverse=True)
    counts = np.bincount(phase * len(arms) + arm).reshape(len(phases), len(arms)).astype(float)
    direction = spec.metrics[metric].direction
    menu = menu_for(spec, [study.arms[i] for i in arms], counts.sum(axis=0), direction, unlaunched)

    columns = columns_for(study.features)
    if not columns:
        raise ArmwiseError(
            f"No feature tells units apart{': ' * bool(study.features)}"
            f"{listed(study.features) if study.features else ''}. Under [personalization], set "
            "features to columns that vary between units and not within one."
        )
    if idle := [name for name in study.features if all(c.feature != name for c in columns)]:
        notes.append(f"Left out as constant, or with only rare labels: {listed(idle)}.")
    x = encoded(columns, study.features, len(used))[rows]
    controls = {**study.controls, "": Labels(tuple(map(str, study.starts)), study.phase)}
    centres = grid_of(x, rng)
    try:
        y = outcome_of(study, metric, rows).y
    except NotEstimableError as error:
        raise ArmwiseError(f"Cannot personalise for {metric}. {error} Choose another.") from None
    sample = Sample(
        Points(x, cells_of(x, centres)),
        encoded(columns_for(controls), controls, len(used))[rows],
        arm,
        phase,
        y,
        # The shares that came about are more precise than the planned ones, and need no plan.
        counts / counts.sum(axis=1, keepdims=True),
        menu.terms,
    )
    return Training(sample, rows, tuple(columns), centres, menu, (*notes, *menu.notes))


def outcome_of(study: Study, metric: str, rows: Indices) -> Linearized:
    values = study.outcomes[metric]
    parts = (np.where(values.present, part, 0.0) for part in (values.numerator, values.denominator))
    return linearized(*(part[rows] for part in parts))


def _comparable(study: Study) -> tuple[Mask, list[str]]:
    """The units that had a real chance of every arm that is large enough."""
    counts, notes = np.zeros((len(study.starts), len(study.arms))), []
    np.add.at(counts, (study.phase, study.arm), 1)
    large = counts.sum(axis=0) >= FEWEST_PER_ARM
    complete = counts[:, large].min(axis=1, initial=np.inf) >= _FEWEST_PER_PHASE
    large &= counts[complete].sum(axis=0) >= FEWEST_PER_ARM
    if large.sum() < 2:
        where = " in the phases that ran every arm" * (len(study.starts) > 1)
        raise ArmwiseError(
            f"Personalisation needs two arms with at least {FEWEST_PER_ARM} units each{where}, "
            f"and there {'is one' if large.any() else 'is none'}. Collect more data."
        )
    if small := [arm.name for arm, kept in zip(study.arms, large, strict=True) if not kept]:
        notes.append(f"Left out, with fewer than {FEWEST_PER_ARM} units: {listed(small)}.")
    if others := counts[~complete].sum():
        notes.append(f"Left out: {counted(others, 'unit')} of phases that did not run every arm.")
    return large[study.arm] & complete[study.phase], notes


MODELS = ("linear", "lasso", "logit-lasso", "knn")
_MOST_TERMS = 1_500


def require_models(models: Sequence[object]) -> None:
    for model in models:
        if isinstance(model, str):
            require_choice(model, MODELS, "a model")
        elif not (isinstance(model, BaseEstimator) and is_regressor(model)):
            raise ArmwiseError(
                "models takes names and scikit-learn regressors, such as "
                f'["lasso", RandomForestRegressor()], but was given a {type(model).__name__}.'
            )


def families_for(models: Sequence[object], training: Training, seed: int) -> dict[str, Family]:
    """With no `models`, all that apply."""
    sample = training.sample
    units, is_binary = len(sample.y), bool(np.isin(sample.y, (0, 1)).all())
    if "logit-lasso" in models and not is_binary:
        raise ArmwiseError(
            'The model "logit-lasso" needs a metric that is 0 or 1 for every unit. Use "lasso".'
        )
    models = models or [name for name in MODELS if is_binary or name != "logit-lasso"]
    terms = sample.terms.shape[1] * len(training.columns)
    if terms > _MOST_TERMS and any(isinstance(model, str) and model != "knn" for model in models):
        raise ArmwiseError(
            f"The features and factors make {terms:,} terms; the limit is {_MOST_TERMS:,}. "
            'Use fewer features, group their labels, or set models = ["knn"].'
        )
    known: dict[str, Family] = {
        "linear": Lasso(units, settings=(0.0,)),
        "lasso": Lasso(units),
        "logit-lasso": LogitLasso(units),
        "knn": Neighbours(training.centres),
    }
    families = {}
    for number, model in enumerate(models, 1):
        if isinstance(model, str):
            families[model] = known[model]
        else:
            name = type(model).__name__
            families[f"{name} ({number})" if name in families else name] = Regressor(model, seed)
    return families


def model_losses(
    fit: CrossFit, families: Mapping[str, Family], sample: Sample
) -> Iterator[ModelLoss]:
    for name in (NONE, *families):
        loss, setting = min((loss, own) for (kind, own), loss in fit.losses.items() if kind == name)
        yield ModelLoss(
            model=name,
            loss=loss,
            chosen=name == fit.chosen[0],
            penalty=setting if name in ("lasso", "logit-lasso") else None,
            neighbors=max(round(setting * sample.sizes.mean()), 1) if name == "knn" else None,
        )
