"""Scoring the methods on the user's own history."""

import time
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from armwise.designs.switchback.analysis import look_at
from armwise.designs.switchback.assignment import DEFAULT_BALANCE
from armwise.designs.switchback.estimators import WEIGHTING, Methods, estimand, measure_of
from armwise.designs.switchback.grid import Grid, days_until, midnight_before
from armwise.designs.switchback.log import known_regions, open_log
from armwise.designs.switchback.observed import Observed, observe
from armwise.designs.switchback.stats.panel import Measure, Runs
from armwise.designs.switchback.stats.randomizer import FEWEST_UNITS, Randomizer
from armwise.errors import ArmwiseError
from armwise.reduce.arms import planned_split
from armwise.results.simulation import Score, Simulation
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, TableLocation, required
from armwise.spec.times import in_zone
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.text import counted
from armwise.workflows.effects import DEFAULT
from armwise.workflows.simulate import ONE_LOOK, SimulationOptions, checked, planned_effect, scored

SHAPES = ("constant", "normal", "relative", "load", "carryover")


def inject(
    measure: Measure, runs: Runs, rows: Floats, effect: float, shape: str, rng: np.random.Generator
) -> Runs:
    """Give every arm but the control the effect. `rows` is each unit's load."""
    panel, treated = measure.panel, (runs.arms > 0).astype(float)
    size = panel.size
    if shape == "relative":
        if not measure.level:
            raise NotEstimableError("A relative effect needs a metric whose value is not zero.")
        factor = 1 + effect / measure.level * treated
        total = factor * runs.total + effect * treated * size
        products = factor[:, :, None] * runs.products
        return replace(runs, total=total, squares=factor**2 * runs.squares, products=products)
    if shape == "load":
        treated *= rows * size.sum() / (rows @ size)
    if shape == "carryover":
        previous = panel.layout.previous
        treated = (treated + treated[:, previous] * (previous >= 0)) / 2
    runs = replace(runs, total=runs.total + effect * treated * size)
    if shape != "normal":
        return runs
    # Each row's effect has the standard deviation |effect|. These are its exact sums per unit.
    noise = abs(effect) * treated * rng.normal(size=(2, *treated.shape))
    along = np.sqrt(runs.squares) + noise[1] * (panel.within_df > 0)
    across = (
        effect**2
        * treated
        * 2
        * rng.gamma(np.maximum(panel.within_df - 1, 0) / 2, size=treated.shape)
    )
    return replace(runs, total=runs.total + noise[0] * np.sqrt(size), squares=along**2 + across)


_WITH_CARRYOVER = "adjusted+carryover"
_METHODS = (*WEIGHTING, "row")
_RUNS_AT_ONCE, _NUMBERS_AT_ONCE = 250, 4_000_000


def simulate(inputs: Inputs, options: SimulationOptions) -> Simulation:
    spec, options = inputs.spec, _checked(options)
    observed, notes = _history(spec, inputs.history)
    if spec.analysis.sequential:
        spec = look_at(spec, observed).spec
        notes += (ONE_LOOK,)
    shares = planned_split(spec)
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
        scores += _scores(
            spec, observed, randomizer, name, arm, options.part(done, len(spec.metrics))
        )
    return Simulation(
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


def _checked(options: SimulationOptions) -> SimulationOptions:
    options = checked(options, "a switchback", SHAPES, _METHODS)
    names = list(options.methods)
    if options.shape == "carryover" and DEFAULT in names:
        names.insert(names.index(DEFAULT) + 1, _WITH_CARRYOVER)
    return replace(options, methods=names)


def _history(spec: ExperimentSpec, where: TableLocation) -> tuple[Observed, tuple[str, ...]]:
    """The history in the configured windows; its latest `days`, if it is longer than those."""
    settings, zone = spec.switchback, spec.data.zone
    window = required(settings.window, "switchback.window")
    with open_log(spec, where) as log:
        origin = midnight_before(log.instants.first, zone)
        if settings.start:
            origin = datetime.combine(origin, in_zone(settings.start, zone).time(), zone)
            origin -= timedelta(days=origin.timestamp() > log.instants.first)
        available = days_until(origin, log.instants.last)
        days = min(available, settings.days or available)
        origin += timedelta(days=available - days)
        regions = known_regions(spec, log)
        observed = observe(spec, log, Grid.regular(regions, origin, window, days))
    whole, observed = observed, observed.without_outages(spec)
    notes = [*log.notes, *observed.notes[len(whole.notes) :]]
    observed = observed.with_regions_ranked(settings.together)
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
    options: SimulationOptions,
) -> list[Score]:
    metric, known = spec.metrics[name], np.ones(len(observed.rows), dtype=bool)
    blanks = [
        Score(metric=name, method=method, estimand=estimand(method, metric), effect=None, runs=0)
        for method in options.methods
    ]
    try:
        measure = measure_of(observed, name, metric, known)
        effect = planned_effect(metric, measure.level) if options.effect is None else options.effect
        blanks = [replace(score, effect=effect) for score in blanks]
        methods = Methods(spec, measure, known, randomizer)
        outcomes, seconds = _outcomes(methods, observed.rows, arm, replace(options, effect=effect))
    except NotEstimableError as error:
        return [replace(score, note=str(error)) for score in blanks]
    return [
        scored(
            score,
            outcomes[score.method],
            spec.analysis.alpha,
            seconds[score.method] / seconds[DEFAULT],
        )
        for score in blanks
    ]


def _outcomes(
    methods: Methods, rows: Floats, arm: int, options: SimulationOptions
) -> tuple[dict[str, Floats], dict[str, float]]:
    """Per method, the outcomes that `scored` takes, and the seconds that they took."""
    measure, randomizer, seed = methods.measure, methods.randomizer, methods.spec.seed
    names = list(dict.fromkeys([DEFAULT, *options.methods]))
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
        # Where the default is only the yardstick of time, the first batch is race enough.
        racing = start == 0 or DEFAULT in options.methods
        for name in names if racing else options.methods:
            began = time.perf_counter()
            # Each batch redraws afresh, so that no one set of redraws colours every run.
            fits = [
                (truth, methods.run(name, runs, seed + start // _RUNS_AT_ONCE)[arm - 1])
                for truth, runs in scenarios
            ]
            results = np.array([(fit.value, fit.p_value(), fit.p_value(x)) for x, fit in fits])
            results[:, 2] = np.heaviside(results[:, 2] - methods.spec.analysis.alpha, 1)
            found[name].append(results)
            seconds[name] += time.perf_counter() - began if racing else 0.0
        options.progress((start + size) / options.runs)
    return {name: np.concatenate(parts, axis=2) for name, parts in found.items()}, seconds
