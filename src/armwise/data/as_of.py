"""Leaving out the rows after analysis.as_of, and those of wrong clocks."""

from armwise.data.activity import Activity, placed
from armwise.data.clock import shown
from armwise.data.sources import Source
from armwise.data.sql import all_of, count_rows, count_where, number
from armwise.data.times import as_times
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.text import counted


def stated_as_of(spec: ExperimentSpec) -> float | None:
    moment = spec.analysis.as_of
    return in_zone(moment, spec.data.zone).timestamp() if moment else None


def up_to_as_of(source: Source, spec: ExperimentSpec) -> tuple[Source, tuple[str, ...]]:
    """The rows as they stood then, and a note of the others."""
    data, as_of = spec.data, stated_as_of(spec)
    if as_of is None:
        return source, ()
    if data.time is None:
        raise ArmwiseError(
            'analysis.as_of needs the time of each row. Under [data], set time = "..." to that '
            "column, or remove as_of."
        )
    table, zone = source.table, data.zone
    if not table.summarize([count_rows()])[0]:
        return source, ()
    times = placed(table, as_times(table, source.columns[data.time], data.dates), zone, data.time)
    if times.first > as_of:
        raise ArmwiseError(
            f"analysis.as_of is {shown(as_of, zone)}, but the first row is from "
            f"{shown(times.first, zone)}. Set a later time."
        )
    (later,) = table.summarize([count_where(times.seconds > number(as_of))])
    if not later:
        return source, ()
    note = f"Left out: {counted(later, 'row')} after analysis.as_of, {shown(as_of, zone)}."
    return source.only(times.seconds <= number(as_of)), (note,)


def without_wrong_clocks(source: Source, spec: ExperimentSpec) -> tuple[Source, tuple[str, ...]]:
    """Without the few rows from far before, or from after, the rest; and a note of them."""
    data, table = spec.data, source.table
    if data.time is None or not table.summarize([count_rows()])[0]:
        return source, ()
    times = as_times(table, source.columns[data.time], data.dates)
    activity = Activity.of(table, times.seconds)
    start, end = activity.span[0], activity.end
    wrong = activity.few_outside(start, end)
    if not wrong:
        return source, ()
    kept = all_of([times.seconds >= number(start), times.seconds <= number(end)])
    note = f"Left out: {counted(wrong, 'row')} dated long before or after all the others."
    return source.only(kept), (note,)
