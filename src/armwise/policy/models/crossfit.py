"""Choosing a model, and giving each unit the choice of a rule that never saw it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from armwise.policy.models.learners import AverageEffects, fit_average
from armwise.policy.models.sample import (
    ActionWeights,
    FeatureRows,
    ModelFamily,
    Response,
    TrainingSample,
    chunks,
)
from armwise.stats.moments import Floats, Indices

FOLDS = 5
NONE = "none"
_TAIL = 0.001  # of the residuals, which is clipped for learning but never for values
_UNITS_FOR_COMPARING = 5_000

Candidate = tuple[str, float]  # a family's name and one of its settings


@dataclass(frozen=True)
class DecisionRule:
    """Gives each unit the action with the best predicted outcome."""

    average: AverageEffects
    response: Response | None
    options: ActionWeights

    @property
    def best_single(self) -> int:
        return int(self.options.best(self.average.effects[None])[0])

    def departures(self, points: FeatureRows) -> Floats:
        shape = len(points.x), len(self.average.effects)
        return self.response(points) if self.response else np.zeros(shape)

    def choose(self, points: FeatureRows) -> Indices:
        parts = (points.take(rows) for rows in chunks(len(points.x), len(self.options.weights)))
        effects = self.average.effects
        return np.concatenate([self.options.best(effects + self.departures(p)) for p in parts])


@dataclass(frozen=True)
class OutOfFoldChoices:
    """What one rule gives each unit, out of fold."""

    option: Indices
    departure: Floats  # the model's, for that option
    # For one set of a few thousand units, the options of the rule when it is learned from:
    from_one_fold: Indices  # (folds, units)
    from_other_folds: Indices  # (folds, units)
    from_all: Indices


@dataclass(frozen=True)
class CrossFit:
    """The final rule, and the out-of-fold choices by which it is evaluated."""

    rule: DecisionRule  # learned from all units
    chosen: Candidate
    losses: Mapping[Candidate, float]  # per unit, minus that of no personalisation
    fold: Indices
    choices: Mapping[str, OutOfFoldChoices]  # of baseline, best_single and personalized
    departure: Floats  # the model's, for the arm that the unit was in


def cross_fit(
    sample: TrainingSample,
    families: Mapping[str, ModelFamily],
    options: ActionWeights,
    rng: np.random.Generator,
    progress: Callable[[float], None],
) -> CrossFit:
    """Fit rules by nested cross-validation: each fold's is chosen and fitted on the others."""
    size = len(sample.y)
    fold = np.empty(size, np.intp)
    fold[np.lexsort((rng.random(size), sample.arm))] = np.arange(size) % FOLDS
    candidates = [(NONE, 0.0)]
    candidates += [(name, own) for name, family in families.items() for own in family.settings]
    # losses[j, k]: on fold k, of the models that saw neither j nor k.
    losses = np.zeros((FOLDS, FOLDS, len(candidates)))
    pairs = list(combinations(range(FOLDS), 2))
    steps = len(pairs) + 2 * FOLDS + 1
    for step, (j, k) in enumerate(pairs, 1):
        average, responses = _fit_all(sample.take((fold != j) & (fold != k)), families)
        losses[j, k] = transformed_losses(sample.take(fold == k), average, responses)
        losses[k, j] = transformed_losses(sample.take(fold == j), average, responses)
        progress(step / steps)

    names = ("baseline", "best_single", "personalized")
    option, departure = np.empty((3, size), np.intp), np.empty((4, size))
    some = sample.points.take(rng.permutation(size)[:_UNITS_FOR_COMPARING])
    from_one, from_others = np.empty((2, 3, FOLDS, len(some.x)), np.intp)
    for k in range(FOLDS):
        best, at = int(losses[k].sum(axis=0).argmin()), np.flatnonzero(fold == k)
        held_out = sample.take(at)
        average, responses = _fit_all(sample.take(fold != k), families)
        losses[k, k] = transformed_losses(held_out, average, responses)
        rule = DecisionRule(average, responses[best], options)
        option[:, at] = _options_of(rule, held_out.points)
        for part in chunks(len(at), len(sample.terms)):
            rows = at[part]
            own = rule.departures(held_out.points.take(part))
            for index in range(3):
                departure[index, rows] = (own * options.weights[option[index, rows]]).sum(axis=1)
            departure[3, rows] = own[np.arange(len(rows)), sample.arm[rows]]
        from_one[:, k] = _options_of(_fit_one(held_out, families, candidates[best], options), some)
        from_others[:, k] = _options_of(rule, some)
        progress((len(pairs) + 2 * k + 2) / steps)

    overall = np.trace(losses) / size
    chosen = candidates[int(overall.argmin())]
    rule = _fit_one(sample, families, chosen, options)
    parts = zip(
        names, option, departure, from_one, from_others, _options_of(rule, some), strict=False
    )
    return CrossFit(
        rule,
        chosen,
        dict(zip(candidates, overall.tolist(), strict=True)),
        fold,
        {name: OutOfFoldChoices(*own) for name, *own in parts},
        departure[3],
    )


def transformed_losses(
    sample: TrainingSample, average: AverageEffects, responses: list[Response | None]
) -> Floats:
    """Each model's total transformed-outcome loss, minus that of no personalisation.

    Arm a's transformed outcome is the residual over the arm's chance for its units, and else
    zero. The loss sums, over arms and by their chances, the squared error of the contrast
    with the mean arm. With two arms it is p (1 - p) (Y* - effect)^2.
    """
    residuals, losses = _clipped(average.residuals(sample)), np.zeros(len(responses))
    for rows in chunks(len(residuals), 8 * len(sample.terms)):
        points, chances = sample.points.take(rows), sample.chances[sample.phase[rows]]
        given = np.arange(len(chances)), sample.arm[rows]
        for index, response in enumerate(responses):
            if response:
                own = response(points)
                weighted = own * chances
                mean = np.einsum("ua->u", weighted)
                losses[index] += np.vdot(weighted, own) - mean @ mean
                losses[index] -= 2 * residuals[rows] @ (own[given] - mean)
    return losses


def _clipped(residuals: Floats) -> Floats:
    low, high = np.quantile(residuals, [_TAIL, 1 - _TAIL])
    return np.asarray(np.clip(residuals, low, high))


def _fit_all(
    sample: TrainingSample, families: Mapping[str, ModelFamily]
) -> tuple[AverageEffects, list[Response | None]]:
    average = fit_average(sample)
    residuals = _clipped(average.residuals(sample))
    fitted = (family.fit(sample, residuals, family.settings) for family in families.values())
    return average, [None, *(response for own in fitted for response in own)]


def _fit_one(
    sample: TrainingSample,
    families: Mapping[str, ModelFamily],
    candidate: Candidate,
    options: ActionWeights,
) -> DecisionRule:
    average, (name, setting) = fit_average(sample), candidate
    if name == NONE:
        return DecisionRule(average, None, options)
    (response,) = families[name].fit(sample, _clipped(average.residuals(sample)), [setting])
    return DecisionRule(average, response, options)


def _options_of(rule: DecisionRule, points: FeatureRows) -> Indices:
    chosen = rule.choose(points)
    return np.array(np.broadcast_arrays(rule.options.baseline, rule.best_single, chosen))
