"""The units of each phase of a test whose split changed."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from sqlglot import exp

from armwise.common.arms import match_label
from armwise.common.subsets import size_of, subset
from armwise.common.units import Population
from armwise.data.sql import Expr, number, when
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.times import in_zone
from armwise.text import listed


def phase_starts(spec: ExperimentSpec) -> list[datetime | None]:
    """The first phase has no start."""
    return [None, *(in_zone(phase.start, spec.data.zone) for phase in spec.phases)]


def phase_number(spec: ExperimentSpec, population: Population) -> Expr:
    phase, exposed = exp.convert(0), population.units.exposed
    for index, start in enumerate(filter(None, phase_starts(spec)), 1):
        if exposed is None:
            raise ArmwiseError("[[phases]] need each unit's date. Set data.time to that column.")
        phase = when(exposed.seconds >= number(start.timestamp()), exp.convert(index), phase)
    return phase


def phase_shares(
    spec: ExperimentSpec, first: Mapping[str, float], phase: int
) -> Mapping[str, float]:
    if not phase:
        return first
    split = spec.phases[phase - 1].split
    if unplanned := [arm for arm in first if not match_label(arm, split)]:
        raise ArmwiseError(
            f"The data hold {listed(unplanned)}, but [[phases]] list only {listed(split)}. "
            "Give every arm its share in every phase."
        )
    return {arm: split[match_label(arm, split) or ""] / sum(split.values()) for arm in first}


def in_phases(spec: ExperimentSpec, population: Population) -> dict[datetime | None, Population]:
    """Each phase that has units, by its start."""
    if not spec.phases or not size_of(population):
        return {None: population}
    phase, parts = phase_number(spec, population), {}
    for index, start in enumerate(phase_starts(spec)):
        if size_of(part := subset(population, phase.eq(index))):
            parts[start] = replace(part, shares=phase_shares(spec, population.shares, index))
    return parts
