"""The models that compete, by name."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from armwise.common.requirements import require_choice
from armwise.errors import ArmwiseError
from armwise.personalization.training import Training
from armwise.results.personalization import ModelLoss
from armwise.stats.learning.crossfit import NONE, CrossFit
from armwise.stats.learning.direct import Neighbours, Regressor
from armwise.stats.learning.indirect import Lasso, LogitLasso
from armwise.stats.learning.sample import Family, Sample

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
