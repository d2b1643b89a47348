"""Each effect among the units first exposed up to each day, with all their later outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import TypeVar

import numpy as np

from armwise.results.analysis import Effect
from armwise.workflows.interim import AnyEffect, InterimAnalysis

Time = TypeVar("Time", date, float)
Stages = Mapping[date | float, tuple[InterimAnalysis, Sequence[Effect]]]


def evenly(days: Sequence[Time], points: int) -> list[Time]:
    """At most so many of the days, the last among them."""
    positions = np.linspace(len(days), 0, min(points, len(days)), endpoint=False)
    return [days[position - 1] for position in np.ceil(positions).astype(int)[::-1]]


def with_paths(effects: Sequence[AnyEffect], stages: Stages) -> tuple[AnyEffect, ...]:
    points = [
        {(effect.metric, effect.arm): look.point(day, effect) for effect in found}
        for day, (look, found) in stages.items()
    ]
    return tuple(
        replace(effect, path=tuple(at[key] for at in points if key in at))
        for effect, key in ((effect, (effect.metric, effect.arm)) for effect in effects)
    )
