"""The arms that a factorial experiment launches."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from armwise.designs.factorial.arms import (
    PolicyArm,
    arms_output,
    levels_of,
    read_arms,
    runs_of,
    write_arms,
)
from armwise.designs.factorial.design_result import Design
from armwise.designs.factorial.fraction_choice import choose_fraction, space_of
from armwise.designs.factorial.fractions import quality
from armwise.designs.factorial.fractions.model import CandidateSet, Term
from armwise.designs.factorial.fractions.quality import (
    Aliased,
    Omitted,
    aliased_terms,
    choose_held_out,
    examined,
    inestimable,
    omitted_pairs,
    unlaunched,
)
from armwise.designs.factorial.fractions.regular import ASSURED_RUNS
from armwise.designs.factorial.fractions.search import Fraction, orthogonal
from armwise.designs.units.assignment import UnitAssignment
from armwise.designs.units.assignment_result import Alias, DesignArm, PartialAlias
from armwise.errors import ArmwiseError
from armwise.io.overwrite import Output, is_same_file, is_taken
from armwise.reduce.arms import match_label
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.spec.limits import MOST_ARMS
from armwise.stats.moments import Floats, Indices
from armwise.text import counted, joined, listed, quoted, some


@dataclass(frozen=True)
class PlannedArms:
    """The arms to launch, and the fraction that they come from."""

    arms: list[PolicyArm]  # with shares that add up to one
    space: CandidateSet
    fraction: Fraction | None  # None for a stored table


def planned_design(inputs: Inputs) -> PlannedArms:
    """The stored arms table if it exists, else the constructed design."""
    path = table_path(inputs)
    return _stored(inputs.spec, path) if path and path.exists() else construct(inputs.spec)


def table_path(inputs: Inputs) -> Path | None:
    table = inputs.spec.factorial.table
    return inputs.home / Path(table).expanduser() if table else None


def construct(spec: ExperimentSpec) -> PlannedArms:
    """The fitted arms, the baseline first; then the held-out arms; then the control, if any."""
    space = space_of(spec)
    fraction = choose_fraction(spec, space)
    runs, repeats = np.unique(fraction.runs, axis=0, return_counts=True)
    if lost := _inseparable(spec, space, runs):
        raise ArmwiseError(
            f"No arms were found that separate {listed(lost)} from the other effects. "
            "Loosen factorial.forbid, or drop those terms."
        )
    held_out = _held_out(spec, space, runs, repeats / repeats.sum())
    weights = [*repeats.tolist(), *[1] * len(held_out)]
    digits, total = len(str(len(weights))), sum(weights)
    arms = [
        PolicyArm(
            f"arm{index + 1:0{digits}}", tuple(run), weights[index] / total, index >= len(runs)
        )
        for index, run in enumerate([*runs.tolist(), *held_out.tolist()])
    ]
    if match_label(spec.data.control_name, [arm.name for arm in arms]):
        raise ArmwiseError(
            f"data.control = {quoted(spec.data.control)} is the name of a policy's arm. Here the "
            "control is a group without any treatment: rename it, or remove data.control."
        )
    return PlannedArms(_with_control(spec, arms), space, fraction)


def fitted(arms: Sequence[PolicyArm]) -> tuple[Indices, Floats]:
    """The runs that the model is fitted on, and their shares of those units."""
    own = [arm for arm in arms if arm.run is not None and not arm.held_out]
    shares = np.array([arm.share for arm in own])
    return runs_of(own), shares / shares.sum()


def term_name(spec: ExperimentSpec, term: Term) -> str:
    names = list(spec.factors)
    return " x ".join(names[factor] for factor in term)


def _inseparable(spec: ExperimentSpec, space: CandidateSet, runs: Indices) -> list[str]:
    terms = ((), *space.model.terms)
    return [term_name(spec, terms[term]) for term in inestimable(space.coding, runs) if term]


def _has_control(spec: ExperimentSpec) -> bool:
    return bool(spec.factorial.control_share or spec.data.control)


def _held_out(spec: ExperimentSpec, space: CandidateSet, runs: Indices, shares: Floats) -> Indices:
    candidates, wanted = unlaunched(space, runs), spec.factorial.held_out
    room = MOST_ARMS - len(runs) - _has_control(spec)
    if (wanted or 0) > room:
        raise ArmwiseError(
            f"With its held-out and control arms the design has more than {MOST_ARMS:,} arms, the "
            "most that an experiment may have. Lower factorial.arms or factorial.held_out."
        )
    if (wanted or 0) > len(candidates):
        raise ArmwiseError(
            f"factorial.held_out = {wanted}, but the design's {counted(len(runs), 'arm')} leave "
            f"{len(candidates)} of the policies unlaunched. Lower it, or lower factorial.arms."
        )
    count = min(1, room, len(candidates)) if wanted is None else wanted
    return choose_held_out(candidates, omitted_pairs(space, runs, shares) if count else None, count)


def _with_control(spec: ExperimentSpec, arms: list[PolicyArm]) -> list[PolicyArm]:
    """Unless its share is set, the control is as large as the average arm."""
    name = spec.data.control_name
    is_listed = any(arm.run is None or match_label(name, [arm.name]) for arm in arms)
    if is_listed or not _has_control(spec):
        return arms
    share = spec.factorial.control_share or 1 / (len(arms) + 1)
    scaled = [replace(arm, share=arm.share * (1 - share)) for arm in arms]
    return [*scaled, PolicyArm(name, None, share)]


def _stored(spec: ExperimentSpec, path: Path) -> PlannedArms:
    arms, space = read_arms(spec, path, Path()), space_of(spec)
    table = f"the arms table {quoted(path.name)}"
    redo = f"If no test has run on it, replace it: armwise assign FILE --out {path.name} --force."
    for arm in arms:
        if arm.run is not None and not space.allows(np.array([arm.run]))[0]:
            raise ArmwiseError(
                f"In {table}, {quoted(arm.name)} is {listed(levels_of(spec, arm.run).values())}, "
                f"which factorial.forbid rules out. {redo}"
            )
    if lost := _inseparable(spec, space, fitted(arms)[0].reshape(-1, len(spec.factors))):
        raise ArmwiseError(
            f"The fitted arms in {table} cannot separate {listed(lost)} from the other effects. "
            f"Add arms to it, or drop those terms. {redo}"
        )
    return PlannedArms(_with_control(spec, arms), space, None)


_MOST_PARTIAL, _MOST_NAMED = 20, 4
_TITLES = {
    "full": "Full factorial",
    "regular": "Regular fraction",
    "plackett-burman": "Plackett-Burman design",
    "taguchi": "Taguchi array",
    "orthogonal-array": "Orthogonal array",
    "d-optimal": "D-optimal design",
    "crossed": "Inner array crossed with the noise factors",
    "stored": "Stored arms table",
}


def describe(spec: ExperimentSpec, design: PlannedArms) -> Design:
    """The design's resolution, efficiency and aliases."""
    space, fraction = design.space, design.fraction
    runs, shares = fitted(design.arms)
    words = quality.pattern(space.model.levels, runs, shares)
    resolution = quality.shortest_word(words)
    omitted = omitted_pairs(space, runs, shares)
    exposed, unseen = _visibility(spec, design, omitted) if omitted else ([], [])
    construction = fraction.construction if fraction else "stored"
    is_assured = bool(fraction and fraction.is_least_aberration)
    return Design(
        name=spec.name,
        construction=construction,
        description=_TITLES[construction] + (" of minimum aberration" if is_assured else ""),
        policies=space.model.policy_count,
        parameters=space.coding.width,
        orthogonal=quality.is_orthogonal(space.coding, runs, shares),
        minimum_aberration=is_assured,
        resolution=None if resolution == 2 else resolution,
        word_lengths={str(length): count for length, count in enumerate(words[1:], 2)},
        d_efficiency=quality.d_efficiency(space.coding, runs, shares),
        arms=tuple(arm_record(spec, arm) for arm in design.arms),
        aliases=tuple(_alias(spec, a) for a in aliased_terms(space, omitted)) if omitted else (),
        exposed=tuple(exposed),
        unseen=tuple(unseen),
        notes=(*_design_notes(spec, design, resolution, omitted), *_setting_notes(spec, design)),
    )


