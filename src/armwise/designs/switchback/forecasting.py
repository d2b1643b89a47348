"""Projecting a running switchback, which gains windows as time passes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from armwise.designs.switchback.grid import join_times
from armwise.designs.switchback.timed_rows import open_timed_rows, regions_of
from armwise.io.clock import DAY, local
from armwise.reduce.daily import Days, midnight
from armwise.reduce.units import read_units
from armwise.spec.inputs import TableLocation
from armwise.spec.limits import MOST_REGIONS
from armwise.spec.times import Span, in_zone
from armwise.text import folded
from armwise.workflows.forecast.model import (
    MOST_DAYS_AHEAD,
    FinalSample,
    ForecastModel,
    NoProjectionError,
    PlannedEnd,
)
from armwise.workflows.forecast.timeline import DailyTimeline, DatedRows
from armwise.workflows.interim import InterimAnalysis


@dataclass(frozen=True)
class WindowAccrual:
    """The time that a switchback has run, and the schedule that it follows."""

    days: Days
    latest: float  # the instant of the last row
    start: datetime | None
    planned_days: float | None
    idle: Sequence[Span]  # outages, and the time before a region joins
    regions: set[str]  # folded

    def time_run(self, start: float, end: float) -> float:
        """The seconds in which windows run, summed over the regions."""
        total = 0.0
        for region in self.regions:
            total, reached = total + end - start, start
            for span in sorted(self.idle, key=lambda one: one.start):
                if span.regions is None or region in map(folded, span.regions):
                    total -= max(min(span.end, end) - max(span.start, reached), 0)
                    reached = max(reached, span.end)
        return total

    def final_sample(self, end: PlannedEnd, timeline: DailyTimeline) -> FinalSample:
        days, zone = self.days, self.days.zone
        opening = in_zone(self.start, zone) if self.start else None
        first = opening.date() if opening else days.first
        start = max(opening.timestamp() if opening else 0.0, midnight(days.first, zone))
        now = self.latest if days.partial[-1] else midnight(days.date_of(len(days.rows)), zone)
        if end.until:
            stop = midnight(end.until + timedelta(days=1), zone)
        elif self.planned_days and opening:
            stop = (opening + timedelta(days=self.planned_days)).timestamp()
        elif self.planned_days:
            stop = midnight(first + timedelta(days=self.planned_days), zone)
        else:
            stop = start + end.unit_ratio * (now - start)
        if stop - now > MOST_DAYS_AHEAD * DAY:
            raise NoProjectionError(f"{end.key} lies over a year ahead. Lower it, or pass --until.")
        ratio = self.time_run(start, stop) / self.time_run(start, now)
        return FinalSample(local(stop - 1, zone).date(), ratio, ratio, days=(stop - start) / DAY)


class SwitchbackForecastModel(ForecastModel):
    """Reads the log of the test's regions, and sizes the test in days."""

    end_key = "switchback.days"

    @contextmanager
    def open(self, where: TableLocation) -> Iterator[DatedRows]:
        with open_timed_rows(self.spec, where) as log:
            rows = log.rows_in(regions_of(self.spec, log.labels))
            units = read_units(rows, self.spec.data, self.spec.metrics, by_rows=True)
            yield DatedRows(rows, log.instants, units, units, log.earlier_notes, daily_totals=True)

    def accrual(self, source: DatedRows, days: Days) -> WindowAccrual:
        assert source.instants is not None
        spec, settings, rows = self.spec, self.spec.switchback, source.rows
        idle = spec.planning.outage_spans(days.zone)
        for day in np.flatnonzero(days.missing & ~days.in_outages(spec.planning)).tolist():
            start, end = (midnight(days.date_of(at), days.zone) for at in (day, day + 1))
            idle.append(Span(start, end))
        idle += [Span(0, moment, (name,)) for name, moment in join_times(spec).items()]
        labels = [label or "" for label in rows.table.tally(rows.region, most=MOST_REGIONS)]
        regions = set(map(folded, [*labels, *settings.joins]))
        last = source.instants.last
        return WindowAccrual(days, last, settings.start, settings.days, idle, regions)

    @property
    def has_arms(self) -> bool:
        return bool(self.spec.switchback.schedule) or super().has_arms

    @property
    def planned_by(self) -> str | None:
        return self.end_key if self.spec.switchback.days else super().planned_by

    def final_analysis(self, sample: FinalSample, units: int) -> InterimAnalysis:
        if sample.days:
            return InterimAnalysis.at(self.spec, sample.days, self.spec.switchback.days)
        return super().final_analysis(sample, units)
