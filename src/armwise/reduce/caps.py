"""Winsorising a metric, with all arms pooled."""

from dataclasses import replace

from sqlglot import exp

from armwise.metrics import Metric
from armwise.reduce.rows import Numbers
from armwise.reduce.units import Outcome
from armwise.sql.expressions import Expr, any_of, call, count_rows, count_where, number, when
from armwise.sql.table import Table
from armwise.text import counted, joined

Bounds = tuple[float, float]


def capped(
    table: Table, outcome: Outcome, name: str, metric: Metric, noun: str
) -> tuple[Outcome, str]:
    """The outcome under the metric's cap, and a note. `table` has the `noun`s that set the cap."""
    table = table.where(outcome.presence_key)
    parts = [outcome.numerator, *([outcome.bottom] if outcome.denominator else [])]
    bounds = [_bounds(table, part, metric.cap or 1.0) for part in parts]
    clipped = [_clipped(part, *limits) for part, limits in zip(parts, bounds, strict=True)]
    beyond = [cut.neq(part) for cut, part in zip(clipped, parts, strict=True)]
    everyone, touched, *lowest = table.summarize(
        [count_rows(), count_where(any_of(beyond)), *(call("MIN", part) for part in parts)]
    )
    limits = [
        f"{_figure(low)} to {_figure(high)}" if (least or 0) < low else _figure(high)
        for (low, high), least in zip(bounds, lowest, strict=True)
    ]
    if outcome.denominator:
        limits[0] += f" in a {noun}'s {'total' if metric.is_row_mean else 'numerator'}"
        limits[1] += f" in its {'rows' if metric.is_row_mean else 'denominator'}"
    note = (
        f"{name} is capped at {joined(limits)}, which changes {touched:,} of "
        f"{counted(everyone, noun)}. Its effect is the one on the capped values."
    )
    if not outcome.denominator:
        return replace(outcome, numerator=clipped[0]), note
    # One factor for both parts: cutting only one would change the unit's own ratio.
    factor = call(
        "LEAST",
        *(
            when(out, cut / part, number(1))
            for out, cut, part in zip(beyond, clipped, parts, strict=True)
        ),
    )
    bottom: Expr = outcome.bottom * factor
    if metric.is_row_mean:
        # As where each unit has one row, a capped unit still counts as a row.
        bottom = call("GREATEST", bottom, call("LEAST", outcome.bottom, number(1)))
    return replace(outcome, numerator=outcome.numerator * factor, denominator=Numbers(bottom)), note


def _bounds(table: Table, value: Expr, share: float) -> Bounds:
    """The limits to cut at. They include zero, and do not cut ordinary refunds for being rare."""
    quantiles = [_quantile(value, q) for q in (1 - share, share)]
    low, high = (x or 0.0 for x in table.where(value.neq(number(0))).summarize(quantiles))
    high = high if high > 0 else abs(low)
    return min(low, -high), high


def _quantile(value: Expr, share: float) -> Expr:
    order = exp.Order(expressions=[exp.Ordered(this=value.copy())])
    return exp.WithinGroup(this=exp.PercentileCont(this=exp.convert(share)), expression=order)


def _clipped(value: Expr, low: float, high: float) -> Expr:
    return call("GREATEST", call("LEAST", value, number(high)), number(low))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.5g}"
