"""The variables that a metric is reduced to, centred so that their sums keep their digits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armwise.data.engine import Table
from armwise.data.reduce import Variable
from armwise.data.rows import Numbers
from armwise.data.sql import Expr, call, number, when
from armwise.data.units import Outcome, Units
from armwise.errors import ArmwiseError

MOST_NUMERIC = 50
_SAMPLE_ROWS = 10_000
_MOST_EXPLAINED = 0.99


@dataclass(frozen=True)
class Plan:
    outcome: Outcome
    offset: float  # the numerator's variable is the numerator minus this times the denominator
    variables: tuple[Variable, ...]  # numerator, denominator, numeric covariates
    numeric: tuple[tuple[str, Numbers], ...]
    categories: tuple[tuple[str, Expr], ...]


def plans_for(units: Units, covariates: Mapping[str, Sequence[str]]) -> dict[str, Plan]:
    """A plan for each metric in `covariates`, which lists what it is adjusted for."""
    available = units.covariates
    averaged = [numbers.value for parts in available.numeric.values() for numbers in parts]
    averaged += [value for outcome in units.outcomes.values() for value in _averaged(outcome)]
    mean = _rough_means(units.table, averaged)

    def plan(metric: str, names: Sequence[str]) -> Plan:
        outcome = units.outcomes[metric]
        offset, parts = _parts(outcome, [mean[value] for value in _averaged(outcome)])
        numeric = tuple((name, part) for name in names for part in available.numeric.get(name, ()))
        if len(numeric) > MOST_NUMERIC:
            raise ArmwiseError(
                f"metrics.{metric} has {len(numeric)} numeric covariates; the limit is "
                f"{MOST_NUMERIC}. Keep the best, or combine them into one prediction."
            )
        variables = [
            *parts,
            *(Variable(part.value, mean[part.value], part.blanks > 0) for _, part in numeric),
        ]
        labels = available.categories
        categories = tuple((name, labels[name]) for name in names if name in labels)
        return Plan(outcome, offset, tuple(variables), numeric, categories)

    return {metric: plan(metric, names) for metric, names in covariates.items()}


def _parts(outcome: Outcome, means: Sequence[float]) -> tuple[float, list[Variable]]:
    """The offset, and the variables of the numerator and the denominator.

    A column is written alike in every metric, so that they share its sums.
    """
    if outcome.denominator is None:
        return means[0], [Variable(outcome.numerator - number(means[0]), 0.0), Variable(None, 1.0)]
    top, bottom, product, bottom_square, top_square = means
    offset = product / (bottom_square or 1)
    numerator = Variable(outcome.numerator, top, less=offset)
    # Taken off after the sums, an offset that explains nearly everything would leave few digits.
    if offset * product > _MOST_EXPLAINED * top_square:
        value = outcome.numerator - number(offset) * outcome.bottom
        numerator = Variable(value, top - offset * bottom)
    return offset, [numerator, Variable(outcome.bottom, bottom)]


def _averaged(outcome: Outcome) -> list[Expr]:
    """What an outcome's centres come from, blank for the units that it leaves out."""
    top, bottom = outcome.numerator, outcome.bottom
    products = [top * bottom, bottom * bottom, top * top]
    values = [top, bottom, *products] if outcome.denominator else [top]
    return values if outcome.present is None else [when(outcome.present, v) for v in values]


def _rough_means(table: Table, values: list[Expr]) -> dict[Expr, float]:
    """Means from the first rows, or from all rows for a value that is blank in those."""
    means: dict[Expr, float] = {}
    for rows in (table.head(_SAMPLE_ROWS), table):
        unknown = [value for value in dict.fromkeys(values) if value not in means]
        found = zip(unknown, rows.summarize([call("AVG", v) for v in unknown]), strict=True)
        means |= {value: mean for value, mean in found if mean is not None}
    return dict.fromkeys(values, 0.0) | means