def arm_record(spec: ExperimentSpec, arm: PolicyArm) -> DesignArm:
    levels = {} if arm.run is None else levels_of(spec, arm.run)
    return DesignArm(arm=arm.name, levels=levels, share=arm.share, held_out=arm.held_out)


def _visibility(
    spec: ExperimentSpec, design: PlannedArms, omitted: Omitted
) -> tuple[list[str], list[str]]:
    held_out = runs_of([arm for arm in design.arms if arm.held_out]).reshape(-1, len(spec.factors))
    exposed = omitted.exposed_by(held_out).any(axis=0)
    hidden = ~exposed & ~omitted.misfit
    if design.space.model.forbidden:
        # There is nothing to miss in an interaction that only forbidden policies would show.
        hidden &= omitted.exposed_by(examined(design.space.candidates, omitted)).any(axis=0)
    names = np.array([term_name(spec, pair) for pair in omitted.pairs], dtype=object)
    return names[exposed].tolist(), names[hidden].tolist()


def _alias(spec: ExperimentSpec, aliased: Aliased) -> Alias:
    term = term_name(spec, aliased.term)
    complete = [term_name(spec, pair) for pair in aliased.complete]
    partial = [
        PartialAlias(term=term_name(spec, pair), weight=weight)
        for pair, weight in aliased.partial[:_MOST_PARTIAL]
    ]
    claims = [f"cannot be told apart from {some(complete, _MOST_NAMED)}"] if complete else []
    if partial:
        shown = [f"{item.term} ({item.weight:.0%})" for item in partial]
        claims.append(f"takes up part of {some(shown, _MOST_NAMED, total=len(aliased.partial))}")
    return Alias(
        term=term,
        estimated=aliased.is_estimated,
        complete=tuple(complete),
        partial=tuple(partial),
        partial_count=len(aliased.partial),
        message=f"{term} {'; it also '.join(claims)}.",
    )


