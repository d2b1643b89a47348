"""Reducing rows to the intervals of time that they fall in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.data.clock import Instants
from armwise.data.engine import Table
from armwise.data.plans import plans_for
from armwise.data.reduce import Grouped, Request, reduce_to_moments
from armwise.data.row_covariates import Covariates, level_indicators
from armwise.data.rows import Numbers, Rows
from armwise.data.sql import Expr, all_of, any_of, call, column, is_blank, number, text, when
from armwise.data.units import read_units
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats

_MOST_GROUPS = 8_000_000
# What became of a row, and the positions of the keys that every reduction here has.
OUTSIDE, BURNT, AMBIGUOUS, MEASURED = range(4)
INTERVAL, REGION, FATE = range(3)


@dataclass(frozen=True)
class Intervals:
    """Spans of time that do not overlap within a region."""

    start: Floats
    end: Floats
    region: NDArray[Any] | None = None  # labels; None if the spans hold for every region


@dataclass(frozen=True)
class MetricGroups:
    grouped: Grouped  # its fourth key says whether the outcome is present
    offset: float
    covariates: tuple[str, ...]  # the name behind each covariate variable


def reduce_by_interval(
    rows: Rows, instants: Instants, intervals: Intervals, spec: ExperimentSpec
) -> tuple[Grouped, dict[str, MetricGroups]]:
    """The rows counted, with their arm as the fourth key; and each metric's moments."""
    units = replace(read_units(rows, spec), covariates=Covariates(_as_numeric(rows), {}))
    plans = plans_for(units, {name: spec.covariates_of(m) for name, m in spec.metrics.items()})
    keys = (column("interval"), rows.region, _fate(instants, intervals, spec))
    requests = [Request((), (*keys, rows.arm), third=False)]
    for plan in plans.values():
        requests.append(Request(plan.variables, (*keys, plan.outcome.presence_key), third=False))
    counts, *answers = reduce_to_moments(_joined(rows, instants, intervals), requests, _MOST_GROUPS)
    return counts, {
        name: MetricGroups(grouped, plan.offset, tuple(owner for owner, _ in plan.numeric))
        for (name, plan), grouped in zip(plans.items(), answers, strict=True)
    }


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


def _fate(instants: Instants, intervals: Intervals, spec: ExperimentSpec) -> Expr:
    time, settings = instants.seconds, spec.switchback
    burn_in, burn_out = settings.burn_in.total_seconds(), settings.burn_out.total_seconds()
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
