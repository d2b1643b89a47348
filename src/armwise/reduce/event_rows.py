"""An event table's rows, typed and on the exposures' clock."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.io.clock import DAY, HOUR, Instants, on_the_wall, wall_reading
from armwise.io.labels import as_categories, as_ids
from armwise.io.numbers import as_numbers
from armwise.io.sources import Source
from armwise.io.times import as_times, without_offset
from armwise.metrics import Metric
from armwise.reduce.activity import Activity, placed
from armwise.reduce.filters import metric_filters, named_filters, trigger_filter
from armwise.reduce.rows import Numbers, profile
from armwise.reduce.sampling import row_number
from armwise.spec.experiment import Data, ExperimentSpec
from armwise.spec.times import zone_named
from armwise.sql.expressions import (
    Expr,
    all_of,
    any_of,
    as_text,
    call,
    column,
    count_distinct,
    count_rows,
    count_where,
    is_blank,
    is_known,
    number,
    trimmed,
    when,
)
from armwise.sql.table import NO_ROWS, ColumnType, Projection, Table
from armwise.text import BLANK_IDS, counted, quoted

# Ids that this many units share are no ids of events, but labels or each unit's own counter.
_MOST_SHARED, _FEWEST_SHARED = 0.05, 20


@dataclass(frozen=True)
class EventRows:
    """An event table, with an expression for each column that its metrics read."""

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
    steps: Mapping[str, Sequence[Expr]]  # by funnel
    distinct: Mapping[str, Expr]  # by metric: what it counts the different values of
    labels: Mapping[str, Expr]  # by column, of those that were asked for
    calendar: ZoneInfo  # of active days
    lookbacks: Mapping[str, Sequence[timedelta]]  # by metric: its before, and its ratios'
    notes: tuple[str, ...]
    trigger: Expr | None = None  # whether a row meets a trigger that reads this table


def event_columns(spec: ExperimentSpec, name: str) -> dict[str, str]:
    """Each column that is read, and the first key that names it."""
    events = spec.events[name]
    unit_key = f"events.{name}.unit" + ("" if events.unit else ", by default data.unit,")
    named = [(events.unit or spec.data.unit, unit_key), (events.time, f"events.{name}.time")]
    named += [(events.id, f"events.{name}.id")] if events.id else []
    for title, metric in _metrics_on(spec, name).items():
        own = [*metric.columns, *filter(None, [metric.distinct_column])]
        named += [(column, f"metrics.{title}") for column in own]
        named += [(column, f"metrics.{title}.funnel") for step in metric.steps for column in step]
        named += [(column, f"metrics.{title}.where") for column in metric.where or ()]
    if trigger := spec.trigger_on(name):
        named += [(column, "trigger.where") for column in trigger.where or ()]
    wanted: dict[str, str] = {}
    for header, key in named:
        if header:
            wanted.setdefault(header, key)
    return wanted


def read_events(
    source: Source, spec: ExperimentSpec, name: str, labels: Collection[str] = ()
) -> EventRows:
    """Type an event table. `labels` are further columns to read, as categories."""
    data, events, metrics = spec.data, spec.events[name], _metrics_on(spec, name)
    if not source.table.summarize([count_rows()])[0]:
        raise ArmwiseError(NO_ROWS)
    zone, typed = zone_named(events.timezone or data.timezone), Projection("event")
    filters, notes = metric_filters(source, metrics, data, zone)
    steps = _funnel_steps(source, metrics, data, zone, notes)
    for title, own in steps.items():
        steps[title] = [all_of([step, filters.get(title, exp.true())]) for step in own]
        filters[title] = any_of(steps[title])
    meets = None
    if trigger := spec.trigger_on(name):
        meets, doubts = trigger_filter(source, trigger, data, zone)
        notes += doubts
    time, table = source.columns[str(events.time)], source.table
    if len(filters) == len(metrics):
        # An order that was never paid has no time of payment, and no metric asks for one.
        asked = [*filters.values(), *filter(None, [meets])]
        table = table.where(any_of([is_known(trimmed(as_text(time.value))), *asked]))
    times = as_times(table, time, data.dates)
    # Among times with an offset, the engine places one that has none, and it knows one zone.
    if zone.key != data.timezone and (local := without_offset(table, time, times)):
        raise ArmwiseError(
            f"Column {quoted(time.name)} has times with an offset, and others like "
            f"{quoted(local)} without. Give them all one."
        )
    ids = events.unit or data.unit  # a design without units has none
    unit = typed.add(as_ids(source.columns[ids]) if ids else number(0))
    times = replace(times, seconds=typed.add(times.seconds))
    values = {
        column: typed.add(as_numbers(source, source.columns[column], data.decimal))
        for column in dict.fromkeys(column for item in metrics.values() for column in item.columns)
    }
    filters = {title: typed.add(condition) for title, condition in filters.items()}
    steps = {title: list(map(typed.add, own)) for title, own in steps.items()}
    categories = {
        own: typed.add(as_categories(source.table, source.columns[own])) for own in labels
    }
    distinct = {
        title: typed.add(as_ids(source.columns[metric.distinct_column]))
        for title, metric in metrics.items()
        if metric.distinct_column
    }
    meets = meets and typed.add(meets)
    event_id = typed.add(as_ids(source.columns[events.id])) if events.id else None
    table = typed.of(table)

    is_anonymous = _is_no_id(table, unit)
    if event_id is not None:
        # Each filter has its own first row, since an order's id may also be on its refund.
        chosen = [filters.get(title, exp.true()) for title in metrics if title not in steps]
        chosen += [*(step for own in steps.values() for step in own), *filter(None, [meets])]
        order = [is_anonymous, times.seconds, unit, *values.values(), *distinct.values()]
        key = f"events.{name}.id"
        table, first = _first_of_each_id(table, event_id, unit, chosen, order, key, notes)
        meets = meets and first[meets]
        steps = {title: [first[step] for step in own] for title, own in steps.items()}
        filters = {
            title: any_of(steps[title]) if title in steps else first[filters.get(title, exp.true())]
            for title in metrics
        }
    table = table.kept()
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
        steps,
        distinct,
        categories,
        data.zone,
        {title: _lookbacks(spec, title) for title in metrics},
        tuple(notes),
        meets,
    )


def _lookbacks(spec: ExperimentSpec, name: str) -> list[timedelta]:
    users = (own for title, own in spec.metrics.items() if title == name or name in own.parts)
    return sorted({metric.before for metric in users if metric.before})


def _funnel_steps(
    source: Source, metrics: Mapping[str, Metric], data: Data, zone: ZoneInfo, notes: list[str]
) -> dict[str, list[Expr]]:
    """Each funnel's conditions. A step that no row meets is refused."""
    steps = {}
    for title, metric in metrics.items():
        if named := {
            f"Step {at} of metrics.{title}.funnel": step for at, step in enumerate(metric.steps, 1)
        }:
            found, doubts = named_filters(source, named, data, zone)
            steps[title] = list(found.values())
            notes += doubts
    return steps


