"""Each effect among the units first exposed up to each day, with all their later outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import TypeVar

import numpy as np

from armwise.designs.units.enrolment import Enrolment
from armwise.designs.units.population import Estimator, Population, look_at, size_of, subset
from armwise.results.analysis import Effect
from armwise.sql.expressions import number
from armwise.workflows.interim import AnyEffect, InterimAnalysis

_POINTS, _FEWEST_POINTS = 14, 4
# Each point is an analysis of its own, so large experiments get fewer.
_UNITS_IN_ALL, _EFFECTS_IN_ALL = 10_000_000, 4_000

Time = TypeVar("Time", date, float)
Stages = Mapping[date | float, tuple[InterimAnalysis, Sequence[Effect]]]


def evenly(days: Sequence[Time], points: int) -> list[Time]:
    """At most so many of the days, the last among them."""
    positions = np.linspace(len(days), 0, min(points, len(days)), endpoint=False)
    return [days[position - 1] for position in np.ceil(positions).astype(int)[::-1]]


def default_points(most: int, effects: int) -> int:
    return max(min(most, _EFFECTS_IN_ALL // max(effects, 1)), _FEWEST_POINTS)


def stages_of(
    population: Population,
    enrolment: Enrolment | None,
    look: InterimAnalysis,
    estimate: Estimator,
    effects: int,
) -> Stages:
    """The effects among the units that were exposed by the end of some days."""
    exposed, points = population.units.exposed, look.stated.analysis.path_points
    if exposed is None or enrolment is None or len(enrolment.days) < 2:
        return {}
    if points is None:
        points = default_points(min(_UNITS_IN_ALL // size_of(population), _POINTS), effects)
    stages: dict[date | float, tuple[InterimAnalysis, Sequence[Effect]]] = {}
    for day in evenly(enrolment.days, points):
        end = datetime.combine(day + timedelta(1), time(), look.stated.data.zone)
        so_far = subset(population, exposed.seconds < number(end.timestamp()))
        then = look.earlier(look_at(look.stated, so_far).size)
        stages[day] = then, estimate(so_far, then)
    return stages


def with_paths(effects: Sequence[AnyEffect], stages: Stages) -> tuple[AnyEffect, ...]:
    points = [
        {(effect.metric, effect.arm): look.point(day, effect) for effect in found}
        for day, (look, found) in stages.items()
    ]
    return tuple(
        replace(effect, path=tuple(at[key] for at in points if key in at))
        for effect, key in ((effect, (effect.metric, effect.arm)) for effect in effects)
    )
