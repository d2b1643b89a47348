"""Opening a history or a running experiment of any design, as rows with their times."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from glob import iglob
from pathlib import Path
from typing import Literal

import numpy as np
from sqlglot import exp

from armwise.designs.switchback.log import open_log, regions_of
from armwise.designs.units.events import require_closed_windows
from armwise.designs.units.population import open_experiment, open_history
from armwise.io.clock import Instants
from armwise.reduce.daily import Days, row_instants, totals_by_day, values_by_day
from armwise.reduce.rows import Rows
from armwise.reduce.units import Outcome, Units, read_units
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs, TableLocation
from armwise.spec.metric import Metric
from armwise.sql.expressions import (
    all_of,
    call,
    count_distinct,
    count_rows,
    count_where,
    is_known,
    when,
)
from armwise.sql.table import Table
from armwise.stats.moments import Floats


@dataclass(frozen=True)
class Opened:
    rows: Rows
    instants: Instants | None
    single: Units  # each row by itself, for the metrics that are read by the day of the row
    units: Units
    notes: tuple[str, ...]  # on how the rows were chosen


def follows_units(metric: Metric) -> bool:
    """Whether the metric has a value only for a unit as a whole."""
    return bool(metric.events or metric.cap or metric.predictors)


def has_arms(spec: ExperimentSpec) -> bool:
    return bool(spec.data.arm or spec.switchback.schedule or spec.design == "factorial")


def is_yet_to_come(where: TableLocation) -> bool:
    """Before launch, an experiment file names a source that nothing has written."""
    if not isinstance(where.source, str) or "://" in where.source:
        return False
    named = where.folder / Path(where.source).expanduser()
    return not named.exists() and next(iglob(str(named), recursive=True), None) is None  # noqa: PTH207


@contextmanager
def open_table(inputs: Inputs, where: TableLocation) -> Iterator[Opened]:
    spec = inputs.spec
    if spec.design == "switchback":
        with open_log(spec, where) as log:
            rows = log.rows_in(regions_of(spec, log.labels))
            units = read_units(rows, spec)
            yield Opened(rows, log.instants, units, units, log.earlier_notes)
        return
    is_running = where.key == "data.source" and has_arms(spec)
    with open_experiment(inputs) if is_running else open_history(inputs, where) as population:
        require_closed_windows(population.notes)
        rows = population.rows
        by_row = {name: item for name, item in spec.metrics.items() if not follows_units(item)}
        single = read_units(
            replace(rows, repeats=False), spec.model_copy(update={"metrics": by_row})
        )
        # A running test whose times only count steps can still be projected by its units.
        is_dated = population.units.exposed is not None or not is_running
        instants = row_instants(rows, spec.data) if is_dated else None
        notes = tuple(note for note in population.notes if note.startswith("data.where"))
        yield Opened(rows, instants, single, population.units, notes)


Key = tuple[Literal["traffic", "metric"], str]
ROWS: Key = ("traffic", "rows")
UNITS: Key = ("traffic", "units")


@dataclass(frozen=True)
class Measure:
    meaning: str
    values: Floats = field(default_factory=lambda: np.empty(0))  # NaN on a day without a value
    counts: bool = False  # whether it grows with traffic, and is never negative
    low: float = -np.inf
    high: float = np.inf
    obstacle: str | None = None  # why it has no daily values


def measures_of(
    spec: ExperimentSpec, opened: Opened, instants: Instants, days: Days
) -> dict[Key, Measure]:
    rows, found = opened.rows, {ROWS: Measure("rows on that day", days.rows, True, 0.0)}
    if rows.id is not None:
        (active,) = totals_by_day(rows.table, instants, days, [count_distinct(rows.id)])
        found[UNITS] = Measure("different units with a row on that day", active, True, 0.0)
    for name, metric in spec.metrics.items():
        if metric.needs_rows:
            measure = _quantile(name, metric, opened, instants, days)
        elif follows_units(metric) and opened.units.exposed:
            measure = _of_newcomers(metric, opened.units.outcomes[name], opened, days)
        else:
            measure = _of_rows(spec, metric, opened.single.outcomes[name], opened, instants, days)
        found["metric", name] = measure
    return found


def _of_rows(
    spec: ExperimentSpec,
    metric: Metric,
    outcome: Outcome,
    opened: Opened,
    instants: Instants,
    days: Days,
) -> Measure:
    table, unit, present = opened.single.table, opened.rows.id, outcome.presence_key
    low, high = _limits(table, outcome)
    total = call("SUM", when(present, outcome.numerator))
    is_total = metric.is_total
    if is_total and spec.design == "switchback":
        (values,) = totals_by_day(table, instants, days, [total])
        return Measure("the total over that day's rows", values, low == 0, low)
    size, meaning = call("SUM", when(present, outcome.bottom)), "its value over that day's rows"
    if is_total and unit is not None and opened.rows.repeats:
        size, high = count_distinct(when(present, unit)), np.inf
        meaning = "that day's total, per unit with a row on that day"
    values = _ratio(*totals_by_day(table, instants, days, [total, size]))
    return Measure(meaning, values, False, low, high)


def _of_newcomers(metric: Metric, outcome: Outcome, opened: Opened, days: Days) -> Measure:
    table, exposed = opened.units.table, opened.units.exposed
    present = all_of([outcome.presence_key, is_known(opened.units.arm)])
    assert exposed is not None
    totals = [call("SUM", when(present, part)) for part in (outcome.numerator, outcome.bottom)]
    total, size, counted, units = totals_by_day(
        table, exposed, days, [*totals, count_where(present), count_rows()]
    )
    values = _ratio(total, size)
    # On the day at which windows stop being complete, only the early units have a value.
    if len(valued := np.flatnonzero(counted)) > 1:
        usual = counted[valued[:-1]].sum() / units[valued[:-1]].sum()
        if counted[valued[-1]] < 0.8 * usual * units[valued[-1]]:
            values[valued[-1]] = np.nan
    meaning = "its value for the units first exposed on that day"
    if not metric.within and (metric.events or opened.rows.repeats):
        meaning += ", so far: later ones have had less time"
    return Measure(meaning, values, False, *_limits(table, outcome))


def _quantile(name: str, metric: Metric, opened: Opened, instants: Instants, days: Days) -> Measure:
    meaning = "its value over that day's rows"
    if metric.q is None or name not in opened.single.row_values:
        obstacle = "Quantiles of events or of capped values, and own statistics, are not forecast."
        return Measure(meaning, obstacle=obstacle)
    rows = opened.single.row_values[name]
    quantile = exp.WithinGroup(
        this=exp.PercentileCont(this=exp.Literal.number(metric.q)),
        expression=exp.Order(expressions=[exp.Ordered(this=rows.values[0].copy())]),
    )
    (values,) = values_by_day(rows.table, instants, days, [quantile])
    return Measure(meaning, values, False, *_limits(rows.table, Outcome(rows.values[0])))


def _ratio(total: Floats, size: Floats) -> Floats:
    return np.asarray(total / np.where(size == 0, np.nan, size))


def _limits(table: Table, outcome: Outcome) -> tuple[float, float]:
    """Zero for what is never negative, and one as well for a rate."""
    top, bottom = outcome.numerator, outcome.bottom
    faults = [top < 0, bottom < 0, exp.paren(top) > exp.paren(bottom)]
    *negative, excess = table.summarize(
        [count_where(all_of([outcome.presence_key, fault])) for fault in faults]
    )
    return (-np.inf, np.inf) if any(negative) else (0.0, np.inf if excess else 1.0)