def _is_no_id(table: Table, value: Expr) -> Expr:
    if table.columns()[value.name] is not ColumnType.TEXT:
        return is_blank(value)
    return any_of([is_blank(value), call("LOWER", value).isin(*sorted(BLANK_IDS))])


def _first_of_each_id(
    table: Table,
    event_id: Expr,
    unit: Expr,
    filters: Sequence[Expr],
    order: Sequence[Expr],
    key: str,
    notes: list[str],
) -> tuple[Table, dict[Expr, Expr]]:
    """The table, and for each filter a column that holds only in the first row of each id.

    Only the rows of repeated ids are sorted, which spares a large table's memory.
    """
    has_no_id, ids = _is_no_id(table, event_id), Projection("repeated")
    repeated, size = ids.add(event_id), ids.add(count_rows())
    again = ids.of(table.where(exp.not_(has_no_id)), by=[event_id]).where(size > 1).kept()
    copies = table.joined(again, event_id.eq(repeated)).kept()
    others = table.joined(again, event_id.eq(repeated), "left").where(is_blank(repeated))

    rows, without = table.summarize([count_rows(), count_where(has_no_id)])
    owners = Projection("owners")
    units, copied = owners.add(count_distinct(unit)), owners.add(count_rows())
    measures = [count_where(units > 1), call("SUM", copied - 1)]
    shared, surplus = owners.of(copies, by=[event_id]).summarize(measures)
    surplus = int(surplus or 0)
    if shared >= max(_FEWEST_SHARED, _MOST_SHARED * (rows - without - surplus)):
        raise ArmwiseError(
            f"{key} has {counted(shared, 'value')} that several units share, so it does not "
            "identify an event, and real events would be lost. Name a column that does, or "
            "remove it."
        )
    if surplus:
        notes.append(f"{key} repeats in {counted(surplus, 'row')}. An id counts once in a metric.")
    if without:
        notes.append(f"{key} is blank in {counted(without, 'row')}, and each of those counts.")

    first = {chosen: column(f"first{at}") for at, chosen in enumerate(dict.fromkeys(filters))}
    flags = [chosen.as_(name.name, quoted=True) for chosen, name in first.items()]
    ranked = [
        all_of([chosen, row_number(order, among=[event_id, chosen]).eq(1)]).as_(
            name.name, quoted=True
        )
        for chosen, name in first.items()
    ]
    columns = list(map(column, table.columns()))
    queries = others.query([*columns, *flags]), copies.query([*columns, *ranked])
    return Table(table.engine, exp.union(*queries, distinct=False).subquery("once")), first


