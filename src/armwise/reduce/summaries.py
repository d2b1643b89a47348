"""Each metric's Cells, for a table or its parts, from one scan where that is enough."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
from sqlglot import exp

from armwise.reduce.moments import (
    Grouped,
    Key,
    MetricVariables,
    Request,
    Variable,
    plans_for,
    reduce_to_moments,
)
from armwise.reduce.partition import KeyValues, Partition
from armwise.reduce.rows import Numbers
from armwise.reduce.units import Units
from armwise.sql.expressions import Expr, any_of, is_blank, number, or_zero, text, when
from armwise.sql.table import Projection, Table
from armwise.stats.cells import (
    DENOMINATOR,
    FIRST_COVARIATE,
    MOST_FOR_THIRD,
    Category,
    Cells,
    ordinary_range,
)
from armwise.stats.moments import Floats, Indices, numbered
from armwise.stats.regression import prediction_slopes


@dataclass(frozen=True)
class Summary:
    cells: Cells
    everyone: Cells  # with the units whose outcome is blank, for checks of the randomisation
    skew_from: Cells | None = None  # for a metric whose cells hold no third moments

    def with_blocks(self, strata: Sequence[str]) -> "Summary":
        skew_from = self.skew_from and self.skew_from.with_blocks(strata)
        return Summary(self.cells.with_blocks(strata), self.everyone.with_blocks(strata), skew_from)


@dataclass(frozen=True)
class _Plan(MetricVariables):
    """What to ask the engine for one metric, and how to read the answer."""

    leverage_keys: tuple[Expr, ...] = ()  # blank but for the units of high leverage
    shifts: tuple[tuple[float, ...], ...] = ()  # for each part, `Cells.shifts`

    @property
    def drivers(self) -> dict[int, Numbers]:
        """The variables that give a unit its leverage, by their position."""
        drivers = dict(enumerate((numbers for _, numbers in self.numeric), FIRST_COVARIATE))
        if self.outcome.denominator:
            drivers[DENOMINATOR] = self.outcome.denominator
        return drivers

    def request(self, arm: Expr, partition: Partition) -> Request:
        blanks = [is_blank(numbers.value) for _, numbers in self.numeric if numbers.blanks]
        labels = [label for _, label in self.categories]
        keys = (arm, self.outcome.presence_key, *labels, *blanks, *self.leverage_keys)
        third = len(self.numeric) <= MOST_FOR_THIRD
        return Request(self.variables, (*keys, *partition.keys), third)

    def cells(
        self, grouped: Grouped, arms: Sequence[str], part: int, with_blank: bool = False
    ) -> Cells:
        _, present_key, *keys = grouped.keys
        arm = _arm_of(grouped, arms)
        used = (arm >= 0) & (present_key.per_group().astype(bool) | with_blank)
        categories = tuple(
            Category(name, numbered(keys.pop(0).level)[used]) for name, _ in self.categories
        )
        names = tuple(name for name, _ in self.numeric)
        shifts = self.shifts[part] if self.shifts else ()
        cells = Cells(grouped.moments.take(used), arm[used], names, categories, self.offset, shifts)
        for index, (_, numbers) in enumerate(self.numeric):
            if numbers.blanks:
                blank = keys.pop(0).per_group().astype(bool)[used]
                cells = cells.with_blanks_filled(index, blank)
        return cells


def summarize(
    units: Units, arms: Sequence[str], covariates: Mapping[str, Sequence[str]]
) -> dict[str, Summary]:
    """Summarise each metric in `covariates`, which lists what it is adjusted for."""
    return summarize_parts(units, arms, covariates, Partition())[0]


def summarize_parts(
    units: Units, arms: Sequence[str], covariates: Mapping[str, Sequence[str]], partition: Partition
) -> list[dict[str, Summary]]:
    """The same for each part, with as many queries as for one."""
    plans = {name: _Plan(**vars(plan)) for name, plan in plans_for(units, covariates).items()}
    reduction = _Reduction(units.arm, arms, partition, units.weight)
    cells: dict[str, list[Cells]] = {}
    everyone: dict[str, list[Cells]] = {}

    def read(changed: Mapping[str, _Plan]) -> None:
        plans.update(changed)
        for name, parts in reduction.scan(units.table, changed).items():
            pooled = [part.pooled() for part in parts]
            cells[name] = reduction.cells(plans[name], pooled)
            everyone[name] = reduction.cells(plans[name], pooled, with_blank=True)

    read(dict(plans))
    far = [name for name in plans if any(part.offset_is_far for part in cells[name])]
    read({name: plans[name].without_offset() for name in far})
    read({name: own for name in plans if (own := reduction.shifted(plans[name], cells[name]))})
    cells |= reduction.with_high_leverage_apart(units.table, plans, cells)
    cells = {name: [part.with_levels_aligned() for part in own] for name, own in cells.items()}
    skew_from = reduction.narrowed(units.table, plans, cells)
    return [
        {
            name: Summary(cells[name][at], everyone[name][at], skew_from.get((name, at)))
            for name in plans
        }
        for at in range(len(partition.parts))
    ]


@dataclass(frozen=True)
class _Reduction:
    """The scans of one summary. A list has an entry for each part."""

    arm: Expr
    arms: Sequence[str]
    partition: Partition
    weight: Expr | None

    def scan(self, table: Table, plans: Mapping[str, _Plan]) -> dict[str, Iterator[Grouped]]:
        requests = [plan.request(self.arm, self.partition) for plan in plans.values()]
        found = map(self.partition.split, reduce_to_moments(table, requests, weight=self.weight))
        return dict(zip(plans, found, strict=True))

    def cells(self, plan: _Plan, parts: Iterable[Grouped], with_blank: bool = False) -> list[Cells]:
        return [plan.cells(part, self.arms, at, with_blank) for at, part in enumerate(parts)]

    def shifted(self, plan: _Plan, cells: list[Cells]) -> _Plan | None:
        """The plan with an offset of its own for each arm that needs one, if any does."""
        outermost = self.partition.outermost
        needed = {at: cells[at].needed_shifts(len(self.arms)) for at in set(outermost)}
        if not any(map(any, needed.values())):
            return None
        shift = self.partition.by_outermost(lambda at: self._by_arm(map(number, needed[at])))
        top = plan.outcome.numerator - (number(plan.offset) + or_zero(shift)) * plan.outcome.bottom
        variables = (Variable(top, 0.0), *plan.variables[1:])
        return replace(plan, variables=variables, shifts=tuple(needed[at] for at in outermost))

    def with_high_leverage_apart(
        self, table: Table, plans: Mapping[str, _Plan], cells: Mapping[str, list[Cells]]
    ) -> dict[str, list[Cells]]:
        """Finer cells of the metrics that may have a unit of high leverage in some part."""
        flags, finer, ranges = Projection("leverage", keep_all=True), {}, {}
        for name, plan in plans.items():
            ranges[name] = np.array([ordinary_range(part, len(self.arms)) for part in cells[name]])
            if (outside := self._outside(plan, ranges[name])) is not None:
                # Units that agree in all of these have the same leverage, and may share a cell.
                keys = (when(flags.add(outside), item.value) for item in plan.drivers.values())
                finer[name] = replace(plan, leverage_keys=tuple(keys))
        return {
            name: self.cells(
                finer[name], map(partial(self._pooled, finer[name]), parts, ranges[name])
            )
            for name, parts in self.scan(flags.of(table), finer).items()
        }

    def narrowed(
        self, table: Table, plans: Mapping[str, _Plan], cells: Mapping[str, list[Cells]]
    ) -> dict[tuple[str, int], Cells]:
        """Third moments by metric and part, with many covariates replaced by their prediction."""
        narrow = {
            name: self._with_prediction(plan, cells[name])
            for name, plan in plans.items()
            if any(part.moments.third is None and len(part.arm) for part in cells[name])
        }
        return {
            (name, at): own.with_levels_aligned()
            for name, parts in self.scan(table, narrow).items()
            for at, own in enumerate(self.cells(narrow[name], (part.pooled() for part in parts)))
            if len(own.arm)
        }

    def _by_arm(self, results: Iterable[Expr | None]) -> Expr:
        case = exp.case(self.arm.copy())
        for label, result in zip(self.arms, results, strict=True):
            if result is not None:
                case = case.when(text(label), result, copy=False)
        return case

    def _outside(self, plan: _Plan, ranges: Floats) -> Expr | None:
        """Whether a unit is outside the ordinary range of any part that holds it."""

        def beyond(low: Floats, high: Floats) -> Expr | None:
            drivers = plan.drivers.items()
            tests: list[Expr] = []
            tests += [x.value < number(low[at]) for at, x in drivers if x.low < low[at]]
            tests += [x.value > number(high[at]) for at, x in drivers if x.high > high[at]]
            return any_of(tests) if tests else None

        results: dict[tuple[KeyValues, ...], Expr] = {}
        for values, parts in self.partition.parts_with().items():
            low, high = ranges[parts, 0].max(axis=0), ranges[parts, 1].min(axis=0)
            if any(tests := list(map(beyond, low, high))):
                results[values,] = self._by_arm(tests)
        return self.partition.case(results) if results else None

    def _pooled(self, plan: _Plan, grouped: Grouped, bounds: Floats) -> Grouped:
        """A part's groups, with only the units apart that have high leverage in this part."""
        first = len(grouped.keys) - len(plan.leverage_keys)
        keys, (low, high) = grouped.keys[first:], bounds[:, _arm_of(grouped, self.arms)]
        apart = np.zeros(len(low), dtype=bool)
        for at, key in zip(plan.drivers, keys, strict=True):
            value = np.array(key.levels, dtype=float)[key.level]
            apart |= (value < low[:, at]) | (value > high[:, at])
        keys = [Key([*k.levels, None], np.where(apart, k.level, len(k.levels))) for k in keys]
        return Grouped([*grouped.keys[:first], *keys], grouped.moments).pooled()

    def _with_prediction(self, plan: _Plan, cells: list[Cells]) -> _Plan:
        def predicted(at: int) -> Expr:
            if not len(cells[at].arm):
                return number(0)
            slopes = zip(
                prediction_slopes(cells[at]), plan.variables[FIRST_COVARIATE:], strict=True
            )
            return reduce(add, (number(b) * x.centred for b, x in slopes if x.centred is not None))

        prediction = or_zero(self.partition.by_outermost(predicted))
        blanks = [(name, is_blank(item.value)) for name, item in plan.numeric if item.blanks]
        return replace(
            plan,
            variables=(*plan.variables[:FIRST_COVARIATE], Variable(prediction, 0.0)),
            numeric=(("prediction", Numbers(prediction)),),
            categories=(*plan.categories, *blanks),
        )


def _arm_of(grouped: Grouped, arms: Sequence[str]) -> Indices:
    """Each group's position among the arms, or -1."""
    position = {label: index for index, label in enumerate(arms)}
    return grouped.keys[0].per_group(lambda label: position.get(label, -1))
