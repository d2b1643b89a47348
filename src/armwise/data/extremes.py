"""Finding the few units that lie far beyond all the others."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from armwise.data.engine import Table
from armwise.data.rows import Numbers, Rows
from armwise.data.sql import Expr, all_of, call, count_rows, is_known, number, or_zero
from armwise.data.units import Outcome, Units
from armwise.stats.cells import DENOMINATOR, FIRST_COVARIATE, NUMERATOR, Cells
from armwise.stats.extremes import HANDFUL, NOTABLE, REFERENCE, count_extreme


@dataclass(frozen=True)
class Extremes:
    count: int
    condition: Expr


def extreme_units(units: Units, outcomes: Mapping[str, Outcome]) -> dict[str, Extremes]:
    """Of each metric that has any."""
    found = {name: _extremes(units, outcome) for name, outcome in outcomes.items()}
    return {name: extremes for name, extremes in found.items() if extremes}


def cannot_be_extreme(rows: Rows, outcome: Outcome, cells: Cells) -> bool:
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
    return bool(HANDFUL * furthest**2 < NOTABLE * (weights @ cross @ weights))


def _holds(value: Expr, column: Numbers) -> bool:
    return value in (column.value, or_zero(column.value))


def _extremes(units: Units, outcome: Outcome) -> Extremes | None:
    table = units.table.where(all_of([is_known(units.arm), outcome.presence_key]))
    top, bottom = outcome.numerator, outcome.bottom
    count, tops, bottoms = table.summarize([count_rows(), call("SUM", top), call("SUM", bottom)])
    if count < REFERENCE or not bottoms:
        return None
    distance = call("ABS", top - number(tops / bottoms) * bottom)
    squares, furthest = table.summarize([call("SUM", distance * distance), call("MAX", distance)])
    if not squares or HANDFUL * furthest**2 < NOTABLE * squares or _is_a_rate(table, outcome):
        return None
    query = table.query([distance.as_("distance")]).order_by("distance DESC").limit(REFERENCE)
    largest = np.asarray(table.engine.fetch(query)[0])
    if not (few := count_extreme(largest, squares, count)):
        return None
    return Extremes(few, distance > number((largest[few - 1] + largest[few]) / 2))


def _is_a_rate(table: Table, outcome: Outcome) -> bool:
    """Rare conversions are far from the mean, but none is larger than another."""
    neither = all_of(outcome.numerator.neq(number(value)) for value in (0, 1))
    return outcome.denominator is None and not table.has(neither)
