"""All that a plan takes from the history."""

from dataclasses import dataclass, field, replace

import numpy as np
from sqlglot import exp

from armwise.designs.units.alternatives import Alternatives, alternatives_of
from armwise.designs.units.durations import lengths_of_events, lengths_of_rows
from armwise.designs.units.population import EVERYONE, open_history
from armwise.designs.units.samples import Observed, observe_all, on_samples
from armwise.designs.units.traffic import (
    Calendar,
    Traffic,
    calendar_of,
    forecast_traffic,
    require_usable,
    stated_traffic,
)
from armwise.errors import ArmwiseError
from armwise.io.clock import Instants
from armwise.reduce.daily import row_instants
from armwise.reduce.event_outages import event_outages
from armwise.reduce.rows import Rows
from armwise.reduce.units import Units
from armwise.results.plan import CandidateCovariate, Day, History, MetricDistribution
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.sql.expressions import any_of, number
from armwise.sql.table import ColumnType, Projection
from armwise.stats.inference import NotEstimableError
from armwise.stats.power import Noise, in_order, noise_of, quantile_of, residuals, step_of
from armwise.stats.samples import Sample
from armwise.stats.series.anomalies import WEEK, find_anomalies, find_steps
from armwise.stats.series.weekly import FEWEST_DAYS
from armwise.text import joined
from armwise.workflows.plan.power import VarianceByDuration, course_of, stated_noise

_BINS = 20


def distribution_of(
    name: str, observed: Observed, candidates: tuple[CandidateCovariate, ...]
) -> MetricDistribution:
    values, copies, sample = observed.values, observed.copies, observed.sample
    ranked, mean = in_order(values, copies), np.average(values, weights=copies)
    p1, median, p99 = (quantile_of(ranked, q) for q in (0.01, 0.5, 0.99))
    # The end bins take in the tails, which would otherwise leave all the others in one.
    ends = (p1, p99) if p99 - p1 > 1e-9 * abs(p99) else (values.min() - 0.5, values.max() + 0.5)
    counts, edges = np.histogram(np.clip(values, *ends), _BINS, ends, weights=copies)
    return MetricDistribution(
        metric=name,
        units=int(sample.weights @ sample.present),
        mean=float(mean),
        std_dev=float(np.average((values - mean) ** 2, weights=copies) ** 0.5),
        zeros=float(np.average(values == 0, weights=copies)),
        median=float(median),
        p99=float(p99),
        largest=float(values.max() if observed.largest is None else observed.largest),
        tail_share=_tail_share(sample),
        bin_edges=tuple(edges.tolist()),
        bin_units=tuple(counts.tolist()),
        candidates=candidates,
    )


def _tail_share(sample: Sample) -> float:
    pulls, weights = residuals(sample)
    squares = in_order(pulls**2, weights)
    in_tail = np.clip(squares.ends - squares.rows + max(squares.rows // 100, 1), 0, squares.counts)
    return float(squares.values @ in_tail / (squares.values @ squares.counts))


def days_of(calendar: Calendar) -> tuple[tuple[float, ...], tuple[Day, ...]]:
    """Each weekday's traffic against the average day's, Monday first; and every day."""
    if calendar.whole_days < FEWEST_DAYS:
        return (), ()
    active, scale = calendar.active, find_steps(calendar.active).scale
    found = find_anomalies(active * scale)
    weekday = (np.arange(len(active)) + calendar.days.first.weekday()) % WEEK
    usual = np.bincount(weekday, found.cleaned(active * scale)) / np.bincount(weekday)
    days = (
        Day(
            date=calendar.days.date_of(index).isoformat(),
            units=None if np.isnan(units) else int(units),
            expected=float(found.expected[index] / scale[index]),
            anomalous=bool(found.is_anomalous[index]),
        )
        for index, units in enumerate(active)
    )
    return tuple((usual / usual.mean()).tolist()), tuple(days)


def unspoiled(
    inputs: Inputs, units: Units, calendar: Calendar
) -> tuple[dict[str, Units], list[str]]:
    """For each metric that an outage reaches, the units whose windows miss it; and notes."""
    outages, kept, notes = event_outages(inputs), {}, []
    for name, metric in inputs.spec.metrics.items():
        outage = outages.get(metric.events or "")
        if outage is None or not (lost := outage.reaching(metric, calendar.days)).any():
            continue
        title, named = f"events.{metric.events}", outage.days.named(lost)
        if (unlisted := lost & ~outage.listed).any():
            raise ArmwiseError(
                f"{title} has no rows on {outage.days.named(unlisted)}, and an outage is not a "
                "lack of events. Restore those rows, or list each day under [planning], as in "
                f"outages = [{outage.dates(unlisted)[0]}]."
            )
        if metric.within:
            assert units.exposed is not None
            seconds = units.exposed.seconds
            spoiled = any_of(
                exp.and_(seconds > number(start), seconds < number(end))
                for start, end in outage.spoiled(metric, lost)
            )
            kept[name] = units.over(units.table.where(exp.not_(spoiled)))
            notes.append(f"Left out of {name}: units whose window holds the outage of {named}.")
        # If exposures were out as well, the history is merely shorter by those days.
        elif not set(outage.dates(lost)) <= set(calendar.dates_out):
            raise ArmwiseError(
                f"{title} lacks rows on {named}, and metrics.{name} counts all events after an "
                "exposure. Give it a within, or use a history that starts after those days."
            )
    return kept, notes


@dataclass(frozen=True)
class Evidence:
    courses: dict[str, VarianceByDuration]
    traffic: Traffic | None
    problems: dict[str, str] = field(default_factory=dict)  # why a metric has no course
    observed: dict[str, Observed] = field(default_factory=dict)  # where the noise comes from it
    alternatives: Alternatives = field(default_factory=Alternatives)
    history: History | None = None
    notes: tuple[str, ...] = ()


def stated_evidence(spec: ExperimentSpec) -> Evidence:
    courses = {
        name: VarianceByDuration(stated_noise(name, item, None))
        for name, item in spec.metrics.items()
    }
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
    time = rows.time and replace(rows.time, value=seconds, kind=ColumnType.FLOAT)
    table = timed.of(rows.table).kept()
    return replace(rows, table=table, time=time), replace(instants, seconds=seconds)


def _assumptions(
    spec: ExperimentSpec, courses: dict[str, VarianceByDuration], repeats: bool
) -> list[str]:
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
