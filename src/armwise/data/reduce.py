"""The query that reduces a table to Moments, for any number of requests in one scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations_with_replacement, permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.data.engine import Projection, Table
from armwise.data.sql import Expr, column, count_rows, number, or_zero
from armwise.errors import ArmwiseError
from armwise.stats.moments import Floats, Indices, Moments

MOST_GROUPS = 200_000


@dataclass(frozen=True)
class Variable:
    value: Expr | None  # None for the constant `centre`
    centre: float  # near the data, or the sums of powers lose their digits; a blank counts as it
    has_blanks: bool = False
    less: float = 0.0  # times the next variable, taken off once the rows are summed

    @property
    def centred(self) -> Expr | None:
        if self.value is None:
            return None
        centred = self.value - number(self.centre) if self.centre else self.value
        return or_zero(centred) if self.has_blanks else centred


@dataclass(frozen=True)
class Request:
    variables: tuple[Variable, ...]
    keys: tuple[Expr, ...]
    third: bool  # whether to take third moments


@dataclass(frozen=True)
class Key:
    """The values of one grouping key."""

    levels: list[Any]  # sorted, with None last
    level: Indices  # of each group

    def per_group(self, read: Callable[[Any], int] = bool) -> Indices:
        """Each group's value, as the number that `read` makes of it."""
        return np.array([read(value) for value in self.levels], dtype=np.intp)[self.level]


@dataclass(frozen=True)
class Grouped:
    keys: list[Key]
    moments: Moments


def reduce_to_moments(
    table: Table, requests: Sequence[Request], most: int | None = None
) -> list[Grouped]:
    """Group by every request's keys at once, then pool each back to its own keys."""
    if not requests:
        return []
    inputs, most = Projection("input"), most or MOST_GROUPS
    # The engine would hash a constant key in every row.
    keys = [
        [None if key == exp.true() else inputs.add(key).name for key in request.keys]
        for request in requests
    ]
    products = [_products(request, inputs) for request in requests]
    all_keys = list(dict.fromkeys(name for names in keys for name in names if name))
    all_products = list(dict.fromkeys(names for each in products for names in each.values()))
    sums = [exp.Sum(this=reduce(_times, map(column, names))) for names in all_products]
    found = inputs.of(table).fetch(
        [count_rows(), *sums], by=list(map(column, all_keys)), most=most + 1
    )
    if not all_keys:  # an empty table has no group, as it would with keys
        found = [values[found[0] > 0] for values in found]
    count = found[len(all_keys)].astype(float)
    if len(count) > most:
        if len(requests) > 1:
            return [reduce_to_moments(table, [request], most)[0] for request in requests]
        raise ArmwiseError(
            f"The strata and categorical covariates form more than {most:,} combinations. "
            "Use fewer of them, or group their labels."
        )
    key_of = dict(zip(all_keys, map(_as_key, found[: len(all_keys)]), strict=True))
    constant = Key([True], np.zeros(len(count), dtype=np.intp))
    sum_of = dict(zip(all_products, found[len(all_keys) + 1 :], strict=True))
    return [
        _pooled(
            request,
            [key_of[name] if name else constant for name in names],
            count,
            {i: sum_of[p] for i, p in each.items()},
        )
        for request, names, each in zip(requests, keys, products, strict=True)
    ]


def _times(left: Expr, right: Expr) -> Expr:
    """The operator would copy both trees."""
    return exp.Mul(this=left, expression=right)


def _products(request: Request, inputs: Projection) -> dict[tuple[int, ...], tuple[str, ...]]:
    """For each product that the request needs, its variables' positions and their columns."""
    names = {
        position: inputs.add(centred).name
        for position, variable in enumerate(request.variables)
        if (centred := variable.centred) is not None
    }
    return {
        positions: tuple(sorted(names[position] for position in positions))
        for order in range(1, 4 if request.third else 3)
        for positions in combinations_with_replacement(names, order)
    }


def _as_key(values: NDArray[Any]) -> Key:
    if values.dtype.kind in "iub":
        blank = np.ma.getmaskarray(values)
        known, place = np.unique(np.asarray(values)[~blank], return_inverse=True)
        level = np.full(len(values), len(known), dtype=np.intp)
        level[~blank] = place
        return Key(known.tolist() + [None] * int(blank.any()), level)
    listed = values.tolist()
    levels = sorted(set(listed), key=lambda value: (value is None, value))
    position = {value: index for index, value in enumerate(levels)}
    return Key(levels, np.array([position[value] for value in listed], dtype=np.intp))


def _pooled(
    request: Request, keys: list[Key], count: Floats, sums: dict[tuple[int, ...], Floats]
) -> Grouped:
    # np.unique sorts, so the groups come in one order whatever order the engine gave.
    group = member = np.zeros(len(count), dtype=np.intp)
    for key in keys:
        combined = group * len(key.levels) + key.level
        _, member, group = np.unique(combined, return_index=True, return_inverse=True)

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(group, values), dtype=float)

    def tensor(order: int) -> Floats:
        result = np.zeros([len(request.variables)] * order + [len(member)])
        for positions, values in sums.items():
            if len(positions) == order:
                pooled = total(values)
                for position in set(permutations(positions)):
                    result[position] = pooled
        return np.moveaxis(result, -1, 0)

    centre = np.array([variable.centre for variable in request.variables])
    third = tensor(3) if request.third else None
    moments = Moments.from_sums(total(count), centre, tensor(1), tensor(2), third)
    if (multiples := np.array([variable.less for variable in request.variables])).any():
        moments = moments.less(multiples)
    return Grouped([Key(key.levels, key.level[member]) for key in keys], moments)
