"""An event table's rows: typed, and placed in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from zoneinfo import ZoneInfo

from armwise.data.activity import Activity, placed
from armwise.data.clock import Instants
from armwise.data.engine import NO_ROWS, Kind, Projection, Table
from armwise.data.filters import metric_filters
from armwise.data.labels import as_ids
from armwise.data.numbers import as_numbers
from armwise.data.rows import Numbers, profile
from armwise.data.sources import Source
from armwise.data.sql import (
    Expr,
    any_of,
    as_text,
    call,
    count_rows,
    count_where,
    is_blank,
    is_known,
    trimmed,
)
from armwise.data.times import as_times, without_offset
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.spec.times import zone_named
from armwise.text import BLANK_IDS, counted, quoted


@dataclass(frozen=True)
class EventRows:
    name: str
    metrics: Mapping[str, Metric]  # that read this table
    source: Source
    table: Table
    count: int
    id: Expr
    is_anonymous: Expr
    anonymous: int
    time: Instants
    zone: ZoneInfo  # of times without an offset
    zone_is_stated: bool
    activity: Activity
    values: Mapping[str, Numbers]  # by column
    filters: Mapping[str, Expr]  # by metric
    notes: tuple[str, ...]


def event_columns(spec: ExperimentSpec, name: str) -> dict[str, str]:
    """Each column that is read, and the first key that names it."""
    events = spec.events[name]
    unit_key = f"events.{name}.unit" + ("" if events.unit else ", by default data.unit,")
    named = [(events.unit or spec.data.unit, unit_key), (events.time, f"events.{name}.time")]
    for title, metric in _metrics_on(spec, name).items():
        named += [(column, f"metrics.{title}") for column in metric.columns]
        named += [(column, f"metrics.{title}.where") for column in metric.where or ()]
    wanted: dict[str, str] = {}
    for column, key in named:
        wanted.setdefault(str(column), key)
    return wanted


def read_events(source: Source, spec: ExperimentSpec, name: str) -> EventRows:
    data, events, metrics = spec.data, spec.events[name], _metrics_on(spec, name)
    if not source.table.summarize([count_rows()])[0]:
        raise ArmwiseError(NO_ROWS)
    zone, typed = zone_named(events.timezone or data.timezone), Projection("event")
    filters, notes = metric_filters(source, metrics, data, zone)
    time, table = source.columns[str(events.time)], source.table
    if len(filters) == len(metrics):
        # An order that was never paid has no time of payment, and no metric asks for one.
        table = table.where(any_of([is_known(trimmed(as_text(time.value))), *filters.values()]))
    times = as_times(table, time, data.dates)
    # Among times with an offset, the engine places one that has none, and it knows one zone.
    if zone.key != data.timezone and (local := without_offset(table, time, times)):
        raise ArmwiseError(
            f"Column {quoted(time.name)} has times with an offset, and others like "
            f"{quoted(local)} without. Give them all one."
        )
    unit = typed.add(as_ids(source.columns[str(events.unit or data.unit)]))
    times = replace(times, seconds=typed.add(times.seconds))
    values = {
        column: typed.add(as_numbers(source, source.columns[column], data.decimal))
        for column in dict.fromkeys(column for item in metrics.values() for column in item.columns)
    }
    filters = {title: typed.add(condition) for title, condition in filters.items()}
    table = typed.of(table).kept()

    is_anonymous = is_blank(unit)
    if table.columns()[unit.name] is Kind.TEXT:
        is_anonymous = any_of([is_anonymous, call("LOWER", unit).isin(*sorted(BLANK_IDS))])
    count, anonymous = table.summarize([count_rows(), count_where(is_anonymous)])
    if anonymous:
        notes.append(f"Left out: {counted(anonymous, 'row')} of events.{name} without a unit.")
    instants = placed(table, times, zone, time.name)
    return EventRows(
        name,
        metrics,
        source,
        table,
        count,
        unit,
        is_anonymous,
        anonymous,
        instants,
        zone,
        bool(events.timezone) or "timezone" in data.model_fields_set,
        Activity.of(table, instants.seconds),
        profile(table, values, count),
        filters,
        tuple(notes),
    )


def _metrics_on(spec: ExperimentSpec, name: str) -> dict[str, Metric]:
    return {title: metric for title, metric in spec.metrics.items() if metric.events == name}
