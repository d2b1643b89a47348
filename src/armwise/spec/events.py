"""An [events.NAME] section."""

from collections.abc import Mapping

from armwise.spec.fields import Name, Section
from armwise.spec.metric import Metric
from armwise.spec.remote import Stored
from armwise.spec.times import Zone
from armwise.text import quoted, suggestion


class Events(Section):
    source: Stored | None = None
    time: Name | None = None
    unit: Name | None = None  # by default, data.unit
    timezone: Zone | None = None


def check_events(design: str, events: Mapping[str, Events], metrics: Mapping[str, Metric]) -> None:
    if design == "switchback" and events:
        raise ValueError("[events] do not apply to a switchback, whose rows are its events.")
    for name, table in events.items():
        if table.time is None:
            raise ValueError(
                f"events.{name}.time is missing. Without it, events from before exposure would "
                f'count too. Under [events.{name}], set time = "..." to the column of times.'
            )
    for name, metric in metrics.items():
        if design == "switchback":
            _check_in_switchback(name, metric)
        if metric.events and metric.events not in events:
            raise ValueError(
                f"metrics.{name}.events = {quoted(metric.events)} names no event table."
                f"{suggestion(metric.events, events)} Describe it under [events.{metric.events}]."
            )


def _check_in_switchback(name: str, metric: Metric) -> None:
    if metric.events:
        raise ValueError(
            f"metrics.{name}.events does not apply to a switchback, whose rows are its events."
        )
    if metric.any or metric.needs_rows:
        kind = "any" if metric.any else "quantile" if metric.quantile else "statistic"
        raise ValueError(
            f"metrics.{name} has the kind {kind}, which a switchback cannot analyse. "
            "Use mean, sum, count or ratio."
        )
    if metric.count and (metric.cap or metric.predictors):
        raise ValueError(
            f"metrics.{name} counts rows, so in a switchback they have no value to "
            f"{'cap. Remove cap' if metric.cap else 'predict. Remove predictors'}."
        )
