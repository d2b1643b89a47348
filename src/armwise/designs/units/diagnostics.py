"""What A/B and factorial analyses both learn by estimating again on some of the units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from armwise.designs.units.checks import multiple_arms, unstated_unit
from armwise.designs.units.enrolment import enrolment_of, steady_split
from armwise.designs.units.population import Estimator, Population, size_of, subset
from armwise.reduce.rows import MOST_SEGMENT_LEVELS
from armwise.reduce.summaries import Summary
from armwise.results.analysis import Check, Effect, Segment, SegmentTest
from armwise.spec.experiment import ExperimentSpec
from armwise.sql.expressions import is_blank, text
from armwise.text import natural_order
from armwise.workflows import duplicates
from armwise.workflows.cumulative_effects import Stages, stages_of
from armwise.workflows.interim import InterimAnalysis
from armwise.workflows.outliers import outlier_check
from armwise.workflows.segments import compare_segments, segments_check

_REMEDIES = {
    "ab": "If that was meant, give each split its start under [[phases]].",
    "factorial": "Analyse only the units from days on which every arm had its share.",
}


@dataclass(frozen=True)
class Diagnostics:
    segments: tuple[Segment, ...]
    segment_tests: tuple[SegmentTest, ...]
    stages: Stages
    checks: tuple[Check | None, ...]


def diagnose(
    population: Population,
    look: InterimAnalysis,
    effects: Sequence[Effect],
    estimate: Estimator,
    for_paths: Estimator,
    phases: Sequence[Population] = (),
    summaries: Mapping[str, Summary] | None = None,
) -> Diagnostics:
    spec = look.stated
    segments, tests = compare_segments(
        (x for n in spec.data.segments for x in _levels(n, population, look, estimate)), look
    )
    enrolment = enrolment_of(population, spec.data.timezone)
    enrolments = [enrolment]
    if len(phases) > 1:
        enrolments = [enrolment_of(phase, spec.data.timezone) for phase in phases]
    checks = (
        steady_split(enrolments, _REMEDIES[spec.design]),
        multiple_arms(population.units.crossing, size_of(population), spec.data.unit is not None),
        *of_tables(spec, population),
        outlier_check(
            population,
            spec,
            effects,
            lambda fewer: look.judged(estimate(fewer, look)),
            summaries or {},
        ),
        segments_check(tests, spec.analysis.alpha),
    )
    stages = stages_of(population, enrolment, look, for_paths, len(effects))
    return Diagnostics(segments, tests, stages, checks)


def of_tables(spec: ExperimentSpec, population: Population) -> list[Check | None]:
    """The checks of how the rows and the events were logged."""
    rows = population.rows
    copies = duplicates.among_rows(spec, rows, population.units)
    return duplicates.as_one([unstated_unit(spec, rows), copies, *population.checks])


def _levels(
    name: str, population: Population, look: InterimAnalysis, estimate: Estimator
) -> Iterator[Segment]:
    label = population.units.covariates.categories[name]
    levels = population.units.table.tally(label, most=MOST_SEGMENT_LEVELS + 1)
    covariates = {
        metric: [other for other in names if other != name]
        for metric, names in population.covariates.items()
    }
    for level in sorted(levels, key=lambda level: (level is None, natural_order(level or ""))):
        part = subset(population, is_blank(label) if level is None else label.eq(text(level)))
        if size_of(part):
            effects = estimate(replace(part, covariates=covariates), look)
            yield Segment(name, level, size_of(part), tuple(effects))
