"""Keeping an event table's outages out of a plan."""

from sqlglot import exp

from armwise.common.event_outages import event_outages
from armwise.common.inputs import Inputs
from armwise.data.sql import any_of, number
from armwise.data.units import Units
from armwise.errors import ArmwiseError
from armwise.planning.traffic import Calendar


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
