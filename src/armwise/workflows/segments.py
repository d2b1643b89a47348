"""The effects within each segment, and whether they really differ."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from armwise.designs.units.population import Estimator, Population, size_of, subset
from armwise.reduce.rows import MOST_SEGMENT_LEVELS
from armwise.results.analysis import Check, Segment, SegmentTest
from armwise.results.figures import p_phrase
from armwise.results.verdict import finding_of
from armwise.sql.expressions import is_blank, text
from armwise.stats.readings import all_equal
from armwise.stats.sequential import benjamini_hochberg
from armwise.text import natural_order, quoted
from armwise.workflows.interim import InterimAnalysis


def by_segment(
    population: Population, look: InterimAnalysis, estimate: Estimator
) -> tuple[tuple[Segment, ...], tuple[SegmentTest, ...]]:
    found = {
        name: list(_levels(name, population, look, estimate)) for name in look.stated.data.segments
    }
    tests = [test for levels in found.values() for test in _tests(levels, look)]
    adjusted = benjamini_hochberg([test.p_value for test in tests])
    return (
        _corrected([level for levels in found.values() for level in levels], look),
        tuple(replace(test, p_adjusted=p) for test, p in zip(tests, adjusted, strict=True)),
    )


def segments_check(tests: Sequence[SegmentTest], alpha: float) -> Check | None:
    """A finding, so it never fails."""
    if not tests:
        return None
    worst = min(tests, key=lambda test: test.p_value)
    p = p_phrase(worst.p_adjusted)
    if worst.p_adjusted >= alpha:
        message = f"No effect clearly differs among the segments ({p})."
        return Check("segments", "pass", message, worst.p_adjusted, worst.df)
    message = (
        f"The effect of {quoted(worst.arm)} on {worst.metric} differs by {worst.segment} ({p})."
    )
    return Check("segments", "warn", message, worst.p_adjusted, worst.df)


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


def _tests(levels: Sequence[Segment], look: InterimAnalysis) -> Iterator[SegmentTest]:
    for alike in zip(*(level.effects for level in levels), strict=True):
        readings = list(filter(None, map(look.reading, alike)))
        if len(readings) > 1:
            test, effect = all_equal(readings), alike[0]
            p_value = look.p_value(test.p_value)
            yield SegmentTest(
                levels[0].segment, effect.metric, effect.arm, test.df, p_value, p_value
            )


def _corrected(segments: Sequence[Segment], look: InterimAnalysis) -> tuple[Segment, ...]:
    """All segments' effects are one family."""
    seen = [list(map(look.seen, segment.effects)) for segment in segments]
    p_values = [e.p_value for effects in seen for e in effects if e.p_value is not None]
    adjusted = iter(benjamini_hochberg(p_values))
    for effects in seen:
        for index, effect in enumerate(effects):
            if effect.p_value is not None:
                effect = replace(effect, p_adjusted=next(adjusted))
                finding = finding_of(effect, look.stated.analysis.alpha)
                effects[index] = replace(effect, finding=finding)
    return tuple(
        replace(segment, effects=tuple(effects))
        for segment, effects in zip(segments, seen, strict=True)
    )
