"""Without data.unit, whether the table shows that something larger than a row was randomised."""

import math
import re
from collections.abc import Iterator

from armwise.common.duplicates import arm_in, arm_names
from armwise.data.duck import UnreadableError
from armwise.data.engine import Kind
from armwise.data.labels import as_ids
from armwise.data.repeats import Nested, combinations, may_be_nested, nested
from armwise.data.rows import Rows, own_metrics
from armwise.data.sources import Column, Source
from armwise.data.sql import Expr
from armwise.results.records import Check
from armwise.spec.experiment import ExperimentSpec
from armwise.text import counted, quoted

_LABELS = (Kind.INTEGER, Kind.FLOAT, Kind.TEXT)
_LIKE_A_UNIT = re.compile(
    r"(?:^|[\W_]|u)id$|(?-i:[a-z]I[Dd])$|user|customer|visitor|account|member|client|session|"
    r"cookie|email|store|shop|school|class|clinic|household|team|company|city|market|cluster",
    re.I,
)
# The values that make a column certain to be the unit. Fewer may be versions within an arm.
_MANY, _MANY_IF_NAMED, _FEWEST = 40, 6, 10
_LEAST_EVIDENCE = 14  # minus the logarithm of the chance that randomised rows would stay together
_MOST_CROSSING = 0.2  # of what chance gives; a few crossing units are a fault of their own
_HARMLESS_WEIGHT = 1.1  # rows per value, below which a variance is at most a tenth too small


def unstated_unit(spec: ExperimentSpec, rows: Rows) -> Check | None:
    if spec.data.unit is not None or len(rows.per_arm) < 2:
        return None
    try:
        found = list(_candidates(spec, rows, rows.source.widened()))
    except UnreadableError:  # in a column that nobody asked for
        found = list(_candidates(spec, rows, rows.source))
    if not found:
        return None

    def is_certain(item: Column, nesting: Nested) -> bool:
        many = _MANY_IF_NAMED if _LIKE_A_UNIT.search(item.name) else _MANY
        return nesting.values >= many and nesting.weight >= _HARMLESS_WEIGHT

    # Of a user and a session, the user has fewer values.
    item, nesting = min(found, key=lambda own: (not is_certain(*own), own[1].values))
    message = (
        f"Each row counts as its own unit, but {counted(nesting.repeated, 'value')} of "
        f"{quoted(item.name)} have several rows, and {'almost ' * bool(nesting.crossing)}none has "
        "rows in two arms. If that is what was randomised, the intervals are too narrow: under "
        f"[data], set unit = {quoted(item.name)}. If rows were, set unit to a column of row ids."
    )
    return Check("unit", "fail" if is_certain(item, nesting) else "warn", message)


def _candidates(
    spec: ExperimentSpec, rows: Rows, source: Source
) -> Iterator[tuple[Column, Nested]]:
    outcomes = [name for metric in own_metrics(spec).values() for name in metric.columns]
    taken = {*arm_names(spec), *outcomes, spec.data.time}
    labels = [
        item for item in source.columns.values() if item.name not in taken and item.kind in _LABELS
    ]
    if not labels:
        return
    arm, shares = arm_in(source, spec), [own / rows.count for own in rows.per_arm.values()]
    for item in may_be_nested(source.table, rows.count, arm, labels):
        value, is_named = as_ids(item), bool(_LIKE_A_UNIT.search(item.name))
        nesting = nested(source.table, value, arm, shares)
        if (
            nesting.arms > 1
            and nesting.values >= (_MANY_IF_NAMED if is_named else _FEWEST)
            and nesting.crossing <= _MOST_CROSSING * nesting.by_chance
            and -nesting.surplus * math.log(max(shares)) > _LEAST_EVIDENCE
            and (is_named or not _is_derived(source, value, arm, outcomes, nesting))
        ):
            yield item, nesting


def _is_derived(
    source: Source, value: Expr, arm: Expr, outcomes: list[str], nesting: Nested
) -> bool:
    """Whether it follows from the arm and the outcomes, or from the arm and a column like a day."""

    def count(*values: Expr) -> int:
        return combinations(source.table, values, among=[value])

    measured = [source.columns[name].value for name in outcomes]
    if count(arm, *measured) == count(arm, *measured, value):
        return True
    return any(
        count(other.value) < 0.7 * nesting.values
        and count(arm, other.value) == count(arm, other.value, value)
        for other in source.columns.values()
    )
