"""Which column identifies what was randomised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from armwise.data.grouping import Nesting, nesting
from armwise.data.labels import as_labels
from armwise.data.sql import Expr, call, column
from armwise.data.survey import Profile, Survey
from armwise.starting import vocabulary as names
from armwise.starting.draft import Section
from armwise.starting.evidence import agreement, combined
from armwise.text import counted, natural_order, quoted

# Chance would not keep this many further rows in their unit's arm.
_CONVINCING_REPEATS = 10
_FEWEST_HISTORY_UNITS = 20


@dataclass(frozen=True)
class Unit:
    name: str
    nesting: Nesting

    @property
    def is_person(self) -> bool:
        return names.names_an_id(self.name) and names.says(self.name, names.PERSON)

    @property
    def keeps_its_arm(self) -> bool:
        """A few units in several arms are a fault for the analysis to report."""
        found = self.nesting
        if names.names_an_id(self.name) and found.mixed <= 0.2 * found.repeated:
            return True
        if self.is_person:
            return found.mixed <= 0.2 * found.groups
        return found.repeats >= _CONVINCING_REPEATS and found.mixed <= 0.1 * found.repeated


def possible_units(survey: Survey, arms: Sequence[str]) -> list[Unit]:
    """Ids, and any other column within whose values the arm stays the same."""
    codes = combined(survey.columns[name] for name in arms) if arms else None
    fewest = _FEWEST_HISTORY_UNITS if codes is None else int(codes.max()) + 2

    def is_possible(item: Profile) -> bool:
        if item.name in arms or item.distinct < min(fewest, len(item.codes)):
            return False
        if names.names_an_id(item.name):
            return not item.is_fractional and not item.is_time
        if codes is None or item.is_fractional or item.is_faulty:
            return False
        if item.numbers is not None and names.outcome_rank(item.name) is not None:
            return False
        alike = agreement(item, codes)
        return alike > 0.7 if alike is not None else survey.rows > len(codes) and not item.is_time

    return [
        Unit(name, nesting(survey.source.table, survey.value(name), survey.key(arms or [name])))
        for name, item in survey.columns.items()
        if is_possible(item)
    ]


def randomised_unit(units: list[Unit]) -> Unit | None:
    """The largest grouping that keeps its arm: stores before their users, users before visits."""

    def size(unit: Unit) -> tuple[float, bool]:
        # A trait that happens to be nearly unique to each user must not displace the user's id.
        return unit.nesting.groups * (1 if names.names_an_id(unit.name) else 2), not unit.is_person

    return min((unit for unit in units if unit.keeps_its_arm), key=size, default=None)


def history_unit(units: list[Unit]) -> Unit | None:
    return min(units, key=lambda unit: (not unit.is_person, unit.nesting.groups), default=None)


def write_unit(data: Section, unit: Unit | None, units: list[Unit]) -> None:
    crossing = next((item for item in units if item.is_person and not item.keeps_its_arm), None)
    if crossing and not (unit and unit.nesting.repeats):
        data.ask(
            "unit",
            f"What was randomised? {crossing.nesting.mixed:,} of the {crossing.nesting.groups:,} "
            f"values of {quoted(crossing.name)} are in several arms. If every row was "
            "randomised by itself, delete this line.",
        )
    elif unit is None:
        doubt = (
            "No column identifies users, so each row counts as one. If a user or a store can "
            "have several rows, name its column, or the intervals will be too narrow."
        )
        data.guess("unit", "user_id", doubt, is_on=False)
    elif unit.nesting.repeats:
        rows = counted(unit.nesting.groups + unit.nesting.repeats, "row")
        doubt = (
            f"{quoted(unit.name)} is taken as what was randomised: {unit.nesting.groups:,} of "
            f"them share {rows}. A metric's mean is per row; for a total per unit, make it sum."
        )
        data.guess("unit", unit.name, doubt)
    else:
        data.set("unit", unit.name, "what was randomised; each has one row")


def units_per_arm(survey: Survey, arm: str, unit: Unit | None) -> dict[str, int]:
    if unit is None or not unit.nesting.repeats:
        return {label: rows for label, rows in survey.tally(arm).items() if label is not None}
    return groups_per_arm(survey, arm, [survey.value(unit.name)])


def groups_per_arm(survey: Survey, arm: str, by: Sequence[Expr]) -> dict[str, int]:
    """Groups in several arms are left out, as the analysis leaves them out."""
    table, item = survey.source.table, survey.source.columns[arm]
    value = survey.value(arm)
    each = table.query([call("MIN", value).as_("arm")], by=by)
    groups = table.derive(each.having(call("MIN", value).eq(call("MAX", value))))
    found = groups.tally(as_labels(replace(item, value=column("arm"))), most=10_000)
    return {label: found[label] for label in sorted(filter(None, found), key=natural_order)}


def is_constant_within(survey: Survey, name: str, unit: Unit | None) -> bool:
    if unit is None or not unit.nesting.repeats:
        return True
    ids = survey.value(unit.name)
    return not nesting(survey.source.table, ids, survey.key([name])).mixed
