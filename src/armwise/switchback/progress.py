"""How far a switchback has got, and what it was at the end of earlier days."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date

import numpy as np

from armwise.common.look import Look
from armwise.common.paths import evenly
from armwise.data.clock import DAY
from armwise.spec.experiment import ExperimentSpec
from armwise.switchback.observed import Observed
from armwise.switchback.trial import Trial

# Each point refits the model, so there is a path only where it is of use: under sequential looks.
_POINTS = 7


def look_at(spec: ExperimentSpec, observed: Observed) -> Look:
    if spec.analysis.planned_units or not spec.switchback.days:
        return Look.at(spec, int(observed.active.sum()))
    elapsed = observed.grid.end[observed.active].max() - observed.grid.origin.timestamp()
    # The last hours of a day may be too quiet to have a row.
    return Look.at(spec, max(math.ceil(elapsed / DAY - 0.05), 1), spec.switchback.days)


def earlier_trials(trial: Trial, look: Look) -> Iterator[tuple[date, Trial, Look]]:
    points, observed = look.stated.analysis.path_points, trial.observed
    if points is None:
        points = _POINTS if look.is_sequential else 0
    day, first = observed.grid.layout.day, observed.grid.origin.toordinal()
    days = [date.fromordinal(first + number) for number in np.unique(day[observed.active])]
    for last in evenly(days, points):
        kept = day <= last.toordinal() - first
        metrics = {name: item.only(kept) for name, item in observed.metrics.items()}
        so_far = replace(
            observed, active=observed.active & kept, rows=observed.rows * kept, metrics=metrics
        )
        then = replace(trial, observed=so_far, arms=np.where(kept, trial.arms, -1))
        yield last, then, look.earlier(look_at(look.stated, so_far).size)
