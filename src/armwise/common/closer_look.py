"""What A/B and factorial analyses both learn by estimating again on some of the units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armwise.common import duplicates
from armwise.common.enrolment import enrolment_of, steady_split
from armwise.common.look import Look
from armwise.common.outliers import few_units_decide
from armwise.common.paths import Stages, stages_of
from armwise.common.segments import by_segment, segments_check
from armwise.common.subsets import Estimator, size_of
from armwise.common.unit_checks import multiple_arms
from armwise.common.units import Population
from armwise.common.unstated_unit import unstated_unit
from armwise.data.summaries import Summary
from armwise.results.records import Check, Effect, Segment, SegmentTest
from armwise.spec.experiment import ExperimentSpec

_REMEDIES = {
    "ab": "If that was meant, give each split its start under [[phases]].",
    "factorial": "Analyse only the units from days on which every arm had its share.",
}


@dataclass(frozen=True)
class CloserLook:
    segments: tuple[Segment, ...]
    segment_tests: tuple[SegmentTest, ...]
    stages: Stages
    checks: tuple[Check | None, ...]


def look_closer(
    population: Population,
    look: Look,
    effects: Sequence[Effect],
    estimate: Estimator,
    for_paths: Estimator,
    phases: Sequence[Population] = (),
    summaries: Mapping[str, Summary] | None = None,
) -> CloserLook:
    spec = look.stated
    segments, tests = by_segment(population, look, estimate)
    enrolment = enrolment_of(population, spec.data.timezone)
    enrolments = [enrolment]
    if len(phases) > 1:
        enrolments = [enrolment_of(phase, spec.data.timezone) for phase in phases]
    checks = (
        steady_split(enrolments, _REMEDIES[spec.design]),
        multiple_arms(population.units.crossing, size_of(population), spec.data.unit is not None),
        *of_tables(spec, population),
        few_units_decide(
            population,
            spec,
            effects,
            lambda fewer: look.judged(estimate(fewer, look)),
            summaries or {},
        ),
        segments_check(tests, spec.analysis.alpha),
    )
    stages = stages_of(population, enrolment, look, for_paths, len(effects))
    return CloserLook(segments, tests, stages, checks)


def of_tables(spec: ExperimentSpec, population: Population) -> list[Check | None]:
    """The checks of how the rows and the events were logged."""
    rows = population.rows
    copies = duplicates.among_rows(spec, rows, population.units)
    return duplicates.as_one([unstated_unit(spec, rows), copies, *population.checks])
