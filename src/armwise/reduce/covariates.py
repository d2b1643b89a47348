"""Giving a unit with several rows one value of each covariate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from armwise.io.times import as_times
from armwise.metrics import Metric
from armwise.reduce.rows import MOST_LEVELS, Numbers, Rows
from armwise.spec.experiment import Data
from armwise.sql.expressions import (
    Expr,
    all_of,
    any_of,
    call,
    count_rows,
    count_where,
    is_known,
    number,
    or_zero,
    text,
    when,
)
from armwise.sql.table import Projection, Table
from armwise.text import counted, quoted

# Each level of a category that changes within units is a numeric variable, and those cost more.
_MOST_SHARES = 20


@dataclass(frozen=True)
class Covariates:
    """Each unit's covariates, as expressions on the table of units."""

    numeric: Mapping[str, tuple[Numbers, ...]]
    categories: Mapping[str, Expr]
    notes: list[str] = field(default_factory=list)
    follow_rows: frozenset[str] = frozenset()  # totals over a number of rows that varies
    derived: Mapping[Metric, tuple[str, ...]] = field(default_factory=dict)  # among `numeric`

    def usable_for(self, metric: Metric, strata: Sequence[str]) -> list[str]:
        """The covariates that a metric is adjusted for.

        A total over rows would adjust away the rows that a treatment adds to a sum or count.
        """
        unusable = self.follow_rows if metric.is_per_unit else frozenset()
        stated = [
            name for name in dict.fromkeys([*strata, *metric.covariates]) if name not in unusable
        ]
        return [*stated, *self.derived.get(metric, ())]

    def with_derived(
        self, metric: Metric, title: str, role: str, parts: tuple[Numbers, ...]
    ) -> "Covariates":
        """With one more covariate, for that metric alone. Metrics that are equal share it."""
        if any(name.endswith(f"({role})") for name in self.derived.get(metric, ())):
            return self
        name = f"{title} ({role})"
        derived = {**self.derived, metric: (*self.derived.get(metric, ()), name)}
        return replace(self, numeric={**self.numeric, name: parts}, derived=derived)


@dataclass(frozen=True)
class _Change:
    """How a covariate behaves within units."""

    differs: int  # units with more than one value
    could_differ: int  # units that have it on more than one row
    changes: int  # units with more than one value, if blank counts as one

    @property
    def describes_rows(self) -> bool:
        return 2 * self.differs > self.could_differ


def per_unit_covariates(
    rows: Rows, unit: Expr, data: Data, totals: Projection
) -> tuple[Table, Covariates]:
    """Add the covariates to `totals`, which is to be taken by unit over the table returned."""
    table, notes = rows.table, {}
    values = {name: numbers.value for name, numbers in rows.covariates.items()}
    values.update(rows.categories)
    changes = _changes(table, unit, values)
    changing = {name: value for name, value in values.items() if changes[name].changes}
    if changing and rows.time:
        # A later value may already show the treatment's effect, even by no longer being blank.
        time = as_times(table, rows.time, data.dates).seconds
        table, first = _at_first_exposure(table, unit, time, changing)
        values |= first
        for name, change in _changes(table, unit, first).items():
            notes[name] = _note(name, changes[name], "the one at its first exposure")
            changes[name] = replace(change, changes=change.differs)

    numeric, categories = {}, {}
    for name, value in values.items():
        change = changes[name]
        if change.changes:
            parts = [value] if name in rows.covariates else level_indicators(table, value)
            numeric[name] = _combined(table, parts, change, totals)
            how = "summed" if change.describes_rows else "averaged"
            notes.setdefault(name, _note(name, change, f"{how} over its rows"))
        elif name in rows.covariates:
            blanks = rows.covariates[name].blanks
            numeric[name] = (Numbers(totals.add(call("MIN", value)), blanks),)
        else:
            categories[name] = totals.add(call("MIN", value))
    summed = [name for name in values if changes[name].describes_rows]
    follow_rows = summed if summed and _sizes_differ(table, unit) else []
    for name in follow_rows:
        notes[name] += (
            " That is right only if the test cannot change it or the mix of rows, "
            "and sums and counts are not adjusted for it."
        )
    return table, Covariates(numeric, categories, list(notes.values()), frozenset(follow_rows))


def _changes(table: Table, unit: Expr, values: Mapping[str, Expr]) -> dict[str, _Change]:
    if not values:
        return {}
    by_unit, counts = Projection("change"), []
    for value in values.values():
        known = call("COUNT", value)
        differs = call("MIN", value).neq(call("MAX", value))
        partly_blank = all_of([known > 0, known < count_rows()])
        for condition in (differs, known > 1, any_of([differs, partly_blank])):
            counts.append(count_where(by_unit.add(condition)))
    found = by_unit.of(table, by=[unit]).summarize(counts)
    return dict(zip(values, map(_Change, found[::3], found[1::3], found[2::3]), strict=True))


def _sizes_differ(table: Table, unit: Expr) -> bool:
    by_unit = Projection("size")
    size = by_unit.add(count_rows())
    return len(by_unit.of(table, by=[unit]).tally(size, most=2)) > 1


def _at_first_exposure(
    table: Table, unit: Expr, time: Expr, values: Mapping[str, Expr]
) -> tuple[Table, dict[str, Expr]]:
    """The table with a copy of each value that is blank after the unit's earliest time."""
    earliest = exp.Window(this=call("MIN", time), partition_by=[unit.copy()])
    extended = Projection("first", keep_all=True)
    first = {name: extended.add(when(time.eq(earliest), value)) for name, value in values.items()}
    return extended.of(table).kept(), first


def level_indicators(table: Table, label: Expr) -> list[Expr]:
    """Indicators of the commonest levels, but for the very commonest, which the rest imply."""
    counts = table.tally(label, most=MOST_LEVELS + 1)
    levels = sorted(set(counts) - {None}, key=lambda level: (-counts[level], level))
    return [
        when(label.eq(text(level)), number(1), when(is_known(label), number(0)))
        for level in levels[1 : 1 + _MOST_SHARES]
    ]


def _combined(
    table: Table, parts: list[Expr], change: _Change, totals: Projection
) -> tuple[Numbers, ...]:
    """Combine a covariate over a unit's rows: summed if it describes rows, else averaged.

    Centring first keeps the number of rows, which the treatment may change, out of a total.
    """
    means = table.summarize([call("AVG", part) for part in parts])
    combine = "SUM" if change.describes_rows else "AVG"
    return tuple(
        Numbers(totals.add(or_zero(call(combine, part - number(mean)))))
        for part, mean in zip(parts, means, strict=True)
    )


def _note(name: str, change: _Change, how: str) -> str:
    units = counted(change.changes, "unit")
    return f"{quoted(name)} changes within {units}, so each unit's value is {how}."
