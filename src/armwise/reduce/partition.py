"""Parts of a table (days, segments, phases) as keys of a grouped query."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sqlglot import exp

from armwise.reduce.moments import Grouped
from armwise.sql.expressions import Expr, all_of, any_of, is_blank, text

KeyValues = tuple[Any, ...]  # a value of each key


@dataclass(frozen=True)
class Partition:
    """Each part is the rows with some values of the keys.

    No part is empty, and two are nested or disjoint. By default there is one part, the whole table.
    """

    keys: tuple[Expr, ...] = ()
    parts: Sequence[Collection[KeyValues]] = (((),),)

    @cached_property
    def outermost(self) -> list[int]:
        """For each part, the largest that contains it."""
        by_size = sorted(range(len(self.parts)), key=lambda index: len(self.parts[index]))
        largest = {values: index for index in by_size for values in self.parts[index]}
        return [largest[next(iter(part))] for part in self.parts]

    def parts_with(self) -> dict[KeyValues, list[int]]:
        """For each combination of the keys' values, the parts that hold it."""
        found: dict[KeyValues, list[int]] = {}
        for index, part in enumerate(self.parts):
            for values in part:
                found.setdefault(values, []).append(index)
        return found

    def case(self, results: Mapping[tuple[KeyValues, ...], Expr]) -> Expr:
        """An expression that differs by the keys' values, and is blank for those not listed."""
        if not self.keys:
            return next(iter(results.values()))
        case = exp.case()
        for combinations, result in results.items():
            case = case.when(any_of(map(self._equals, combinations)), result, copy=False)
        return case

    def by_outermost(self, result: Callable[[int], Expr]) -> Expr:
        """An expression that each outermost part sets for all its rows."""
        indices = sorted(set(self.outermost))
        return self.case({tuple(self.parts[at]): result(at) for at in indices})

    def split(self, grouped: Grouped) -> Iterator[Grouped]:
        """Each part's groups, not yet pooled. The partition's keys are the last of `grouped`."""
        if not self.keys:
            yield grouped
            return
        own, keys = grouped.keys[: -len(self.keys)], grouped.keys[-len(self.keys) :]
        combined = np.ravel_multi_index([k.level for k in keys], [len(k.levels) for k in keys])
        _, members, position = np.unique(combined, return_index=True, return_inverse=True)
        found = [tuple(key.levels[key.level[member]] for key in keys) for member in members]
        for part in map(set, self.parts):
            chosen = np.array([values in part for values in found])[position]
            yield Grouped(own, grouped.moments).take(chosen)

    def _equals(self, values: KeyValues) -> Expr:
        return all_of(
            is_blank(key)
            if value is None
            else key.eq(text(value) if isinstance(value, str) else value)
            for key, value in zip(self.keys, values, strict=True)
        )
