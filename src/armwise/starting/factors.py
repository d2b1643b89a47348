"""Whether a table holds a factorial experiment, and its factors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from armwise.data.survey import Profile, Survey
from armwise.spec.factorial import MOST_LEVELS
from armwise.starting import vocabulary as names
from armwise.starting.arms import Candidate, could_be_arms
from armwise.starting.draft import Draft
from armwise.starting.evidence import are_nested, combined, counts_of, determines, is_even
from armwise.text import listed, loose, natural_order

_RESERVED = ("arm", "share", "heldout")


@dataclass(frozen=True)
class Factors:
    levels: Mapping[str, list[str]]
    control: str | None  # the label of a group without any treatment
    reason: str


def find_factors(survey: Survey, found: list[Candidate]) -> Factors | None:
    possible = [
        item
        for item in survey.columns.values()
        if could_be_arms(item) and item.distinct <= MOST_LEVELS
        if loose(item.name) not in _RESERVED
    ]
    named = [item.column for item in found if item.is_named]
    random = [item.column for item in found if item.is_even and item.is_independent]
    options = [
        *((_parts_of(item.column, possible), "together they make up the arms") for item in found),
        (_sharing_a_control(possible), "they mark the same rows as the control"),
        (_blank_in_one_arm(possible, named), "they are evenly split in all but the control"),
        (named, "each is named like an arm"),
        ([] if named else random, "each has even shares and is unrelated to the other columns"),
    ]
    for columns, reason in options:
        chosen = _not_nested([item for item in possible if item in columns])
        if len(chosen) >= 2:
            control = _shared_label(chosen)
            levels = {
                item.name: in_order([x for x in survey.tally(item.name) if x and x != control])
                for item in chosen
            }
            if all(2 <= len(own) <= MOST_LEVELS for own in levels.values()):
                return Factors(levels, "control" if control == "" else control, reason)
    return None


def _parts_of(arm: Profile, possible: list[Profile]) -> list[Profile]:
    parts = [item for item in possible if item.distinct < arm.distinct and determines(arm, item)]
    # Stores that each have a country and a size are no factorial.
    parts = [item for item in parts if not names.says(item.name, names.TRAIT)]
    return parts if parts and combined(parts).max() + 1 >= 0.75 * arm.distinct else []


def _sharing_a_control(possible: list[Profile]) -> list[Profile]:
    marked = [x for x in possible if any(y and names.names_a_control(y) for y in x.labels)]
    marked = [item for item in marked if item.distinct > 2]
    return marked if marked and _shared_label(marked) else []


def _blank_in_one_arm(possible: list[Profile], named: list[Profile]) -> list[Profile]:
    """What only the treated can do is blank for the control too, but it is not evenly split."""
    found = []
    for item in (item for item in possible if None in item.labels):
        blank = item.codes == item.labels.index(None)
        of_arm = any(np.array_equal(blank, arm.codes == arm.codes[blank][0]) for arm in named)
        if of_arm and is_even(counts_of(item, ~blank)) and names.outcome_rank(item.name) is None:
            found.append(item)
    return found


def _shared_label(columns: list[Profile]) -> str | None:
    """A control's label, or "" for a blank, that each row has in all these columns or in none."""
    for label in set.intersection(*(set(item.labels) for item in columns)):
        if label is None or names.names_a_control(label):
            first, *rest = (item.codes == item.labels.index(label) for item in columns)
            if all(np.array_equal(first, rows) for rows in rest):
                return label or ""
    return None


def _not_nested(columns: list[Profile]) -> list[Profile]:
    """Without the columns that only repeat, or lump, the levels of another."""
    kept: list[Profile] = []
    for item in sorted(columns, key=lambda item: (-item.distinct, item.numbers is not None)):
        if not any(are_nested(item, other) for other in kept):
            kept.append(item)
    return [item for item in columns if item in kept]


def in_order(levels: Collection[str]) -> list[str]:
    """The likeliest baseline first."""
    try:
        return sorted(levels, key=float)
    except ValueError:
        return sorted(levels, key=lambda x: (names.level_rank(x), natural_order(x)))


def write_factors(draft: Draft, factors: Factors) -> None:
    section = draft.section("factors")
    (first, levels), *rest = factors.levels.items()
    doubt = (
        f"{listed(factors.levels, most=8)} are taken as factors because {factors.reason}. "
        "Effects are measured against each one's first level, so put today's level first."
    )
    section.guess(first, levels, doubt)
    for name, levels in rest:
        section.set(name, levels)
    if factors.control:
        draft.section("data").set("control", factors.control, "the group without any treatment")
    draft.section("factorial").offer("interactions", [[first, rest[0][0]]], "pairs to estimate")
