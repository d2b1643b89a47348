"""A metric's row filter as a condition on a table."""

from collections.abc import Iterator, Mapping
from operator import ge, gt, le, lt

from sqlglot import exp

from armwise.data.labels import as_labels
from armwise.data.numbers import as_numbers
from armwise.data.sources import Column, Source
from armwise.data.sql import Expr, all_of, call, count_rows, count_where, is_known, number, text
from armwise.errors import ArmwiseError
from armwise.spec.experiment import DecimalMark
from armwise.spec.filters import Condition
from armwise.spec.metric import Metric
from armwise.text import composed, folded, listed, quoted

_MOST_SHOWN, _MOST_COMPARED = 10, 1_000


def filters_of(
    source: Source, metrics: Mapping[str, Metric], decimal: DecimalMark | None
) -> tuple[dict[str, Expr], list[str]]:
    """The condition of each metric that has a filter, which is never blank; and notes."""
    known: dict[tuple[str, Condition], Expr] = {}
    notes: list[str] = []
    filters = {}
    for title, metric in metrics.items():
        if not metric.where:
            continue
        key = f"metrics.{title}.where"
        for name, condition in metric.where.items():
            if (name, condition) not in known:
                column = source.columns[name]
                known[name, condition] = _condition(source, column, condition, decimal, key)
                notes += _doubts(source, column, condition, key)
        filters[title] = all_of(known[item] for item in metric.where.items())
        if len(metric.where) > 1 and not source.table.has(filters[title]):
            raise ArmwiseError(
                f"{key} matches no row: some rows meet each of its conditions on "
                f"{listed(metric.where)}, but none meets them all. Correct or remove one."
            )
    return filters, notes


def _condition(
    source: Source, column: Column, condition: Condition, decimal: DecimalMark | None, key: str
) -> Expr:
    def among(values: tuple[str | float, ...]) -> Expr:
        if isinstance(values[0], str):
            written = [str(value).strip() for value in values]
            labels = dict.fromkeys([*written, *map(composed, written)])
            return _surely(as_labels(column).isin(*map(text, labels)))
        return _surely(numbers.isin(*(number(float(value)) for value in values)))

    limits = [
        (gt, condition.above),
        (ge, condition.at_least),
        (lt, condition.below),
        (le, condition.at_most),
    ]
    bounds = [(compare, limit) for compare, limit in limits if limit is not None]
    values = (*(condition.one_of or ()), *(condition.none_of or ()))
    numeric = bool(bounds) or not all(isinstance(value, str) for value in values)
    numbers = as_numbers(source, column, decimal) if numeric else exp.null()
    parts = [_surely(compare(numbers, number(limit))) for compare, limit in bounds]
    parts += [among(condition.one_of)] if condition.one_of else []
    parts += [exp.not_(among(condition.none_of))] if condition.none_of else []
    if not source.table.has(all_of(parts)):
        raise ArmwiseError(
            f"{key} matches no row: column {quoted(column.name)} "
            f"{_contents(source, column, numbers if bounds else None)}. Correct the filter."
        )
    return all_of(parts)


def _surely(condition: Expr) -> Expr:
    return call("COALESCE", condition, exp.false())


def _contents(source: Source, column: Column, numbers: Expr | None) -> str:
    label = as_labels(column)
    if not source.table.summarize([count_where(is_known(label))])[0]:
        return "is blank throughout"
    if numbers is not None:
        low, high = source.table.summarize([call("MIN", numbers), call("MAX", numbers)])
        if low is not None:
            return f"runs from {low:g} to {high:g}"
    labels = _commonest(source, column, _MOST_SHOWN + 1)
    return f"{'mostly ' * (len(labels) > _MOST_SHOWN)}holds {listed(labels[:_MOST_SHOWN])}"


def _commonest(source: Source, column: Column, most: int) -> list[str]:
    label = as_labels(column)
    query = source.table.query(
        [label.as_("label"), count_rows().as_("n")], is_known(label), [label]
    )
    return list(source.table.engine.fetch(query.order_by("n DESC", "label").limit(most))[0])


def _doubts(source: Source, column: Column, condition: Condition, key: str) -> Iterator[str]:
    """Labels that look mistyped, in the filter or in the table."""
    values = (*(condition.one_of or ()), *(condition.none_of or ()))
    wanted = [composed(value.strip()) for value in values if isinstance(value, str)]
    labels = _commonest(source, column, _MOST_COMPARED) if wanted else []
    spellings = set(map(folded, wanted))
    if alike := [label for label in labels if label not in wanted and folded(label) in spellings]:
        yield f"{key} minds letter case, and {quoted(column.name)} also holds {listed(alike)}."
    if len(labels) < _MOST_COMPARED and (unseen := [v for v in wanted if v not in labels]):
        yield f"{key} lists {listed(unseen)}, which {quoted(column.name)} never holds."