def _metrics_on(spec: ExperimentSpec, name: str) -> dict[str, Metric]:
    return {title: metric for title, metric in spec.metrics.items() if metric.events == name}


# Whole microseconds are exact in a double, so equal instants stay equal however they were stored.
_TICKS = 1e6
# Each with its offset from UTC's hours: India's start at half past, and Nepal's at a quarter past.
_GRAINS = ((HOUR, 0), (HOUR, 1_800), (HOUR, 900), (1_800, 0), (900, 0), (300, 0), (60, 0))
_ROWS_TO_SHOW_A_GRAIN, _NEARLY_ALL = 100, 0.9


@dataclass(frozen=True)
class Timeline:
    """Times in ticks. An event stamped with a date, or an hour, may lie anywhere within it.

    So a unit's windows meet at the start of the date or hour of its exposure: whatever could have
    followed the exposure is an outcome, and never a covariate.
    """

    event: Expr  # in the event table
    exposure: Expr  # in the table of units
    calendar: ZoneInfo | None  # whose dates the events are, if they have no time of day
    midnights: int = 0  # rows that seem to have only a date, in a table of times

    def at(self, instant: float) -> Expr:
        seconds = wall_reading(instant, self.calendar) if self.calendar else instant
        return number(round(seconds * _TICKS))


def ticks(length: timedelta) -> Expr:
    return number(round(length.total_seconds() * _TICKS))


def timeline(events: EventRows, exposed: Instants) -> Timeline:
    table, time, midnights = events.table, events.time, 0
    is_telling = events.count >= _ROWS_TO_SHOW_A_GRAIN
    for zone in dict.fromkeys((events.zone, zone_named("UTC"))):
        wall = on_the_wall(time, zone)
        clock = _rows_by_minute(table, wall)
        share = clock[0] / events.count
        if time.dates_only or share == 1 or (is_telling and share > 0.5):
            event, exposure = (_in_ticks(x, DAY) for x in (wall, on_the_wall(exposed, zone)))
            return Timeline(event, exposure, zone)
        other_hours = sum(rows for second, rows in clock.items() if second and not second % HOUR)
        if is_telling and share > 0.01 and clock[0] > 3 * max(other_hours, 3):
            midnights = max(midnights, clock[0])
    exact = Timeline(_in_ticks(time.seconds), _in_ticks(exposed.seconds), None, midnights)
    if is_telling:
        _require_known_midnight(events, clock)
        for grain, offset in _GRAINS:
            on_grain = sum(rows for second, rows in clock.items() if second % grain == offset)
            if on_grain > _NEARLY_ALL * events.count:
                start = _in_ticks(exposed.seconds - number(offset), grain)
                return replace(exact, exposure=start + number(offset * _TICKS))
    fractions = table.summarize([count_where((time.seconds % number(1)).neq(number(0)))])[0]
    is_whole = fractions <= (1 - _NEARLY_ALL) * events.count * is_telling
    return replace(exact, exposure=_in_ticks(exposed.seconds, 1)) if is_whole else exact


def _rows_by_minute(table: Table, seconds: Expr) -> Counter[float]:
    """The rows on each whole minute of the day, by its second."""
    minute = when((seconds % number(60)).eq(number(0)), seconds % number(DAY))
    rows = table.tally(minute, most=DAY)
    return Counter({second: count for second, count in rows.items() if second is not None})


def _require_known_midnight(events: EventRows, utc_clock: Counter[float]) -> None:
    """Refuse local dates stored as instants: they show one time of day, or two across DST."""
    usual = utc_clock.most_common(2)
    if events.time.on_the_wall or events.zone_is_stated or not usual or usual[0][0] % 900:
        return
    if (
        sum(rows for at, rows in usual if abs(at - usual[0][0]) <= HOUR)
        > _NEARLY_ALL * events.count
    ):
        raise ArmwiseError(
            f"Nearly all of events.{events.name} is stamped {timedelta(seconds=usual[0][0])} UTC, "
            f"which may be local dates. Set events.{events.name}.timezone to their zone, or to "
            '"UTC" if the events really happen at that time.'
        )


def _in_ticks(seconds: Expr, grain: int | None = None) -> Expr:
    exact = call("ROUND", seconds * number(_TICKS))
    if grain is None:
        return exact
    return call("FLOOR", exact / number(grain * _TICKS)) * number(grain * _TICKS)
