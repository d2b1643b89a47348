"""An [events.NAME] section."""

from collections.abc import Mapping

from armwise.spec.fields import Location, Name, Section
from armwise.spec.metric import Metric


class Events(Section):
    source: Location | None = None
    time: Name | None = None
    unit: Name | None = None


def check_events(design: str, events: Mapping[str, Events], metrics: Mapping[str, Metric]) -> None:
    if design == "switchback" and events:
        raise ValueError("[events] do not apply to a switchback, whose rows are its events.")
