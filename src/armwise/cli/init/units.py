"""Which column identifies what was randomised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armwise.cli.init import evidence as names
from armwise.cli.init.draft import Section
from armwise.cli.init.evidence import agreement, combined
from armwise.cli.init.survey import Profile, Survey
from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.times import Times, as_times, spans_dates
from armwise.sql.expressions import (
    Expr,
    call,
    column,
    count_rows,
    count_where,
    is_blank,
    is_known,
    or_zero,
)
from armwise.sql.table import Table
from armwise.text import counted, natural_order, quoted


@dataclass(frozen=True)
class Nesting:
    groups: int
    repeats: int  # rows beyond each group's first
    repeated: int  # groups of several rows
    mixed: int  # groups in which the value varies


def nesting(table: Table, group: Expr, value: Expr) -> Nesting:
    """Whether `value` is the same throughout each group. Rows without a group are left out."""
    varies = call("MIN", value).neq(call("MAX", value)).as_("varies")
    groups = table.derive(table.query([count_rows().as_("size"), varies], is_known(group), [group]))
    size = column("size")
    measures = [or_zero(call("SUM", size - 1)), count_where(size > 1)]
    found = groups.summarize([count_rows(), *measures, count_where(column("varies"))])
    return Nesting(*map(int, found))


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


_EARLIEST, _LATEST = 6e8, 3.7e9  # 1989 and 2087


@dataclass(frozen=True)
class Clock:
    name: str
    times: Times | None  # None if they are written in a way that cannot be read
    problem: str | None = None  # which only the data can mend
    is_ambiguous: bool = False  # whether day and month can be swapped


def holds_times(item: Profile) -> bool:
    if item.is_time or item.numbers is None or not names.says(item.name, names.TIME):
        return item.is_time
    known = item.numbers[~np.isnan(item.numbers)]
    if not known.size:
        return False
    first, last = known.min(), known.max()
    scales = (1, 1e3, 1e6, 1e9)
    return spans_dates(first, last) or any(
        _EARLIEST < first / s <= last / s < _LATEST for s in scales
    )


def clocks(survey: Survey) -> list[Clock]:
    """The likeliest time of exposure first."""
    found = [name for name, item in survey.columns.items() if holds_times(item)]
    found.sort(key=lambda name: (not names.says(name, names.EXPOSURE), not _is_plain(name)))
    return [_clock(survey, name) for name in found[:4]]


def _clock(survey: Survey, name: str) -> Clock:
    """A few unreadable times must not hide a switchback, so they are only counted."""
    rows, column = survey.dated_rows(name), survey.source.columns[name]
    try:
        times, is_ambiguous = as_times(rows, column, None), False
    except ArmwiseError as error:
        try:
            times, is_ambiguous = as_times(rows, column, "day-first"), True
        except ArmwiseError:
            return Clock(name, None, str(error))
    (unread,) = survey.source.table.summarize([count_where(is_blank(times.seconds))])
    problem = f"{quoted(name)} holds no time in {counted(unread, 'row')}. Mend or remove those."
    return Clock(name, times, problem if unread else None, is_ambiguous)


def _is_plain(name: str) -> bool:
    return set(names.words(name)) <= names.TIME | {"event", "utc", "local"}


def write_clock(data: Section, clock: Clock, comment: str) -> None:
    if clock.problem:
        data.guess("time", clock.name, clock.problem)
    else:
        data.set("time", clock.name, comment)
    if clock.is_ambiguous:
        data.ask("dates", f'Is {quoted(clock.name)} "day-first" or "month-first"?')
    data.offer("timezone", "America/New_York", "for calendar days and local times; default UTC")


def write_exposure_time(data: Section, found: list[Clock], is_needed: bool) -> None:
    """A time such as signed_up may be no exposure, so it is only offered."""
    if not found:
        return
    clock, meaning = found[0], "when each row's unit was exposed"
    is_plain = names.says(clock.name, names.EXPOSURE) or _is_plain(clock.name)
    if is_needed or (is_plain and not clock.problem and not clock.is_ambiguous):
        write_clock(data, clock, meaning)
    elif clock.times is None:
        doubt = f"Its times cannot be read, so a switchback would have been missed. {clock.problem}"
        data.guess("time", clock.name, doubt, is_on=False)
    else:
        data.offer("time", clock.name, f"if it is {meaning}; gives effects over time")
