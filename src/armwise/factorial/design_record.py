"""A design's properties, measured on its finished arms and put into words."""

from collections.abc import Iterator

import numpy as np

from armwise.common.factors import PolicyArm, levels_of, runs_of
from armwise.factorial.design import Design, fitted, term_name
from armwise.results.design import Alias, DesignArm, FactorialDesign, PartialAlias
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.fractions import quality
from armwise.stats.fractions.aberration import ASSURED_RUNS
from armwise.stats.fractions.aliasing import Aliased, Omitted, aliased_terms, omitted_pairs
from armwise.stats.fractions.fraction import orthogonal
from armwise.stats.fractions.held_out import examined
from armwise.text import counted, joined, listed, quoted, some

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


def describe(spec: ExperimentSpec, design: Design) -> FactorialDesign:
    space, fraction = design.space, design.fraction
    runs, shares = fitted(design.arms)
    words = quality.pattern(space.model.levels, runs, shares)
    resolution = quality.shortest_word(words)
    omitted = omitted_pairs(space, runs, shares)
    exposed, unseen = _visibility(spec, design, omitted) if omitted else ([], [])
    construction = fraction.construction if fraction else "stored"
    is_assured = bool(fraction and fraction.is_least_aberration)
    return FactorialDesign(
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
    spec: ExperimentSpec, design: Design, omitted: Omitted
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
    spec: ExperimentSpec, design: Design, resolution: int | None, omitted: Omitted | None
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


def _setting_notes(spec: ExperimentSpec, design: Design) -> Iterator[str]:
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
