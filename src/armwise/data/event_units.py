"""Joining an event table to each unit's first exposure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlglot import exp

from armwise.data.engine import Projection, Table
from armwise.data.event_rows import EventRows
from armwise.data.event_tallies import Traces
from armwise.data.event_windows import Timeline, ticks
from armwise.data.rows import Numbers, blank_outcome
from armwise.data.shared_ids import Match
from armwise.data.sql import (
    Expr,
    all_of,
    any_of,
    call,
    count_rows,
    count_where,
    is_blank,
    is_known,
    number,
    or_zero,
    when,
)
from armwise.data.units import Outcome, RowValues, Units
from armwise.errors import ArmwiseError
from armwise.spec.metric import Metric


@dataclass(frozen=True)
class Joined:
    units: Units  # whose new outcomes can be read only after `with_totals`
    totals: Table
    on: Expr
    earlier: dict[str, Outcome]  # of each metric with `before`
    open_windows: dict[str, int]  # the units that each metric leaves out
    idle: list[str]  # metrics without a single event in any window
    traces: Traces


@dataclass(frozen=True)
class Cover:
    """The time in which an event table's windows must lie."""

    since: float | None  # an earlier exposure has a wrong clock; None if there is none
    until: float
    left_out_as: str
    is_stray: Expr | None  # of an event with a wrong clock; None if there is none


def join_events(
    units: Units, events: EventRows, match: Match, line: Timeline, cover: Cover
) -> Joined:
    """Add the table's metrics."""
    assert units.id is not None
    exposures, end = Projection("exposure"), line.at(cover.until)
    key, unit, start = map(exposures.add, (match.unit_key, units.id, line.exposure))
    assigned = exposures.of(units.table.where(is_known(units.arm)))
    rows = events.table.joined(assigned, match.event_key.eq(key))

    def is_closed(start: Expr, metric: Metric) -> Expr:
        """This depends only on when a unit was exposed, and never on whether it has had events."""
        has_ended = (start + ticks(metric.within) if metric.within else start) <= end
        return (
            has_ended if cover.since is None else all_of([has_ended, start >= line.at(cover.since)])
        )

    totals = Projection(f"events{len(units.outcomes) + len(units.row_values)}_")
    total_key = totals.add(key)
    outcomes, row_values, earlier, measures, opens = {}, {}, {}, [], []
    leads, in_window, plain = {}, {}, {}
    for name, metric in events.metrics.items():
        chosen = all_of([events.filters.get(name, exp.true()), line.event <= end])
        within = [chosen, line.event >= start, is_closed(start, metric)]
        within += [line.event < start + ticks(metric.within)] if metric.within else []
        values = [events.values[column].value for column in metric.columns]
        usable = [] if metric.missing == "zero" else list(map(is_known, values))
        counted, filled = all_of([*within, *usable]), tuple(map(or_zero, values))
        if metric.needs_rows:
            row_values[name] = _row_values(rows.where(counted), unit, filled)
        else:
            outcomes[name] = _outcome(totals, metric, filled, counted)
        if metric.before:
            before = [chosen, line.event < start, line.event >= start - ticks(metric.before)]
            earlier[name] = _outcome(totals, metric, filled, all_of([*before, *usable]))
        lead = call("MIN", when(all_of([chosen, line.event < start]), start - line.event))
        leads[name] = totals.add(lead) / ticks(timedelta(seconds=1))
        in_window[name] = totals.add(count_where(counted))
        if events.anonymous:
            plain[name] = _outcome(totals, metric, filled or (number(1),), counted)
        blank = any_of(map(is_blank, values if metric.missing is None else []))
        measures += [
            call("SUM", totals.add(count_where(all_of([*within, blank])))),
            call("SUM", in_window[name]),
        ]
        is_open = exp.not_(is_closed(line.exposure, metric))
        opens.append(count_where(all_of([is_known(units.arm), is_open])))
    strays = None
    if cover.is_stray is not None:
        strays = totals.add(count_where(cover.is_stray)), totals.add(count_rows())
    table = totals.of(rows, by=[key]).kept()

    found = table.summarize(measures)
    blanks, used, still_open = (
        dict(zip(events.metrics, counts, strict=True))
        for counts in (found[::2], found[1::2], units.table.summarize(opens))
    )
    _require_values(events, blanks)
    closed = {
        name: is_closed(line.exposure, metric)
        for name, metric in events.metrics.items()
        if still_open[name]
    }
    for name in closed.keys() & outcomes.keys():
        outcomes[name] = replace(outcomes[name].only(closed[name]), left_out_as=cover.left_out_as)
    for name in closed.keys() & row_values.keys():
        row_values[name] = replace(row_values[name], left_out_as=cover.left_out_as)
    units = replace(
        units,
        outcomes={**units.outcomes, **outcomes},
        row_values={**units.row_values, **row_values},
        closed={**units.closed, **closed},
    )
    idle = [name for name in used if not used[name]]
    traces = Traces(leads, in_window, plain, strays)
    return Joined(units, table, match.unit_key.eq(total_key), earlier, still_open, idle, traces)


def with_totals(units: Units, parts: Sequence[Joined]) -> Units:
    """In one join: a wider copy of the units for each event table would fill the memory."""
    query = units.table.query([exp.Star()])
    for at, part in enumerate(parts):
        totals = part.totals.query([exp.Star()]).subquery(f"totals{at}")
        query = query.join(totals, on=part.on, join_type="left", copy=False)
    return units.over(units.table.derive(query).kept())


def _row_values(rows: Table, unit: Expr, values: tuple[Expr, ...]) -> RowValues:
    kept = Projection("counted")
    unit, values = kept.add(unit), tuple(map(kept.add, values))
    return RowValues(kept.of(rows).kept(), unit, values)


def _outcome(
    totals: Projection, metric: Metric, values: tuple[Expr, ...], counted: Expr
) -> Outcome:
    def total(value: Expr, function: str = "SUM") -> Expr:
        return or_zero(totals.add(call(function, when(counted, value))))

    if metric.any:
        return Outcome(total(number(1), "MAX"))
    if metric.count:
        return Outcome(total(number(1)))
    if metric.sum:
        return Outcome(total(values[0]))
    return Outcome(total(values[0]), Numbers(total(values[1] if metric.ratio else number(1))))


def _require_values(events: EventRows, blanks: dict[str, int | None]) -> None:
    problems = []
    for name, rows in blanks.items():
        if rows:
            columns = events.metrics[name].columns
            column = max(columns, key=lambda column: events.values[column].blanks)
            problems.append(blank_outcome(column, int(rows), name))
    if problems:
        raise ArmwiseError(*problems)
