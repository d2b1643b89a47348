"""The checks of a table of counts, and of one that seems to be so without saying it."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from armwise.errors import ArmwiseError
from armwise.io.numbers import as_numbers
from armwise.io.sources import Source
from armwise.reduce.repeats import combinations
from armwise.reduce.rows import Rows, own_metrics
from armwise.results.analysis import Arm, Check
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.sql.duck import UnreadableError
from armwise.sql.expressions import Expr, call, column, count_rows, count_where, number
from armwise.text import counted, quoted
from armwise.workflows import duplicates
from armwise.workflows.checks import sample_ratio

_LIKE_UNITS = re.compile(
    r"visit|user|view|impression|session|expos|recipient|sent|deliver|trial|unit|customer|"
    r"participant|sample|traffic|people|(?:^|[\W_])(?:n|count|total)$",
    re.I,
)
_LIKE_A_PERIOD = re.compile(r"(?:^|[\W_])(?:day|date|dt|ds|week|month|hour|period)$", re.I)
_MOST_ROWS = 20_000  # a larger table is not searched for counts
_FEWEST_ON_AVERAGE = 20  # units per row
_TOO_MANY_TO_REPEAT = 100  # units, of a row that would hardly be like another by chance


def unstated_counts(
    spec: ExperimentSpec, rows: Rows, arms: Sequence[Arm], arm_columns: Sequence[str]
) -> Check | None:
    """The `sample_ratio` check of a table that seems to hold counts, without the key for it.

    Such a table has a row per arm, or per arm and period, so its rows are as even as can be.
    """
    data, sizes = spec.data, rows.per_arm.values()
    if data.unit or data.units_per_row or data.cluster or rows.count > _MOST_ROWS:
        return None
    if len(sizes) < 2 or max(sizes) - min(sizes) > 1 + max(sizes) // 20:
        return None
    with suppress(UnreadableError):
        source = rows.source.widened()
        divisors = [metric.denominator for metric in own_metrics(spec).values()]
        for name in (own for own in source.columns if _LIKE_UNITS.search(own) or own in divisors):
            if name in arm_columns or (size := _as_size(spec, rows, source, name)) is None:
                continue
            periods = [x for x in source.columns if x == data.time or _LIKE_A_PERIOD.search(x)]
            arm = duplicates.arm_in(source, arm_columns)
            # Randomised rows would not fall into every arm equally often on every day.
            if max(sizes) == 1 or any(_is_in_every_arm(source, x, arm) for x in periods):
                return _of_totals(spec, source, name, size, arms, arm)
    return None


def _as_size(spec: ExperimentSpec, rows: Rows, source: Source, name: str) -> Expr | None:
    """The column, if it could count each row's units."""
    try:
        size = as_numbers(source, source.columns[name], spec.data.decimal)
    except ArmwiseError:
        return None
    is_whole = count_where(size.eq(call("FLOOR", call("ABS", size))))
    whole, mean = source.table.summarize([is_whole, call("AVG", size)])
    if whole < rows.count or mean < _FEWEST_ON_AVERAGE or not set(rows.outcomes) - {name}:
        return None
    return size


def _is_in_every_arm(source: Source, name: str, arm: Expr) -> bool:
    """Whether nearly every value of a column has the same number of rows in each arm."""
    table, value = source.table, source.columns[name].value
    cells = table.derive(table.query([count_rows().as_("size")], by=[value, arm]))
    sizes = cells.tally(column("size"), _MOST_ROWS)
    periods, arms = combinations(table, [value]), combinations(table, [arm])
    return periods > 3 and max(sizes.values()) >= 0.9 * periods * arms


def _of_totals(
    spec: ExperimentSpec, source: Source, name: str, size: Expr, arms: Sequence[Arm], arm: Expr
) -> Check:
    message = (
        f"The rows seem to be counts of {quoted(name)}, yet each counts as one unit. Under [data], "
        f"set units_per_row = {quoted(name)}. If the rows were randomised, set unit to their ids."
    )
    labels, totals = source.table.fetch([call("SUM", size)], [arm], MOST_ARMS)
    found = dict(zip(labels.tolist(), totals.tolist(), strict=True))
    if len({own.planned_share for own in arms}) == 1:  # a factorial's labels are not its arms'
        arms = [replace(arms[0], arm=label) for label in found]
    if all(own.arm in found for own in arms):
        arms = [replace(own, units=int(found[own.arm])) for own in arms]
        if (test := sample_ratio(arms, spec.split is not None)).status == "fail":
            return replace(test, message=f"{message} By that column: {test.message}")
    return Check("sample_ratio", "warn", message)


def repeated_counts(spec: ExperimentSpec, rows: Rows) -> Check:
    """The `duplicates` check of counts: a row that comes twice doubles its units."""
    source = rows.source

    def repeats(source: Source) -> int:
        size = as_numbers(source, source.columns[str(spec.data.units_per_row)], spec.data.decimal)
        large = source.table.where(size >= number(_TOO_MANY_TO_REPEAT))
        values = [item.value for item in source.columns.values()]
        return int(large.summarize([count_rows()])[0] - combinations(large, values))

    if found := repeats(source):
        with suppress(UnreadableError):
            found = repeats(source.widened())
    if not found:
        return Check(duplicates.NAME, "pass", "No large row of counts comes twice.")
    message = (
        f"The table repeats {counted(found, 'row')} of counts in every column, so those units "
        "count twice. Remove the copies. If each is real, add a column that tells them apart."
    )
    return Check(duplicates.NAME, "fail" if 10 * found >= rows.count else "warn", message)
