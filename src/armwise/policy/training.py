"""The units and columns of the logged data that a rule can be learned from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from armwise.errors import ArmwiseError
from armwise.policy.action_space import ActionSpace, action_space
from armwise.policy.logged_data import LoggedData
from armwise.policy.models.crossfit import NONE, CrossFit
from armwise.policy.models.learners import (
    CausalKNN,
    Lasso,
    LogitLasso,
    UserRegressor,
    cells_of,
    grid_of,
)
from armwise.policy.models.sample import (
    FeatureRows,
    ModelFamily,
    TrainingSample,
)
from armwise.policy.models.values import LinearizedRatio, linearized
from armwise.policy.result import ModelLoss
from armwise.reduce.features import Column, columns_for, encoded
from armwise.reduce.unit_arrays import Labels
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import require_choice
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import FeatureMatrix, Indices, Mask
from armwise.text import counted, listed

FEWEST_PER_ARM = 50
_FEWEST_PER_PHASE = 5  # in each arm


@dataclass(frozen=True)
class TrainingSet:
    """The encoded units, and the actions to choose from."""

    sample: TrainingSample
    rows: Indices  # the logged units that are in the sample
    columns: tuple[Column, ...]
    centres: FeatureMatrix
    space: ActionSpace
    notes: tuple[str, ...]


def training_set(
    spec: ExperimentSpec,
    logged: LoggedData,
    metric: str,
    unlaunched: bool,
    rng: np.random.Generator,
) -> TrainingSet:
    """Encode the comparable units' features, and linearise their outcome."""
    used, notes = _comparable(logged)
    rows = np.flatnonzero(used)[np.argsort(logged.arm[used], kind="stable")]
    arms, arm = np.unique(logged.arm[rows], return_inverse=True)
    phases, phase = np.unique(logged.phase[rows], return_inverse=True)
    counts = np.bincount(phase * len(arms) + arm).reshape(len(phases), len(arms)).astype(float)
    direction = spec.metrics[metric].direction
    space = action_space(
        spec,
        logged.factors,
        [logged.arms[i] for i in arms],
        counts.sum(axis=0),
        direction,
        unlaunched,
    )

    columns = columns_for(logged.features)
    if not columns:
        raise ArmwiseError(
            f"No feature tells units apart{': ' * bool(logged.features)}"
            f"{listed(logged.features) if logged.features else ''}. Under [personalization], set "
            "features to columns that vary between units and not within one."
        )
    if idle := [name for name in logged.features if all(c.feature != name for c in columns)]:
        notes.append(f"Left out as constant, or with only rare labels: {listed(idle)}.")
    x = encoded(columns, logged.features, len(used))[rows]
    controls = {**logged.controls, "": Labels(tuple(map(str, logged.starts)), logged.phase)}
    centres = grid_of(x, rng)
    try:
        y = outcome_of(logged, metric, rows).y
    except NotEstimableError as error:
        raise ArmwiseError(f"Cannot personalise for {metric}. {error} Choose another.") from None
    sample = TrainingSample(
        FeatureRows(x, cells_of(x, centres)),
        encoded(columns_for(controls), controls, len(used))[rows],
        arm,
        phase,
        y,
        # The shares that came about are more precise than the planned ones, and need no plan.
        counts / counts.sum(axis=1, keepdims=True),
        space.terms,
    )
    return TrainingSet(sample, rows, tuple(columns), centres, space, (*notes, *space.notes))


def outcome_of(logged: LoggedData, metric: str, rows: Indices) -> LinearizedRatio:
    """A metric as one outcome per unit, for the given units."""
    values = logged.outcomes[metric]
    parts = (np.where(values.present, part, 0.0) for part in (values.numerator, values.denominator))
    return linearized(*(part[rows] for part in parts))


def _comparable(logged: LoggedData) -> tuple[Mask, list[str]]:
    """Select the units that had a real chance of every arm that is large enough."""
    counts, notes = np.zeros((len(logged.starts), len(logged.arms))), []
    np.add.at(counts, (logged.phase, logged.arm), 1)
    large = counts.sum(axis=0) >= FEWEST_PER_ARM
    complete = counts[:, large].min(axis=1, initial=np.inf) >= _FEWEST_PER_PHASE
    large &= counts[complete].sum(axis=0) >= FEWEST_PER_ARM
    if large.sum() < 2:
        where = " in the phases that ran every arm" * (len(logged.starts) > 1)
        raise ArmwiseError(
            f"Personalisation needs two arms with at least {FEWEST_PER_ARM} units each{where}, "
            f"and there {'is one' if large.any() else 'is none'}. Collect more data."
        )
    if small := [arm.name for arm, kept in zip(logged.arms, large, strict=True) if not kept]:
        notes.append(f"Left out, with fewer than {FEWEST_PER_ARM} units: {listed(small)}.")
    if others := counts[~complete].sum():
        notes.append(f"Left out: {counted(others, 'unit')} of phases that did not run every arm.")
    return large[logged.arm] & complete[logged.phase], notes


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


def families_for(
    models: Sequence[object], training: TrainingSet, seed: int
) -> dict[str, ModelFamily]:
    """The model families to compare, by name; with no `models`, all that apply."""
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
    known: dict[str, ModelFamily] = {
        "linear": Lasso(units, settings=(0.0,)),
        "lasso": Lasso(units),
        "logit-lasso": LogitLasso(units),
        "knn": CausalKNN(training.centres),
    }
    families = {}
    for number, model in enumerate(models, 1):
        if isinstance(model, str):
            families[model] = known[model]
        else:
            name = type(model).__name__
            families[f"{name} ({number})" if name in families else name] = UserRegressor(
                model, seed
            )
    return families


def model_losses(
    fit: CrossFit, families: Mapping[str, ModelFamily], sample: TrainingSample
) -> Iterator[ModelLoss]:
    """Each family's cross-validated loss at its best setting."""
    for name in (NONE, *families):
        loss, setting = min((loss, own) for (kind, own), loss in fit.losses.items() if kind == name)
        yield ModelLoss(
            model=name,
            loss=loss,
            chosen=name == fit.chosen[0],
            penalty=setting if name in ("lasso", "logit-lasso") else None,
            neighbors=max(round(setting * sample.sizes.mean()), 1) if name == "knn" else None,
        )
