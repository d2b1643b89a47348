"""Scoring the methods on the user's own history."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from numbers import Integral, Real
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from armwise.common.arms import planned_shares, planned_weights
from armwise.common.requirements import require_choice, required
from armwise.errors import ArmwiseError
from armwise.results.scores import Score, Scores
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.windows.injection import SHAPES, inject
from armwise.stats.windows.randomizer import FEWEST_UNITS, Randomizer
from armwise.switchback.assign import DEFAULT_BALANCE
from armwise.switchback.grid import Grid, days_until, midnight_before
from armwise.switchback.log import open_log, regions_of
from armwise.switchback.methods import DEFAULT, WEIGHTING, Methods, estimand, measure_of
from armwise.switchback.observed import Observed, observe
from armwise.text import counted, folded, quoted, suggestion

_MOST_RUNS = 100_000
_WITH_CARRYOVER = "adjusted+carryover"
_METHODS = (*WEIGHTING, "row")
_RUNS_AT_ONCE, _NUMBERS_AT_ONCE = 250, 4_000_000


@dataclass(frozen=True)
class Options:
    runs: int
    effect: float | None
    methods: Sequence[str] | None
    shape: str
    progress: Callable[[float], None]


def simulate(spec: ExperimentSpec, source: object, folder: Path, options: Options) -> Scores:
    options = _checked(options)
    observed, notes = _history(spec, source, folder)
    weights = planned_weights(spec)
    shares = planned_shares(spec, weights, "[split]")
    balance = spec.switchback.balance or DEFAULT_BALANCE
    randomizer = Randomizer(np.array(list(shares.values())), observed.grid.blocks(balance))
    units = int(np.count_nonzero(observed.rows))
    if units * randomizer.shares.min() < FEWEST_UNITS:
        raise ArmwiseError(
            f"The history has {counted(units, 'unit')} with rows, too few to give every arm "
            f"{FEWEST_UNITS}. Use more history or a shorter window."
        )
    # The smallest arm is the hardest to get right.
    arm = 1 + int(randomizer.shares[1:].argmin())
    scores: list[Score] = []
    for done, name in enumerate(spec.metrics):

        def progress(share: float, done: int = done) -> None:
            options.progress((done + share) / len(spec.metrics))

        scores += _scores(
            spec,
            observed,
            randomizer,
            name,
            arm,
            replace(options, progress=progress),
        )
    return Scores(
        name=spec.name,
        design=spec.design,
        alpha=spec.analysis.alpha,
        runs=options.runs,
        shape=options.shape,
        balance=balance,
        arm=list(shares)[arm],
        days=len(np.unique(observed.grid.layout.day[observed.active])),
        units=units,
        methods=tuple(scores),
        notes=notes,
    )


def _checked(options: Options) -> Options:
    """The options as plain numbers, with the methods to score spelled out."""
    require_choice(options.shape, SHAPES, "a shape of effect")
    if not (isinstance(options.runs, Integral) and 2 <= options.runs <= _MOST_RUNS):
        raise ArmwiseError(f"runs is {options.runs}. Use a whole number from 2 to {_MOST_RUNS:,}.")
    if not (
        options.effect is None or (isinstance(options.effect, Real) and abs(options.effect) < 1e50)
    ):
        raise ArmwiseError(f"effect is {options.effect!r}. Use a number in the metric's units.")
    names = list(dict.fromkeys(options.methods or ["all"]))
    for name in names:
        require_choice(str(name), [*_METHODS, "all"], "a switchback method")
    names = list(_METHODS) if "all" in names else names
    if options.shape == "carryover" and DEFAULT in names:
        names.insert(names.index(DEFAULT) + 1, _WITH_CARRYOVER)
    effect = None if options.effect is None else float(options.effect)
    return replace(options, runs=int(options.runs), effect=effect, methods=names)


def _history(
    spec: ExperimentSpec, source: object, folder: Path
) -> tuple[Observed, tuple[str, ...]]:
    """The history in the configured windows; its latest `days`, if it is longer than those."""
    settings, zone = spec.switchback, ZoneInfo(spec.data.timezone)
    window = required(settings.window, "switchback.window")
    with open_log(spec, source, folder, "data.history", None) as log:
        origin = midnight_before(log.instants.first, zone)
        if settings.start:
            origin = datetime.combine(origin, in_zone(settings.start, zone).time(), zone)
            origin -= timedelta(days=origin.timestamp() > log.instants.first)
        available = days_until(origin, log.instants.last)
        days = min(available, settings.days or available)
        origin += timedelta(days=available - days)
        regions = regions_of(spec, log.labels)
        for region in regions:
            if folded(region) not in map(folded, log.labels):
                raise ArmwiseError(
                    f"switchback.regions lists {quoted(region)}, but the history has no rows "
                    f"there.{suggestion(region, log.labels)}"
                )
        observed = observe(spec, log, Grid.regular(regions, origin, window, days))
    if settings.together:
        observed = observed.merged(np.zeros(len(regions), dtype=np.intp))[0]
    notes = log.notes
    if days < available:
        notes.append(f"The latest {days} of the history's {available} days are used.")
    if settings.days and days < settings.days:
        notes.append(f"The history is shorter than {settings.days} days, so power is understated.")
    return observed, tuple(notes)


def _scores(
    spec: ExperimentSpec,
    observed: Observed,
    randomizer: Randomizer,
    name: str,
    arm: int,
    options: Options,
) -> list[Score]:
    metric, known = spec.metrics[name], np.ones(len(observed.rows), dtype=bool)
    effect = options.effect
    if effect is None and metric.mde:
        effect = metric.mde if metric.better == "higher" else -metric.mde
    blanks = [
        Score(metric=name, method=method, estimand=estimand(method, metric), effect=effect, runs=0)
        for method in options.methods or ()
    ]
    try:
        methods = Methods(spec, measure_of(observed, name, metric, known), known, randomizer)
        outcomes, seconds = _outcomes(methods, observed.rows, arm, replace(options, effect=effect))
    except NotEstimableError as error:
        return [replace(score, note=str(error)) for score in blanks]
    return [
        _scored(
            score,
            outcomes[score.method],
            spec.analysis.alpha,
            seconds[score.method] / seconds[DEFAULT],
        )
        for score in blanks
    ]


def _outcomes(
    methods: Methods, rows: Floats, arm: int, options: Options
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Per method, (scenarios, 3, runs) estimates and p-values at zero and at the truth; and times.

    The first scenario has no effect, and the last has the injected one, if there is one.
    """
    measure, randomizer, seed = methods.measure, methods.randomizer, methods.spec.seed
    names = list(dict.fromkeys([DEFAULT, *(options.methods or ())]))
    found: dict[str, list[Floats]] = {name: [] for name in names}
    seconds = dict.fromkeys(names, 0.0)
    terms = len(randomizer.shares) + measure.panel.covariates.shape[1]
    batch = int(np.clip(_NUMBERS_AT_ONCE // (len(rows) * terms**2), 1, _RUNS_AT_ONCE))
    schedules, noise = np.random.default_rng([seed, 3]), np.random.default_rng([seed, 4])
    for start in range(0, options.runs, batch):
        size = min(batch, options.runs - start)
        arms = randomizer.draw_analysable(schedules, size, measure.panel.filled)
        if not len(arms):
            raise NotEstimableError(f"Too few units have a value to give every arm {FEWEST_UNITS}.")
        scenarios = [(0.0, measure.under(arms, len(randomizer.shares)))]
        if options.effect:
            injected = inject(measure, scenarios[0][1], rows, options.effect, options.shape, noise)
            scenarios.append((options.effect, injected))
        for name in names:
            began = time.perf_counter()
            # Each batch redraws afresh, so that no one set of redraws colours every run.
            fits = [
                (truth, methods.run(name, runs, seed + start // _RUNS_AT_ONCE)[arm - 1])
                for truth, runs in scenarios
            ]
            found[name].append(
                np.array([(fit.value, fit.p_value(), fit.p_value(truth)) for truth, fit in fits])
            )
            seconds[name] += time.perf_counter() - began
        options.progress((start + size) / options.runs)
    return {name: np.concatenate(parts, axis=2) for name, parts in found.items()}, seconds


def _scored(score: Score, outcomes: Floats, alpha: float, relative_time: float) -> Score:
    outcomes = outcomes[:, :, np.isfinite(outcomes).all(axis=(0, 1))]
    runs = outcomes.shape[2]
    if runs < 2:
        return replace(score, note="The method gives no result on this history.")
    (null, null_p, _), (estimates, p_values, p_at_truth) = outcomes[0], outcomes[-1]

    def mean(key: str, values: Floats) -> dict[str, float]:
        return {key: float(values.mean()), f"{key}_error": float(values.std() / np.sqrt(runs))}

    figures: dict[str, Any] = mean("false_positive_rate", 1.0 * (null_p < alpha))
    figures |= mean("bias", estimates - (score.effect or 0.0)) | mean(
        "coverage", 1.0 * (p_at_truth >= alpha)
    )
    if score.effect:
        # A clear result in the wrong direction is no success.
        figures |= mean("power", 1.0 * ((p_values < alpha) & (estimates * score.effect > 0)))
    std_dev = float(null.std(ddof=1))
    squares = mean("squares", (null - null.mean()) ** 2)
    figures |= {"std_dev": std_dev, "std_dev_error": squares["squares_error"] / (2 * std_dev or 1)}
    note = (
        None
        if score.effect
        else "There is no power without an effect: pass one, or set the metric's mde."
    )
    return replace(score, **figures, runs=runs, relative_time=relative_time, note=note)
