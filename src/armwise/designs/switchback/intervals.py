"""Reducing rows to the intervals of time that they fall in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.io.clock import Instants
from armwise.reduce.caps import capped
from armwise.reduce.covariates import Covariates, level_indicators
from armwise.reduce.moments import Grouped, Request, plans_for, reduce_to_moments
from armwise.reduce.predictions import Folding, Task, every_column, with_predictions
from armwise.reduce.rows import Numbers, Rows
from armwise.reduce.units import Units, read_units
from armwise.spec.experiment import ExperimentSpec
from armwise.sql.expressions import Expr, all_of, any_of, call, column, is_blank, number, text, when
from armwise.sql.table import Table
from armwise.stats.crossfit import FOLDS
from armwise.stats.moments import Floats, Indices


def adjusted_rows(
    units: Units, rows: Rows, measured: Expr, folding: Folding, spec: ExperimentSpec
) -> tuple[Units, list[str]]:
    """`units` has a row for each row. Only the `measured` ones set a cap or train a model."""
    outcomes, tasks, notes = dict(units.outcomes), {}, []
    for name, metric in spec.metrics.items():
        if metric.cap:
            outcomes[name], note = capped(
                units.table.where(measured), outcomes[name], name, metric, "row"
            )
            notes.append(note)
        if metric.predictors:
            names = dict.fromkeys([*metric.predictors, *spec.covariates_of(metric)])
            tasks[name] = Task(
                outcomes[name],
                [rows.covariates[item].value for item in names if item in rows.covariates],
                [rows.categories[item] for item in names if item in rows.categories],
            )
    units = replace(units, outcomes=outcomes)
    if not tasks:
        return units, notes
    order = every_column(units.table, last=rows.arm)
    found = with_predictions(units.table, tasks, measured, order, spec.seed, "row", folding)
    return found.added_to(units, spec.metrics), [*notes, *found.notes]


_MOST_GROUPS = 8_000_000
# What became of a row, and the positions of the keys that every reduction here has.
OUTSIDE, BURNT, AMBIGUOUS, MEASURED = range(4)
INTERVAL, REGION, FATE = range(3)


@dataclass(frozen=True)
class Intervals:
    """Spans of time that do not overlap within a region."""

    start: Floats
    end: Floats
    day: Indices  # on which each starts
    region: NDArray[Any] | None = None  # labels; None if the spans hold for every region


@dataclass(frozen=True)
class MetricGroups:
    grouped: Grouped  # its fourth key says whether the outcome is present
    offset: float
    covariates: tuple[str, ...]  # the name behind each covariate variable
    is_total: bool


@dataclass(frozen=True)
class Reduced:
    counts: Grouped  # of the rows, with their arm as the fourth key
    metrics: dict[str, MetricGroups]
    predictors: dict[str, MetricGroups]  # each as the one covariate of its owner
    notes: list[str]


def predictor_owners(spec: ExperimentSpec) -> dict[str, str]:
    """Each predictor, and a metric that has it."""
    return {name: owner for owner, metric in spec.metrics.items() for name in metric.predictors}


def reduce_by_interval(
    rows: Rows,
    instants: Instants,
    intervals: Intervals,
    in_test: Expr,
    fate: Expr,
    spec: ExperimentSpec,
) -> Reduced:
    """`in_test` is true for the rows of the test's regions."""
    covariates = Covariates(_as_numeric(rows), {})
    own = replace(read_units(rows, spec), covariates=covariates)
    units, notes = adjusted_rows(
        own.over(_joined(rows, instants, intervals)),
        rows,
        all_of([in_test, fate.eq(MEASURED)]),
        Folding(column("fold"), column("interval")),
        spec,
    )
    usable = {name: units.covariates.usable_for(item, spec) for name, item in spec.metrics.items()}
    owners = {name: units.outcomes[owner] for name, owner in predictor_owners(spec).items()}
    # Rough centres come sooner from the rows before their join, unless predictions were added.
    units, table = (units if owners else units.over(rows.table)), units.table
    plans = [plans_for(units, usable), {}]
    if owners:
        plans[1] = plans_for(replace(units, outcomes=owners), {name: [name] for name in owners})
    keys = (column("interval"), rows.region, fate)
    requests = [Request((), (*keys, rows.arm), third=False)]
    for plan in (plan for each in plans for plan in each.values()):
        requests.append(Request(plan.variables, (*keys, plan.outcome.presence_key), third=False))
    answers = iter(reduce_to_moments(table, requests, _MOST_GROUPS))
    counts = next(answers)
    metrics, predictors = (
        {
            name: MetricGroups(
                next(answers),
                plan.offset,
                tuple(key for key, _ in plan.numeric),
                spec.metrics[owner.get(name, name)].is_total,
            )
            for name, plan in each.items()
        }
        for each, owner in zip(plans, ({}, predictor_owners(spec)), strict=True)
    )
    return Reduced(counts, metrics, predictors, notes)


