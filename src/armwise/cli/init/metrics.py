"""Which columns are outcomes, and which may be adjusted for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from armwise.cli.init import evidence as names
from armwise.cli.init.draft import Draft, Section
from armwise.cli.init.evidence import are_linked, determines
from armwise.cli.init.survey import Profile, Survey
from armwise.cli.init.units import holds_times
from armwise.errors import ArmwiseError
from armwise.text import counted, listed, loose, quoted

_MOST_METRICS, _MOST_COVARIATES, _MOST_LEVELS = 12, 20, 50
_HEAD_COUNTS = ("users", "visitors", "customers", "n", "nusers", "numusers", "usercount")


@dataclass(frozen=True)
class Columns:
    outcomes: list[str]  # the primary one first
    others: list[str]  # numbers that may be outcomes too
    before: list[str]  # plainly named as from before the test
    traits: list[str]  # that may describe a unit before the test


def sort_columns(survey: Survey, taken: Collection[str], arms: Sequence[str]) -> Columns:
    """`taken` are the columns of the design, of which `arms` were randomised."""
    randomised = [survey.columns[name] for name in arms]

    def is_free(item: Profile) -> bool:
        if item.name in taken or holds_times(item) or names.names_an_id(item.name):
            return False
        is_outcome = names.outcome_rank(item.name) is not None
        return is_outcome or not (
            item.distinct == 1 or any(determines(a, item) for a in randomised)
        )

    free = [item for item in survey.columns.values() if is_free(item)]
    before = [item.name for item in free if names.is_before(item.name, survey.columns)]
    numeric = [x.name for x in free if (x.numbers is not None or x.is_faulty)]
    numeric = [name for name in numeric if name not in before]
    ranks = {name: rank for name in numeric if (rank := names.outcome_rank(name)) is not None}
    others = [
        x for x in numeric if x not in ranks and not names.says(x, names.TRAIT | names.EARLIER)
    ]
    # Tables tend to end in their outcome.
    outcomes = sorted(ranks, key=ranks.__getitem__)[:_MOST_METRICS] or others[-1:]
    usable = [
        item
        for item in free
        if item.name not in (*ranks, *outcomes) and not item.is_faulty
        if item.numbers is not None or item.distinct <= _MOST_LEVELS
    ]
    traits = [x.name for x in usable if not any(are_linked(arm, x) for arm in randomised)]
    return Columns(
        outcomes,
        [name for name in (*ranks, *others) if name not in outcomes],
        [item.name for item in usable if item.name in before][:_MOST_COVARIATES],
        [name for name in traits if name not in before][:_MOST_COVARIATES],
    )


def head_count(survey: Survey) -> str | None:
    """In a table of totals, such as a row per day and arm, the column that counts users."""
    counts = (item.name for item in survey.columns.values() if item.numbers is not None)
    return next((name for name in counts if loose(name) in _HEAD_COUNTS), None)


def write_metrics(
    draft: Draft, survey: Survey, columns: Columns, safe: list[str], per: str | None
) -> None:
    """`safe` are the covariates to turn on. `per` divides each outcome, in a table of totals."""
    offered = [name for name in (*columns.before, *columns.traits) if name not in safe]
    for name in columns.outcomes:
        section, is_primary = draft.section("metrics", name), name == columns.outcomes[0]
        is_total = per and not names.says(name, names.AVERAGE)
        kind, value = ("ratio", [name, per]) if is_total else ("mean", name)
        better = "lower" if names.is_better_lower(name) else "higher"
        flaw = flaw_of(survey, name)
        if flaw and not flaw.choice and not is_primary:
            section.guess(kind, value, f"Left out. {flaw.message}", is_on=False)
            section.offer("role", "secondary")
            continue
        if is_primary:
            doubt = f"The verdict rests on {quoted(name)}, and takes {better} as better."
            doubt += f" Each row is read as totals over its {quoted(per)}." if is_total else ""
            doubt += f" {flaw.message}" if flaw and not flaw.key else ""
            section.guess(kind, value, doubt)
        else:
            section.set(kind, value)
            section.set("role", "secondary", 'or "primary", or "guardrail"')
        if is_primary or better == "lower":
            section.set("better", better)
        write_remedy(draft, section, flaw)
        _write_covariates(section, safe, offered if is_primary else [])
    if columns.others:
        section = draft.section("metrics", columns.others[0])
        rest = columns.others[1:]
        more = f" Likewise {listed(rest)}." if rest else ""
        section.offer("mean", columns.others[0], f"If this is an outcome too.{more}")
        section.offer("role", "secondary")


def _write_covariates(section: Section, safe: list[str], offered: list[str]) -> None:
    if safe:
        section.set("covariates", safe, "named as from before the test")
    if offered:
        advice = (
            "Covariates shorten a test, but one that the test can have changed biases it. Keep "
            f"only those fixed before exposure{', in place of the line above' * bool(safe)}."
        )
        section.offer("covariates", [*safe, *offered], advice)


@dataclass(frozen=True)
class Flaw:
    message: str
    key: str | None = None  # the setting that mends it; None if only the data can
    choice: str | None = None  # its value, if that is plain


def flaw_of(survey: Survey, name: str) -> Flaw | None:
    try:
        blanks, zeros = survey.blanks_and_zeros(name)
    except ArmwiseError as error:
        return Flaw(str(error), "decimal" if "set decimal" in str(error) else None)
    if not blanks:
        return None
    seen = f"{quoted(name)} is blank in {counted(blanks, 'row')}"
    # A join leaves the spend of those who bought nothing blank; no delay is blank for being zero.
    is_total = names.says(name, names.MONEY | names.SUCCESS | names.ACTIVITY)
    if zeros > 10 * blanks or (not is_total and (zeros or names.says(name, names.MEASURE))):
        advice = 'which are left out. If a blank means 0, write "zero".'
        return Flaw(f"{seen}, {advice}", "missing", "drop")
    return Flaw(f'{seen}. Write missing = "zero" if that means 0, or "drop" if unknown.', "missing")


def write_remedy(draft: Draft, section: Section, flaw: Flaw | None) -> None:
    if flaw and flaw.key and flaw.choice:
        section.guess(flaw.key, flaw.choice, flaw.message)
    elif flaw and flaw.key:
        (draft.section("data") if flaw.key == "decimal" else section).ask(flaw.key, flaw.message)
