"""One row per unit, with each metric as a numerator and a denominator."""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from armwise.data.engine import Projection, Table
from armwise.data.row_covariates import Covariates, per_unit_covariates
from armwise.data.rows import MOST_ARMS, Numbers, Rows
from armwise.data.sql import Expr, all_of, call, is_known, number, or_zero, when
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.metric import Metric
from armwise.text import quoted


@dataclass(frozen=True)
class Outcome:
    numerator: Expr
    denominator: Numbers | None = None  # None stands for 1
    present: Expr | None = None  # false for a unit that missing = "drop" leaves out

    @property
    def presence_key(self) -> Expr:
        return exp.true() if self.present is None else self.present


@dataclass(frozen=True)
class Units:
    table: Table
    arm: Expr  # blank for a unit that was seen in several arms
    per_arm: Mapping[str, int]
    crossing: int  # units seen in several arms
    outcomes: Mapping[str, Outcome]
    covariates: Covariates


def read_units(rows: Rows, spec: ExperimentSpec) -> Units:
    outcomes = {name: _of_row(rows, metric) for name, metric in spec.metrics.items()}
    if rows.unit is None:
        numeric = {name: (numbers,) for name, numbers in rows.covariates.items()}
        covariates = Covariates(numeric, rows.categories)
        return Units(rows.table, rows.arm, rows.per_arm, 0, outcomes, covariates)
    totals = Projection("unit")
    first_arm, last_arm = call("MIN", rows.arm), call("MAX", rows.arm)
    arm = totals.add(when(first_arm.eq(last_arm), first_arm))
    outcomes = {name: _of_unit(totals, outcomes[name], item) for name, item in spec.metrics.items()}
    table, covariates = per_unit_covariates(rows, rows.unit, spec.data, totals)
    table = totals.of(table, by=[rows.unit]).kept()
    per_arm = table.tally(arm, most=MOST_ARMS + 1)
    crossing = per_arm.pop(None, 0)
    if not per_arm:
        raise ArmwiseError(
            f"Every unit in {quoted(spec.data.unit)} was seen in more than one arm. "
            "Set data.unit to what was randomised."
        )
    return Units(table, arm, per_arm, crossing, outcomes, covariates)


def _of_row(rows: Rows, metric: Metric) -> Outcome:
    if metric.count:
        return Outcome(number(1))
    columns = [rows.outcomes[name] for name in metric.columns]
    values = [or_zero(column.value) if column.blanks else column.value for column in columns]
    present = None
    if metric.missing == "drop" and any(column.blanks for column in columns):
        present = all_of(is_known(column.value) for column in columns)
        values = [when(present, column.value, number(0)) for column in columns]
    if not metric.ratio:
        return Outcome(values[0], present=present)
    denominator = Numbers(values[1], low=min(columns[1].low, 0), high=max(columns[1].high, 0))
    return Outcome(values[0], denominator, present)


def _of_unit(totals: Projection, row: Outcome, metric: Metric) -> Outcome:
    def total(value: Expr) -> Expr:
        return totals.add(call("SUM", value))

    counted_row = number(1) if row.present is None else when(row.present, number(1), number(0))
    present = None if row.present is None else total(counted_row) > number(0)
    denominator = None
    if row.denominator:
        denominator = Numbers(total(row.denominator.value))
    elif metric.mean:
        denominator = Numbers(total(counted_row))
    return Outcome(total(row.numerator), denominator, present)