def _folds(intervals: Intervals, instants: Instants) -> Indices:
    """Runs of whole days, so that no model sees a window, its balanced block or its carryover."""
    running = (intervals.end > instants.first) & (intervals.start <= instants.last)
    blocks = intervals.day if len(set(intervals.day[running])) > 1 else intervals.start
    used = np.unique(blocks[running])
    return np.minimum(np.searchsorted(used, blocks) * FOLDS // max(len(used), 1), FOLDS - 1)


def _as_numeric(rows: Rows) -> Mapping[str, tuple[Numbers, ...]]:
    """Blanks and categories as indicators, since a unit holds rows of several levels."""
    numeric: dict[str, tuple[Numbers, ...]] = {}
    for name, numbers in rows.covariates.items():
        blank = Numbers(when(is_blank(numbers.value), number(1), number(0)))
        numeric[name] = (numbers, blank) if numbers.blanks else (numbers,)
    for name, label in rows.categories.items():
        levels = level_indicators(rows.table, call("COALESCE", label, text("")))
        numeric[name] = tuple(map(Numbers, levels))
    return numeric


def _joined(rows: Rows, instants: Instants, intervals: Intervals) -> Table:
    """The rows beside their interval. Joining on a bucket of time first keeps that a hash join."""
    origin = intervals.start.min()
    width = float(np.mean(intervals.end - intervals.start))
    first = np.floor((intervals.start - origin) / width).astype(np.intp)
    buckets = np.ceil((intervals.end - origin) / width).astype(np.intp) - first
    interval = np.repeat(np.arange(len(first)), buckets)
    step = np.arange(len(interval)) - (np.cumsum(buckets) - buckets)[interval]
    spans: dict[str, NDArray[Any]] = {
        "interval": interval,
        "bucket": (first[interval] + step).astype(float),
        "fold": _folds(intervals, instants)[interval],
        "opens": intervals.start[interval],
        "closes": intervals.end[interval],
    }
    time = instants.seconds
    on = [
        call("FLOOR", (time - number(origin)) / number(width)).eq(column("bucket")),
        time >= column("opens"),
        time < column("closes"),
    ]
    if intervals.region is not None:
        spans["place"] = intervals.region[interval]
        on.append(rows.region.eq(column("place")))
    first_time, last_time = max(origin, instants.first), min(intervals.end.max(), instants.last + 1)
    in_span = instants.between(first_time, last_time)
    query = rows.table.query([exp.Star()], where=in_span)
    uploaded = rows.table.engine.upload(spans)
    return rows.table.derive(query.join(uploaded, on=all_of(on), join_type="left"))


def _fate(instants: Instants, intervals: Intervals, burn_in: float, burn_out: float) -> Expr:
    time = instants.seconds
    edges = np.concatenate([intervals.start, intervals.start + burn_in, intervals.end - burn_out])
    # When clocks go back an hour is shown twice. That matters only if an edge falls within it.
    ambiguous = any_of(
        instants.between(start, end)
        for start, end in instants.repeated
        if ((start < edges) & (edges < end)).any()
    )
    burnt = any_of(
        [time < column("opens") + number(burn_in), time >= column("closes") - number(burn_out)]
    )
    fate = exp.case()
    for condition, code in [
        (is_blank(column("interval")), OUTSIDE),
        (ambiguous, AMBIGUOUS),
        (burnt, BURNT),
    ]:
        fate = fate.when(condition, exp.convert(code))
    return fate.else_(exp.convert(MEASURED))
