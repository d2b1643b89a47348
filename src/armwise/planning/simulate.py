"""Scoring the methods of an A/B or factorial test on the user's own history."""

from dataclasses import replace

from armwise.ab.effects import METHODS
from armwise.ab.inferred import RESAMPLING
from armwise.common.effects import DEFAULT, row_estimand
from armwise.common.inputs import Inputs
from armwise.common.requirements import whole_number
from armwise.common.scoring import ONE_LOOK, Options, checked, planned_effect, scored
from armwise.common.units import EVERYONE, open_history
from armwise.errors import ArmwiseError
from armwise.planning.estimators import estimator_of
from armwise.planning.layout import Layout, layout_of
from armwise.planning.questions import corrected_alpha, level_of, stated_effect
from armwise.planning.samples import Observed, observe_all, on_samples
from armwise.planning.trials import Trials
from armwise.results.scores import Score, Scores
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.stats.injection import SHAPES
from armwise.stats.power import FEWEST_IN_ARM
from armwise.text import counted, joined

_MOST_UNITS = 20_000_000
_PER_UNIT = "per unit: the change in the average unit's value"
_TOO_LARGE = "There is no score: to resample a history this large, give a size with --units."


def simulate(inputs: Inputs, options: Options, units: int | None) -> Scores:
    spec = inputs.spec
    if spec.design == "ab":
        options = checked(options, "an A/B", SHAPES, list(METHODS), RESAMPLING)
    else:
        options = checked(options, "a factorial", SHAPES, [DEFAULT])
    units = None if units is None else whole_number("units", units, 2, _MOST_UNITS)
    layout = layout_of(inputs)
    with open_history(inputs) as population:
        observed, problems = observe_all(spec, population)
        available, notes = population.units.per_arm[EVERYONE], list(population.notes)
    size = units or available
    if min(size * min(layout.shares.values()), available) < FEWEST_IN_ARM:
        raise ArmwiseError(
            f"{counted(min(size, available), 'unit')} are too few to give every arm "
            f"{FEWEST_IN_ARM}. Use more history, or more units."
        )
    alpha = level_of(spec, spec.analysis.alpha)(size)
    steps = [(name, comparison) for name in spec.metrics for comparison in layout.comparisons]
    scores = [
        score
        for done, (name, comparison) in enumerate(steps)
        for score in scores_of(
            spec,
            name,
            observed.get(name) or problems[name],
            Trials(layout, comparison, units, spec.seed, alpha),
            options.part(done, len(steps)),
        )
    ]
    notes += on_samples(observed)
    if units:
        notes.append(f"Units are drawn with replacement from the history's {available:,}.")
    sparse = [name for name, own in observed.items() if own.sample.is_mostly_zero]
    if sparse and options.shape == "constant":
        notes.append(
            f"Most units have a zero in {joined(sparse)}, so the effect changes how many do, as "
            "plan assumes. --shape relative scales the other values instead."
        )
    return Scores(
        name=spec.name,
        design=spec.design,
        alpha=alpha,
        runs=options.runs,
        shape=options.shape,
        arm=layout.comparisons[0].arm if spec.design == "ab" else None,
        units=size,
        methods=tuple(scores),
        notes=(*notes, *_notes(spec, layout)),
    )


def scores_of(
    spec: ExperimentSpec, name: str, observed: Observed | str, trials: Trials, options: Options
) -> list[Score]:
    """`observed` is the metric's history, or why it has none."""
    metric, comparison = spec.metrics[name], trials.comparison
    effect = stated_effect(spec, metric, comparison, options.effect)
    if effect is None and isinstance(observed, Observed):
        effect = planned_effect(metric, observed.sample.level)
    blanks = {
        method: Score(
            metric=name,
            method=method,
            factor=comparison.factor,
            level=comparison.factor and comparison.arm,
            estimand=_PER_UNIT if metric.is_total or metric.any else row_estimand(metric),
            effect=effect,
            runs=0,
        )
        for method in options.methods
    }
    if isinstance(observed, str):
        return [replace(score, note=f"There is no score: {observed}.") for score in blanks.values()]
    # Resampling weighs each unit apart, which the copies of a sampled one do not allow.
    has_copies = observed.sample.copies is not None and trials.units is None
    estimators = {
        method: estimator_of(spec, metric, trials.layout, comparison, method)
        for method in [DEFAULT, *options.methods]
        if not (has_copies and method in RESAMPLING)
    }
    try:
        outcomes, seconds = trials.outcomes(observed, estimators, replace(options, effect=effect))
    except NotEstimableError as error:
        return [replace(score, note=str(error)) for score in blanks.values()]
    return [
        scored(score, outcomes[method], trials.alpha, seconds[method] / seconds[DEFAULT])
        if method in estimators
        else replace(score, note=_TOO_LARGE)
        for method, score in blanks.items()
    ]


def _notes(spec: ExperimentSpec, layout: Layout) -> list[str]:
    notes = []
    if spec.analysis.sequential:
        notes.append(ONE_LOOK)
    alphas = (corrected_alpha(spec, metric, layout.effects) for metric in spec.metrics.values())
    if min(alphas) < spec.analysis.alpha:
        notes.append(
            "Power is that of one comparison alone; plan also allows for the number of them."
        )
    return notes
