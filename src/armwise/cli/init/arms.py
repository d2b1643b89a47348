"""Which column was randomised, which arm is the control, and how units were split."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from armwise.cli.init import evidence as names
from armwise.cli.init.draft import Draft, Section
from armwise.cli.init.evidence import (
    are_linked,
    are_nested,
    combined,
    counts_of,
    determines,
    is_even,
)
from armwise.cli.init.survey import Profile, Survey
from armwise.results.figures import percent
from armwise.spec.factorial import MOST_LEVELS
from armwise.stats.balance import goodness_of_fit
from armwise.text import counted, joined, listed, loose, natural_order, quoted

_ENOUGH = 2
_TESTS = ("experiment", "experimentid", "experimentname", "experimentkey", "testid", "testname")
# Lost units can turn an even split into 60/40, so only plainly unequal plans are recognised.
_ROUND_PLANS = ((2, 1), (70, 30), (75, 25), (80, 20), (85, 15), (90, 10), (95, 5), (98, 2), (99, 1))


@dataclass(frozen=True)
class Candidate:
    column: Profile
    is_named: bool = False  # as an arm, by its own name or its labels
    is_even: bool = False
    is_independent: bool = False
    score: int = 0
    is_switched: bool = False


def candidates(survey: Survey) -> list[Candidate]:
    """The columns that may have been randomised, the likeliest first."""
    # A test changes outcomes, so a link with one says nothing against a column.
    others = [item for item in survey.columns.values() if names.outcome_rank(item.name) is None]
    found = [_judged(item, others) for item in survey.columns.values() if could_be_arms(item)]
    return sorted(
        (item for item in found if item.score >= _ENOUGH),
        key=lambda item: (not item.is_named, -item.score, -item.column.distinct),
    )


def could_be_arms(item: Profile) -> bool:
    labels = [label for label in item.labels if label is not None]
    return len(labels) >= 2 and not item.is_time and 2 * len(labels) <= max(len(item.codes), 4)


def _judged(item: Profile, others: list[Profile]) -> Candidate:
    labels = [label for label in item.labels if label is not None]
    is_outcome = names.outcome_rank(item.name) is not None and item.numbers is not None
    # treatment_cost holds amounts, not arms.
    by_name = names.says(item.name, names.ARM) and not (is_outcome and item.distinct > 2)
    by_name = by_name and not names.says(item.name, names.EARLIER)
    by_control, by_labels = any(map(names.names_a_control, labels)), names.look_like_arms(labels)
    is_named = by_name or by_control
    score = 3 * by_name + 3 * by_control + by_labels + names.says(item.name, names.MAYBE_ARM)
    described = names.says(item.name, names.TRAIT | names.EARLIER | names.TIME)
    if not is_named and (is_outcome or described or names.names_an_id(item.name)):
        score -= 2
    even = is_even(counts_of(item), slack=0.1 if score > 0 else 0.0)
    independent = (even or score > 0) and not any(
        are_linked(item, other) and not are_nested(item, other) for other in others
    )
    return Candidate(item, is_named, even, independent, score + even + independent)


def write_arm(draft: Draft, survey: Survey, found: list[Candidate]) -> None:
    best, data = found[0], draft.section("data")
    name, rows = best.column.name, survey.tally(best.column.name)
    labels = [label for label in rows if label is not None]
    rivals = [c.column.name for c in found[1:] if not are_nested(c.column, best.column)]
    doubts = []
    if not best.is_named:
        signs = {"its shares are even": best.is_even}
        signs["it is unrelated to the other columns"] = best.is_independent
        signs["it changes only between windows of time"] = best.is_switched
        reasons = [sign for sign, is_seen in signs.items() if is_seen] or ["of its labels"]
        doubts += [f"{quoted(name)} is taken as the randomised column because {joined(reasons)}."]
    if rivals:
        doubts += [f"{listed(rivals, most=5)} may have been randomised too."]
    for other in survey.columns.values():
        if loose(other.name) in _TESTS and other.distinct > 1 and other is not best.column:
            doubts += [f"If {quoted(other.name)} tells several tests apart, keep the rows of one."]
    if None in rows:
        doubts += [f"It is blank in {counted(rows[None], 'row')}; remove or fill in those."]
    if doubts:
        data.guess("arm", name, " ".join(doubts))
    else:
        data.set("arm", name, "which variant each row got")
    if control := names.clear_control(name, labels):
        data.set("control", control, "the arm that the others are compared with")
    else:
        data.ask("control", f"The arm to compare the others with: {listed(labels, 'or')}.")


def write_split(split: Section, units: Mapping[str, int]) -> None:
    """The observed shares never become the plan, which would blind the check for lost units."""
    counts, total = list(units.values()), sum(units.values())
    if len(counts) < 2 or goodness_of_fit(counts, [1.0] * len(counts)).p_value >= 0.01:
        return
    seen = "/".join(percent(count / total) for count in counts[:8]) + "/..." * (len(counts) > 8)
    plan = _round_plan(counts)
    doubt = f"The arms hold {seen} of the units. "
    if plan:
        doubt += f"That fits a plan of {'/'.join(map(str, plan))}; if yours differed, correct it."
    else:
        doubt += "Unless you state the planned shares here, the analysis reports lost units."
    for number, (label, share) in enumerate(zip(units, plan or [1] * len(counts), strict=True)):
        if not number:
            split.guess(label, share, doubt, is_on=bool(plan))
        else:
            (split.set if plan else split.offer)(label, share)


def _round_plan(counts: list[int]) -> list[int] | None:
    """One arm against the rest, which are equal."""
    rest = len(counts) - 1
    pairs = {pair for a, b in _ROUND_PLANS for pair in ((a, b), (b, a))}
    pairs |= {(a * rest, b) for a, b in (*pairs, (1, 1)) if rest > 1}
    plans = [
        [own if index == odd else other for index in range(len(counts))]
        for odd in {counts.index(max(counts)), counts.index(min(counts))}
        for own, other in sorted(pairs)
        if max(own, other) >= 2 * min(own, other)
    ]
    best = max(plans, key=lambda plan: goodness_of_fit(counts, plan).p_value)
    return best if goodness_of_fit(counts, best).p_value >= 0.01 else None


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
