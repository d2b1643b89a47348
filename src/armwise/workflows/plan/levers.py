"""Variance reduction in a plan: what covariates, strata and a cap save, or would save."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.numbers import as_numbers
from armwise.io.sources import Column, Source, column_names
from armwise.reduce.filters import open_chosen
from armwise.reduce.rows import wanted_columns
from armwise.results.plan import CandidateCovariate, Lever
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.sql.expressions import call, count_distinct, count_rows, count_where
from armwise.sql.table import ColumnType, Projection
from armwise.stats.inference import NotEstimableError
from armwise.text import joined, loose
from armwise.workflows.plan.power import PowerProblem
from armwise.workflows.plan.sizing import SolvedSize, with_target_effect

USUAL_CAP = 0.99
_MOST_COLUMNS, _MOST_LABELS, _MOST_NAMED = 30, 50, 5
_MOST_CHANGING, _LEAST_SUGGESTED = 0.01, 0.05
# Nothing known before a test predicts its outcome this well.
_COPY = 0.98


@dataclass(frozen=True)
class Alternatives:
    """What other covariates, or adding or removing the cap, would do to one metric."""

    candidates: tuple[CandidateCovariate, ...] = ()  # the best first
    other_cap: float | None = None  # the variance, over the present one
    other_skewness: float | None = None  # with that other cap


TriedAlternatives = tuple[dict[str, Alternatives], list[str]]  # by metric; and notes


class VarianceChoice(NamedTuple):
    lever: str
    detail: str
    in_use: bool
    reversed: PowerProblem  # with that one choice made the other way


def usual_choices(
    problem: PowerProblem,
    adjusted_for: set[str],
    strata: Collection[str],
    without: Callable[[set[str]], PowerProblem],
    alternatives: Alternatives,
) -> Iterator[VarianceChoice]:
    """Covariates, strata and the cap. `without` gives the problem with some covariates dropped."""
    own_strata = adjusted_for & set(strata)
    for lever, names in (("covariates", adjusted_for - own_strata), ("strata", own_strata)):
        with suppress(NotEstimableError):
            if names:
                yield VarianceChoice(lever, joined(sorted(names)), True, without(names))
    for best in alternatives.candidates[:1]:
        other = problem.with_variance(1 - best.variance_removed)
        yield VarianceChoice("covariates", best.column, False, other)
    if factor := alternatives.other_cap:
        cap = problem.metric.cap
        other = problem.with_variance(factor, skewness=alternatives.other_skewness)
        yield VarianceChoice("cap", f"{cap or USUAL_CAP:g}", cap is not None, other)


def levers_of(
    problems: Sequence[PowerProblem],
    solved: SolvedSize,
    choices: Callable[[PowerProblem], Iterable[VarianceChoice]],
) -> Iterator[Lever]:
    """For the primary metrics and the one that decides, each in its hardest comparison."""
    aimed: dict[str, list[PowerProblem]] = {}
    for problem in problems:
        is_main = problem.metric.role == "primary" or problem.name == solved.lead.name
        if (
            is_main
            and problem.comparison.decides_size
            and (own := with_target_effect(problem, solved))
        ):
            aimed.setdefault(problem.name, []).append(own)
    for comparisons in aimed.values():
        hardest = max(comparisons, key=lambda one: one.units(solved.size.days) or 0)
        for name, detail, in_use, other in choices(hardest):
            lever = lever_of(name, detail, in_use, hardest, other, solved)
            if lever and (in_use or lever.share_saved >= _LEAST_SUGGESTED):
                yield lever


def lever_of(
    lever: str,
    detail: str,
    in_use: bool,
    problem: PowerProblem,
    other: PowerProblem,
    solved: SolvedSize,
) -> Lever | None:
    pair = (problem, other) if in_use else (other, problem)
    fewer, more = (one.units(solved.size.days) for one in pair)
    if not (fewer and more):
        return None
    sooner, later = (one.exact_days() if one.traffic else None for one in pair)
    return Lever(
        metric=problem.name,
        lever=lever,
        detail=detail,
        in_use=in_use,
        units_saved=more - fewer,
        share_saved=1 - fewer / more,
        days_saved=later - sooner if sooner and later else None,
    )


def try_alternatives(
    inputs: Inputs, attempt: Callable[[list[str]], TriedAlternatives]
) -> TriedAlternatives:
    """Call `attempt` with the history's unused columns. A failure costs only the advice."""
    where = inputs.history
    try:
        header = column_names(
            where.source, wanted_columns(inputs.spec, {}), where.folder, where.key
        )
        # A table without names is a stream, which may not bear a second reading.
        return attempt(_unused_columns(inputs, header)) if header else ({}, [])
    except ArmwiseError as error:
        return {}, [f"No other covariates or caps were tried. {error.args[0]}"]
    except MemoryError:  # a cap's exact quantile cannot spill to disk
        return {}, ["No other covariates or caps were tried, for lack of memory."]


def best_candidates(removed: Mapping[str, float], least: float) -> tuple[CandidateCovariate, ...]:
    """The columns that remove the largest shares of the variance, and at least `least`."""
    found = [
        CandidateCovariate(column=column, variance_removed=share)
        for column, share in removed.items()
        if least <= share < _COPY
    ]
    return tuple(sorted(found, key=lambda item: -item.variance_removed)[:_MOST_NAMED])


def _unused_columns(inputs: Inputs, header: list[str]) -> list[str]:
    """The columns that the experiment does not name, and that hold one value for each unit."""
    spec, where = inputs.spec, inputs.history
    wanted = wanted_columns(spec, {})
    described = {loose(name) for name in (*spec.features, *spec.data.categorical)} - {
        loose(name) for name in spec.covariates
    }
    taken = {loose(name) for name in (*wanted, *spec.factors, spec.data.arm or "", "")} - described
    spellings = [loose(name) for name in header]
    names = [
        name
        for name, spelling in zip(header, spellings, strict=True)
        if spelling not in taken and spellings.count(spelling) == 1 and not _is_named_as_id(name)
    ][:_MOST_COLUMNS]
    if not names:
        return []
    wanted |= dict.fromkeys(names, where.key)
    with open_chosen(where.source, wanted, spec.data, where.folder, where.key) as (source, _):
        return [name for name in names if _describes_units(source, source.columns[name], spec)]


def _is_named_as_id(name: str) -> bool:
    return bool(re.search(r"(?i:(^|[\W_])(u?u?id|key|index)$|^unnamed)|[a-z]I[dD]$", name))


def _describes_units(source: Source, column: Column, spec: ExperimentSpec) -> bool:
    if column.kind in (ColumnType.TIME, ColumnType.INSTANT, ColumnType.OTHER):
        return False
    table = source.table
    try:
        value = as_numbers(source, column, spec.data.decimal)
    except ArmwiseError as error:
        value = as_labels(column)
        if getattr(error, "mostly_numbers", False):
            return False
        if table.summarize([count_distinct(value)])[0] > _MOST_LABELS:
            return False
    if spec.data.unit is None:
        return True
    # A column that changes within a unit is one of its rows' outcomes.
    by_unit = Projection("screen")
    changes = by_unit.add(call("MIN", value).neq(call("MAX", value)))
    units = by_unit.of(table, by=[source.columns[spec.data.unit].value])
    changing, count = units.summarize([count_where(changes), count_rows()])
    return bool(changing <= _MOST_CHANGING * count)
