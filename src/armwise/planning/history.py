"""All that a plan takes from the history."""

from dataclasses import dataclass, field, replace

from armwise.common.inputs import Inputs
from armwise.common.units import EVERYONE, open_history
from armwise.data.clock import Instants
from armwise.data.daily import row_instants
from armwise.data.engine import Kind, Projection
from armwise.data.rows import Rows
from armwise.data.units import Units
from armwise.errors import ArmwiseError
from armwise.planning.alternatives import Alternatives, alternatives_of
from armwise.planning.courses import Course, course_of, stated_noise
from armwise.planning.first_look import days_of, distribution_of
from armwise.planning.lengths import lengths_of_events, lengths_of_rows
from armwise.planning.outages import unspoiled
from armwise.planning.samples import Observed, observe_all, on_samples
from armwise.planning.traffic import (
    Traffic,
    calendar_of,
    forecast_traffic,
    require_usable,
    stated_traffic,
)
from armwise.results.plan import History
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.stats.noise import noise_of, step_of
from armwise.stats.power import Noise
from armwise.text import joined


@dataclass(frozen=True)
class Evidence:
    courses: dict[str, Course]
    traffic: Traffic | None
    problems: dict[str, str] = field(default_factory=dict)  # why a metric has no course
    observed: dict[str, Observed] = field(default_factory=dict)  # where the noise comes from it
    alternatives: Alternatives = field(default_factory=Alternatives)
    history: History | None = None
    notes: tuple[str, ...] = ()


def stated_evidence(spec: ExperimentSpec) -> Evidence:
    courses = {name: Course(stated_noise(name, item, None)) for name, item in spec.metrics.items()}
    reduces = any(item.cap or item.before or item.predictors for item in spec.metrics.values())
    unknown = "Without a history, the plan takes no credit for covariates, strata or caps."
    notes = [unknown] * bool(reduces or spec.covariates)
    if rates := [name for name, item in spec.metrics.items() if item.mean and not item.std_dev]:
        notes.append(
            f"The plan takes {joined(rates)} to be a rate, with a single 0 or 1 for each unit. "
            "For any other mean, state its std_dev."
        )
    return Evidence(courses, stated_traffic(spec), notes=tuple(notes))


def measured_evidence(inputs: Inputs, needs_days: bool) -> Evidence:
    spec, traffic, lengths = inputs.spec, stated_traffic(inputs.spec), {}
    with open_history(inputs) as population:
        rows, notes = population.rows, list(population.notes)
        only: dict[str, Units] = {}
        history = History(rows=rows.count, units=population.units.per_arm[EVERYONE])
        instants = population.units.exposed and row_instants(rows, spec.data)
        if instants:
            rows, instants = _with_seconds(rows, instants)
            calendar = calendar_of(spec, rows, instants)
            weekdays, daily = days_of(calendar)
            history = replace(history, days=len(calendar.active), weekdays=weekdays, daily=daily)
            only, on_outages = unspoiled(inputs, population.units, calendar)
            notes += on_outages
        observed, problems = observe_all(spec, population, only)
        if instants and traffic is None:
            try:
                require_usable(spec, calendar)
                traffic, steady = forecast_traffic(spec, rows, calendar)
                lengths = lengths_of_rows(spec, rows, calendar, steady)
            except ArmwiseError as error:
                if needs_days:
                    raise
                notes.append(f"There is no duration. {error.args[0]}")
    measured: dict[str, Noise] = {}
    for name, own in observed.items():
        try:
            q = spec.metrics[name].q
            step = step_of(own.values, own.copies, q) if q else 0.0
            measured[name] = replace(noise_of(own.sample, own.cells), step=step)
        except NotEstimableError as error:
            problems[name] = str(error)
    if instants and traffic and spec.planning.units_per_day is None:
        lengths |= lengths_of_events(inputs, calendar, measured)
    courses = {
        name: course_of(name, metric, measured.get(name), lengths.get(name))
        for name, metric in spec.metrics.items()
        if name in measured or metric.std_dev
    }
    alternatives = alternatives_of(inputs)
    distributions = (
        distribution_of(name, observed[name], alternatives.candidates.get(name, ()))
        for name in measured
    )
    notes += on_samples(observed)
    notes += [*(traffic.notes if traffic else ()), *alternatives.notes]
    return Evidence(
        courses,
        traffic,
        {name: problem for name, problem in problems.items() if name not in courses},
        {name: observed[name] for name in measured if not spec.metrics[name].std_dev},
        alternatives,
        replace(history, metrics=tuple(distributions)),
        (*notes, *_assumptions(spec, courses, rows.repeats)),
    )


def _with_seconds(rows: Rows, instants: Instants) -> tuple[Rows, Instants]:
    """The rows with their times read once, since many queries will ask for them."""
    timed = Projection("timed", keep_all=True)
    seconds = timed.add(instants.seconds)
    time = rows.time and replace(rows.time, value=seconds, kind=Kind.FLOAT)
    table = timed.of(rows.table).kept()
    return replace(rows, table=table, time=time), replace(instants, seconds=seconds)


def _assumptions(spec: ExperimentSpec, courses: dict[str, Course], repeats: bool) -> list[str]:
    notes, metrics = [], {name: spec.metrics[name] for name in courses}
    if stated := [n for n, item in metrics.items() if item.std_dev or item.baseline is not None]:
        notes.append(
            f"For {joined(stated)}, the stated baseline or std_dev replaces the history's."
        )
    if fixed := [
        name
        for name, item in metrics.items()
        if (item.events or (repeats and item.is_total))
        and not (item.within or item.std_dev or courses[name].lengths)
    ]:
        notes.append(
            f"The noise in {joined(fixed)} changes with the length of the test. The plan takes it "
            "as it was over the whole history."
        )
    return notes
