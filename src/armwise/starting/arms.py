"""Which column was randomised, which arm is the control, and how units were split."""

from collections.abc import Mapping
from dataclasses import dataclass

from armwise.data.survey import Profile, Survey
from armwise.results.figures import percent
from armwise.starting import vocabulary as names
from armwise.starting.draft import Draft, Section
from armwise.starting.evidence import are_linked, are_nested, counts_of, is_even
from armwise.stats.balance import goodness_of_fit
from armwise.text import counted, joined, listed, loose, quoted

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
