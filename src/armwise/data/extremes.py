"""Finding the few units that lie far beyond all the others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from armwise.data.engine import Table
from armwise.data.rows import Numbers, Rows
from armwise.data.sql import Expr, all_of, call, count_rows, is_known, number, or_zero
from armwise.data.units import Outcome, Units
from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR, Cells

_HANDFUL = 5
# An extreme unit is this many times as far out as the eleventh, and this many standard
# deviations of the rest. The first spares a smooth long tail; the second, a small table.
_REFERENCE, _TIMES_REFERENCE, _DEVIATIONS = 11, 3, 5


@dataclass(frozen=True)
class Extremes:
    count: int
    condition: Expr


def extreme_units(
    units: Units, outcomes: Mapping[str, Outcome], share: float
) -> dict[str, Extremes]:
    """Of each metric whose extreme units hold at least `share` of its sum of squares."""
    found = {name: _extremes(units, outcome, share) for name, outcome in outcomes.items()}
    return {name: extremes for name, extremes in found.items() if extremes}


def cannot_be_extreme(rows: Rows, outcome: Outcome, cells: Cells, share: float) -> bool:
    """Whether the columns' ranges alone rule such units out, which spares the scans."""
    top = next((item for item in rows.outcomes.values() if _holds(outcome.numerator, item)), None)
    bottom = outcome.denominator or Numbers(outcome.bottom, low=1, high=1)
    mean, cross = cells.overall.mean[0], cells.overall.cross[0, :FIRST_COVARIATE, :FIRST_COVARIATE]
    if top is None or not mean[DENOMINATOR] or np.isinf([bottom.low, bottom.high]).any():
        return False
    ratio = mean[NUMERATOR] / mean[DENOMINATOR]
    tops = [top.low, top.high, 0.0 if top.blanks else top.low]
    expected = (cells.offset + ratio) * np.array([bottom.low, bottom.high])
    furthest, weights = np.abs(np.subtract.outer(tops, expected)).max(), np.array([1, -ratio])
    return bool(_HANDFUL * furthest**2 < share * (weights @ cross @ weights))


def _holds(value: Expr, column: Numbers) -> bool:
    return value in (column.value, or_zero(column.value))


def _extremes(units: Units, outcome: Outcome, share: float) -> Extremes | None:
    table = units.table.where(all_of([is_known(units.arm), outcome.presence_key]))
    top, bottom = outcome.numerator, outcome.bottom
    count, tops, bottoms = table.summarize([count_rows(), call("SUM", top), call("SUM", bottom)])
    if count < _REFERENCE or not bottoms:
        return None
    distance = call("ABS", top - number(tops / bottoms) * bottom)
    squares, furthest = table.summarize([call("SUM", distance * distance), call("MAX", distance)])
    if not squares or _HANDFUL * furthest**2 < share * squares or _is_a_rate(table, outcome):
        return None
    query = table.query([distance.as_("distance")]).order_by("distance DESC").limit(_REFERENCE)
    largest = np.asarray(table.engine.fetch(query)[0])
    for few in range(_HANDFUL, 0, -1):
        held = float(largest[:few] @ largest[:few])
        spread = np.sqrt(max(squares - held, 0) / (count - few))
        least = max(_TIMES_REFERENCE * largest[-1], _DEVIATIONS * spread, largest[few])
        if largest[few - 1] > least and held >= share * squares:
            return Extremes(few, distance > number((largest[few - 1] + largest[few]) / 2))
    return None


def _is_a_rate(table: Table, outcome: Outcome) -> bool:
    """Rare conversions are far from the mean, but none is larger than another."""
    neither = all_of(outcome.numerator.neq(number(value)) for value in (0, 1))
    return outcome.denominator is None and not table.has(neither)
