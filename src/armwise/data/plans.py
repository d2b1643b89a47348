"""The variables that a metric is reduced to, centred so that their sums keep their digits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from sqlglot import exp

from armwise.data.engine import Table
from armwise.data.reduce import Variable
from armwise.data.rows import Numbers
from armwise.data.sql import Expr, all_of, is_known, number, when
from armwise.data.units import Outcome, Units
from armwise.errors import ArmwiseError
from armwise.stats.moments import BULK, common_value

MOST_NUMERIC = 50
_SAMPLE_ROWS = 2_000


@dataclass(frozen=True)
class Plan:
    outcome: Outcome
    offset: float  # the numerator's variable is the numerator minus this times the denominator
    variables: tuple[Variable, ...]  # numerator, denominator, numeric covariates
    numeric: tuple[tuple[str, Numbers], ...]
    categories: tuple[tuple[str, Expr], ...]

    def without_offset(self) -> Self:
        numerator = Variable(self.outcome.numerator, 0.0)
        return replace(self, offset=0.0, variables=(numerator, *self.variables[1:]))


def plans_for(units: Units, covariates: Mapping[str, Sequence[str]]) -> dict[str, Plan]:
    """A plan for each metric in `covariates`, which lists what it is adjusted for."""
    available = units.covariates
    used = dict.fromkeys(name for names in covariates.values() for name in names)
    parts = [part for name in used for part in available.numeric.get(name, ())]
    values = [part.value for part in parts]
    values += [value for metric in covariates for value in _sampled(units.outcomes[metric])]
    bulk = _rough_bulk(units.table, values)

    def covariate(numbers: Numbers) -> Variable:
        low, middle, high = bulk[numbers.value]
        centre = middle if numbers.blanks else common_value(low, middle, high)
        return Variable(numbers.value, centre, numbers.blanks > 0)

    def plan(metric: str, names: Sequence[str]) -> Plan:
        outcome = units.outcomes[metric]
        offset, parts = _parts(outcome, *(common_value(*bulk[x]) for x in _sampled(outcome)))
        numeric = tuple((name, part) for name in names for part in available.numeric.get(name, ()))
        if len(numeric) > MOST_NUMERIC:
            raise ArmwiseError(
                f"metrics.{metric} has {len(numeric)} numeric covariates; the limit is "
                f"{MOST_NUMERIC}. Keep the best, or combine them into one prediction."
            )
        variables = [*parts, *(covariate(part) for _, part in numeric)]
        labels = available.categories
        categories = tuple((name, labels[name]) for name in names if name in labels)
        return Plan(outcome, offset, tuple(variables), numeric, categories)

    return {metric: plan(metric, names) for metric, names in covariates.items()}


def _parts(outcome: Outcome, offset: float, size: float = 1.0) -> tuple[float, list[Variable]]:
    """The offset, and the variables of the numerator and the denominator.

    Without an offset a column is written alike in every metric, so that they share its sums.
    """
    top, bottom = outcome.numerator, outcome.bottom if outcome.denominator else None
    if offset:
        top = top - (number(offset) if bottom is None else number(offset) * bottom)
    return offset, [Variable(top, 0.0), Variable(bottom, size)]


def _sampled(outcome: Outcome) -> list[Expr]:
    """A unit's own value and any denominator, blank for the units that the outcome leaves out."""
    top, bottom, kept = outcome.numerator, outcome.bottom, outcome.presence_key
    if outcome.denominator is None:
        return [top if outcome.present is None else when(kept, top)]
    return [when(all_of([kept, bottom.neq(number(0))]), top / bottom), when(kept, bottom)]


def _rough_bulk(table: Table, values: list[Expr]) -> dict[Expr, list[float]]:
    """Quantiles of the first rows or, of a value that is blank in those, of later ones."""

    def quantiles(rows: Table, wanted: list[Expr]) -> dict[Expr, list[float]]:
        found = iter(rows.summarize([_quantile(x, share) for x in wanted for share in BULK]))
        return {value: [next(found) for _ in BULK] for value in wanted}

    bulk = quantiles(table.head(_SAMPLE_ROWS), list(dict.fromkeys(values)))
    for value in [value for value, own in bulk.items() if None in own]:
        bulk |= quantiles(table.head(_SAMPLE_ROWS, is_known(value)), [value])
    return {value: [item or 0.0 for item in own] for value, own in bulk.items()}


def _quantile(value: Expr, share: float) -> Expr:
    order = exp.Order(expressions=[exp.Ordered(this=value.copy())])
    return exp.WithinGroup(this=exp.PercentileDisc(this=exp.convert(share)), expression=order)