def _design_notes(
    spec: ExperimentSpec, design: PlannedArms, resolution: int | None, omitted: Omitted | None
) -> Iterator[str]:
    model, fraction = design.space.model, design.fraction
    if resolution is None:
        yield "Every combination of levels is fitted, so the design has no resolution to state."
    if resolution == 2:
        yield (
            "The factors are not orthogonal, so the design has no resolution. The regression "
            "still separates their effects."
        )
    is_two_level = fraction and fraction.construction == "regular" and max(model.levels) == 2
    if fraction and is_two_level and not fraction.is_least_aberration:
        is_large = len(fraction.runs) > ASSURED_RUNS
        cause = f"above {ASSURED_RUNS} arms" if is_large else "with these interactions"
        yield f"Minimum aberration is not assured {cause}; this is the best that a search found."
    if fraction and fraction.construction == "d-optimal" and len(fraction.runs) <= ASSURED_RUNS:
        sizes = range(len(fraction.runs) + 1, 2 * len(fraction.runs) + 1)
        larger = next((size for size in sizes if orthogonal(design.space, size)), None)
        if larger and not model.forbidden:
            yield f"With arms = {larger}, the design would be orthogonal."
    if lost := [term_name(spec, term) for term in design.space.lost]:
        yield f"{listed(lost)} can be estimated only among the combinations that are allowed."
    count = len(model.levels)
    if omitted is None and sum(len(term) == 2 for term in model.terms) < count * (count - 1) // 2:
        yield "The undeclared interactions are too many to trace, so their aliases are not listed."
    if not any(arm.run == (0,) * count for arm in design.arms):
        yield "The baseline policy is not an arm, so its value will come from the model."


def _setting_notes(spec: ExperimentSpec, design: PlannedArms) -> Iterator[str]:
    settings, (runs, _) = spec.factorial, fitted(design.arms)
    if design.fraction is None:
        keys = ("arms", "resolution", "array", "noise", "held_out", "control_share")
        if stated := [key for key in keys if getattr(settings, key) not in (None, ())]:
            yield (
                f"The arms come from {quoted(settings.table)}. A change to {joined(stated, 'or')} "
                "takes effect only when --out and --force write that table anew."
            )
    elif len(runs) < len(design.fraction.runs):
        yield (
            f"The design's {len(design.fraction.runs):,} runs make {counted(len(runs), 'arm')}: "
            "a repeated policy is one arm with a larger share."
        )
    elif len(runs) < (settings.arms or 0):
        yield f"Only {counted(len(runs), 'arm')} of the {settings.arms:,} are needed."


class FactorialAssignment(UnitAssignment):
    """Chooses the arms to launch; given units, assigns them to those arms."""

    @cached_property
    def _planned(self) -> PlannedArms:
        return planned_design(self.inputs)

    @cached_property
    def _arms(self) -> dict[str, DesignArm]:
        return {arm.name: arm_record(self.spec, arm) for arm in self._planned.arms}

    def weights(self) -> dict[str, float]:
        return {arm.name: arm.share for arm in self._planned.arms}

    def arms(self) -> Sequence[DesignArm]:
        return list(self._arms.values())

    def levels_for(self, unit: object) -> dict[str, str] | None:
        arm = self.arm_for(unit, None)
        return None if arm is None else dict(self._arms[arm].levels)

    def output(self, units: object) -> Output:
        return arms_output(self.spec) if units is None else super().output(units)

    def draw(self, units: object, path: Path | None, force: bool) -> Any:
        if units is None:
            return self._draw_arms(path, force)
        self.require_name()
        aliases = describe(self.spec, self._planned).aliases
        found = super().draw(units, path, force)
        notes = found.notes
        if self._planned.fraction:
            notes += (
                "The arms are not stored. Write them with --out and no --units, and name that "
                "file as factorial.table, so that the analysis knows their shares.",
            )
        return replace(found, aliases=aliases, notes=notes)

    def _draw_arms(self, out: Path | None, force: bool) -> Design:
        """The stored design, or a new one if none is stored or `out` is where it is stored."""
        spec, table = self.spec, table_path(self.inputs)
        is_own = bool(out and table and is_same_file(out, table))
        design = construct(spec) if is_own else self._planned
        record = describe(spec, design)
        if out is None:
            return record
        if force or not is_taken(out):
            write_arms(spec, design.arms, out)
        elif not _holds(spec, out, design.arms):
            raise ArmwiseError(
                f"{quoted(out)} exists, and does not hold these arms. "
                "Choose another name, or use --force if no test has run on it."
            )
        if design.fraction is None or is_own:
            return record
        advice = "To fix these arms for the test, name the new file as table under [factorial]."
        return replace(record, notes=(*record.notes, advice))


def _holds(spec: ExperimentSpec, path: Path, arms: Sequence[PolicyArm]) -> bool:
    try:
        stored = {arm.name: arm for arm in read_arms(spec, path, Path())}
    except ArmwiseError:
        return False
    return len(stored) == len(arms) and all(
        (old := stored.get(arm.name))
        and replace(old, share=arm.share) == arm
        and math.isclose(old.share, arm.share)
        for arm in arms
    )
