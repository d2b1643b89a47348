"""Days on which an event table lacks its rows, and the exposures whose outcomes that spoils."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from armwise.errors import ArmwiseError
from armwise.io.sources import open_source
from armwise.metrics import Metric
from armwise.reduce.daily import Days, midnight, read_days
from armwise.reduce.event_rows import event_columns, read_events
from armwise.spec.inputs import Inputs
from armwise.stats.moments import Mask
from armwise.stats.series.anomalies import find_anomalies


@dataclass(frozen=True)
class EventOutage:
    """The days that an event table has lost."""

    days: Days  # of the event table
    lost: Mask
    listed: Mask  # in planning.outages

    def reaching(self, metric: Metric, exposures: Days) -> Mask:
        """The lost days that lie in the window of some unit."""
        starts = np.array([self._start(day) for day in range(len(self.lost))])
        first = midnight(exposures.first, exposures.zone)
        end = midnight(exposures.date_of(len(exposures.rows)), exposures.zone)
        return np.asarray(self.lost & (starts >= first) & (starts < end + _length(metric)))

    def spoiled(self, metric: Metric, chosen: Mask) -> list[tuple[float, float]]:
        """The spans of exposure times whose windows hold a part of the chosen days."""
        return [
            (self._start(day) - _length(metric), self._start(day + 1))
            for day in np.flatnonzero(chosen).tolist()
        ]

    def dates(self, chosen: Mask) -> list[date]:
        return [self.days.date_of(day) for day in np.flatnonzero(chosen).tolist()]

    def _start(self, day: int) -> float:
        return midnight(self.days.date_of(day), self.days.zone)


def event_outages(inputs: Inputs) -> dict[str, EventOutage]:
    """Find each event table's outages. Errors in the tables are left to their first reading."""
    spec, found = inputs.spec, {}
    zone = spec.data.zone
    for name in dict.fromkeys(item.events for item in spec.metrics.values() if item.events):
        where, wanted = inputs.events(name), event_columns(spec, name)
        try:
            with open_source(where.source, wanted, zone.key, where.folder, where.key) as source:
                events = read_events(source, spec, name)
                days = read_days(events.table, events.time, zone)
        except ArmwiseError:  # a stream, which can be read only once
            continue
        listed = days.in_outages(spec.planning)
        # A listed day may be an outage of the exposures alone, or one of only some hours.
        lost = days.missing | (listed & find_anomalies(days.rows).is_anomalous)
        if lost.any():
            found[name] = EventOutage(days, lost, listed)
    return found


def _length(metric: Metric) -> float:
    return metric.within.total_seconds() if metric.within else np.inf
