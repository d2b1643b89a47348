"""Joining an event table to each unit's first exposure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from armwise.data.engine import Projection, Table
from armwise.data.event_rows import EventRows
from armwise.data.event_windows import Timeline, ticks
from armwise.data.rows import Numbers, blank_outcome
from armwise.data.shared_ids import Match
from armwise.data.sql import (
    Expr,
    all_of,
    any_of,
    call,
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


def join_events(
    units: Units, events: EventRows, match: Match, line: Timeline, until: float, left_out_as: str
) -> Joined:
    """Add the table's metrics, from its rows up to `until`."""
    assert units.id is not None
    exposures, end = Projection("exposure"), line.at(until)
    key, unit, start = map(exposures.add, (match.unit_key, units.id, line.exposure))
    assigned = exposures.of(units.table.where(is_known(units.arm)))
    rows = events.table.where(line.event <= end).joined(assigned, match.event_key.eq(key))

    totals = Projection(f"events{len(units.outcomes) + len(units.row_values)}_")
    total_key = totals.add(key)
    outcomes, row_values, earlier, measures, opens = {}, {}, {}, [], []
    for name, metric in events.metrics.items():
        chosen = events.filters.get(name, exp.true())
        within = [chosen, line.event >= start, _closed(start, metric, end)]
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
        blank = any_of(map(is_blank, values if metric.missing is None else []))
        measures += [
            call("SUM", totals.add(count_where(all_of([*within, blank])))),
            call("SUM", totals.add(count_where(counted))),
        ]
        is_open = exp.not_(_closed(line.exposure, metric, end))
        opens.append(count_where(all_of([is_known(units.arm), is_open])))
    table = totals.of(rows, by=[key]).kept()

    found = table.summarize(measures)
    blanks, used, still_open = (
        dict(zip(events.metrics, counts, strict=True))
        for counts in (found[::2], found[1::2], units.table.summarize(opens))
    )
    _require_values(events, blanks)
    closed = {
        name: _closed(line.exposure, metric, end)
        for name, metric in events.metrics.items()
        if still_open[name]
    }
    for name in closed.keys() & outcomes.keys():
        outcomes[name] = replace(outcomes[name].only(closed[name]), left_out_as=left_out_as)
    for name in closed.keys() & row_values.keys():
        row_values[name] = replace(row_values[name], left_out_as=left_out_as)
    units = replace(
        units,
        outcomes={**units.outcomes, **outcomes},
        row_values={**units.row_values, **row_values},
        closed={**units.closed, **closed},
    )
    idle = [name for name in used if not used[name]]
    return Joined(units, table, match.unit_key.eq(total_key), earlier, still_open, idle)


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


def _closed(start: Expr, metric: Metric, end: Expr) -> Expr:
    """This depends only on when a unit was exposed, and never on whether it has had events."""
    return (start + ticks(metric.within) if metric.within else start) <= end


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
