"""A table of counts, means and variances, in place of rows."""

from dataclasses import dataclass
from datetime import date

from sqlglot import exp

from armwise.data.clock import local
from armwise.data.labels import as_labels
from armwise.data.numbers import as_numbers
from armwise.data.sources import Source
from armwise.data.sql import Expr
from armwise.data.times import as_times
from armwise.data.units import LARGEST_STEP
from armwise.errors import ArmwiseError
from armwise.spec.experiment import Data
from armwise.spec.times import zone_named
from armwise.text import quoted

_MOST_ROWS = 1_000_000
_FIGURES = ("units", "mean", "variance")


@dataclass(frozen=True)
class Total:
    """One arm's units up to a time."""

    arm: str
    metric: str
    time: float  # zero without a time column
    units: float
    mean: float | None
    variance: float | None


def summary_columns(data: Data) -> dict[str, str]:
    wanted = dict.fromkeys([data.arm or "arm", "metric", *_FIGURES], "A summary's header")
    return wanted | ({data.time: "data.time"} if data.time else {})


def read_totals(source: Source, data: Data) -> tuple[list[Total], dict[float, date | float]]:
    """The rows, and for each time its day, or the number that the table gives for it."""
    columns, time = source.columns, exp.convert(0)
    zone = data.zone
    values: list[Expr] = [as_labels(columns[name]) for name in (data.arm or "arm", "metric")]
    is_step = True
    if data.time:
        times = as_times(source.table, columns[data.time], data.dates)
        time, is_step = times.seconds, not times.on_the_wall and times.last < LARGEST_STEP
        zone = zone_named("UTC") if times.on_the_wall else zone
    values += [time, *(as_numbers(source, columns[name], data.decimal) for name in _FIGURES)]
    found = source.table.fetch(values, most=_MOST_ROWS + 1)
    totals = [Total(*row) for row in zip(*(column.tolist() for column in found), strict=True)]
    if not 0 < len(totals) <= _MOST_ROWS:
        raise ArmwiseError(f"The summary must have 1 to {_MOST_ROWS:,} rows. Check data.summary.")
    _require_sound(totals)
    if not any(total.units for total in totals):
        raise ArmwiseError("The summary has no units. Check its units column.")
    moments = {total.time for total in totals}
    return totals, {at: at if is_step else local(at, zone).date() for at in moments}


def _require_sound(totals: list[Total]) -> None:
    seen = set()
    for total in totals:
        if not total.arm or not total.metric:
            raise ArmwiseError(f"{_row_of(total)} lacks its arm or its metric. Fill it in.")
        if total.units is None or not 0 <= total.units < 1e15 or total.units % 1:
            raise ArmwiseError(f"{_row_of(total)} has {total.units} units. Give a whole number.")
        if not (abs(total.mean or 0) < 1e50 and 0 <= (total.variance or 0) < 1e100):
            raise ArmwiseError(
                f"{_row_of(total)} has the mean {total.mean} and the variance {total.variance}. "
                "Both must be finite, and the variance not negative."
            )
        if (key := (total.arm, total.metric, total.time)) in seen:
            raise ArmwiseError(
                f"{_row_of(total)} comes more than once. Keep one, or if they are running "
                "totals, set data.time to the column with their times."
            )
        seen.add(key)


def _row_of(total: Total) -> str:
    return f"The summary's row for {quoted(total.arm or '')} and {quoted(total.metric or '')}"
