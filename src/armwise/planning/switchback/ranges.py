"""The plan's figures if the test's weeks are calmer or noisier than the history's."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from armwise.planning.questions import Extent
from armwise.planning.sizing import Solution, ranges
from armwise.planning.switchback.designs import Design
from armwise.planning.switchback.evidence import Measured
from armwise.stats.series.anomalies import WEEK, find_anomalies
from armwise.stats.series.weekly import weekly_outlook
from armwise.stats.windows.shifts import shift_error

_SCORE = float(ndtri(0.95))
_CLEAR_CHANGE = 1.15  # in traffic


@dataclass(frozen=True)
class Ranges:
    units: tuple[int, int] | None = None
    days: tuple[int, int | None] | None = None
    detectable: tuple[float, float] | None = None  # the smaller first
    power: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()


def ranges_of(measured: Measured, design: Design, solution: Solution) -> Ranges:
    lead, bench, extent = solution.lead, measured.bench, Extent(days=solution.extent.days)
    weeks = list(bench.lengths(lead.name, design).weeks.values())
    error = shift_error(weeks, bench.trial(lead.name, design).precision, lead.units_in(extent))
    # The variance may follow the rows in full or not at all, so a change in them widens the range.
    traffic, notes = _traffic_ahead(measured, extent.days or WEEK), []
    error = math.hypot(error, math.log(traffic) / _SCORE)
    if not 1 / _CLEAR_CHANGE < traffic < _CLEAR_CHANGE:
        notes.append(
            f"The rows of a day are forecast to be {traffic:.0%} of the history's average. The "
            "ranges allow for that; a shorter, more recent history would centre the plan on it."
        )
    calm, noisy = (lead.with_variance(math.exp(side * _SCORE * error)) for side in (-1, 1))
    units, days = ranges(solution, error) if solution.solved_for == "size" else (None, None)
    least, most = calm.detectable(extent), noisy.detectable(extent)
    worst, best = noisy.power(extent), calm.power(extent)
    return Ranges(
        units,
        days,
        (least, most) if least and most else None,
        None if worst is None or best is None else (worst, best),
        tuple(notes),
    )


def _traffic_ahead(measured: Measured, days: int) -> float:
    """The rows of a coming day, over those of a day of the period."""
    calendar = measured.past.calendar
    daily = calendar.active[calendar.span]
    recent = find_anomalies(daily).cleaned(daily)[-measured.bench.slices.period.days :].mean()
    ahead = weekly_outlook(daily, max(days // WEEK, 1) * WEEK).value.mean()
    return float(np.clip(ahead / recent, 0.1, 10)) if recent else 1.0
