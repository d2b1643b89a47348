"""Each metric's Cells, from one scan where that is enough."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

from sqlglot import exp

from armwise.reduce.moments import (
    Grouped,
    MetricVariables,
    Request,
    Variable,
    plans_for,
    reduce_to_moments,
)
from armwise.reduce.rows import Numbers
from armwise.reduce.units import Units
from armwise.sql.expressions import Expr, any_of, is_blank, number, text, when
from armwise.stats.cells import (
    DENOMINATOR,
    FIRST_COVARIATE,
    MOST_FOR_THIRD,
    Category,
    Cells,
    ordinary_range,
)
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

    extra_keys: tuple[Expr, ...] = ()

    def request(self, arm: Expr) -> Request:
        blanks = [is_blank(numbers.value) for _, numbers in self.numeric if numbers.blanks]
        labels = [label for _, label in self.categories]
        keys = (arm, self.outcome.presence_key, *labels, *blanks, *self.extra_keys)
        return Request(self.variables, keys, third=len(self.numeric) <= MOST_FOR_THIRD)

    def cells(self, grouped: Grouped, arms: Sequence[str], with_blank: bool = False) -> Cells:
        arm_key, present_key, *keys = grouped.keys
        position = {label: index for index, label in enumerate(arms)}
        arm = arm_key.per_group(lambda label: position.get(label, -1))
        used = (arm >= 0) & (present_key.per_group().astype(bool) | with_blank)
        categories = tuple(Category(name, keys.pop(0).level[used]) for name, _ in self.categories)
        names = tuple(name for name, _ in self.numeric)
        cells = Cells(grouped.moments.take(used), arm[used], names, categories, self.offset)
        for index, (_, numbers) in enumerate(self.numeric):
            if numbers.blanks:
                blank = keys.pop(0).per_group().astype(bool)[used]
                cells = cells.with_blanks_filled(index, blank)
        return cells


def summarize(
    units: Units, arms: Sequence[str], covariates: Mapping[str, Sequence[str]]
) -> dict[str, Summary]:
    """Summarise each metric in `covariates`, which lists what it is adjusted for."""
    if not covariates:
        return {}

    def scan(plans: Mapping[str, _Plan]) -> dict[str, Grouped]:
        requests = [plan.request(units.arm) for plan in plans.values()]
        return dict(zip(plans, reduce_to_moments(units.table, requests), strict=True))

    def cells_of(plans: Mapping[str, _Plan], groups: Mapping[str, Grouped]) -> dict[str, Cells]:
        return {name: plan.cells(groups[name], arms) for name, plan in plans.items()}

    plans = {name: _Plan(**vars(plan)) for name, plan in plans_for(units, covariates).items()}
    groups = scan(plans)
    cells = cells_of(plans, groups)
    plain = {name: plans[name].without_offset() for name in plans if cells[name].offset_is_far}
    plans, groups = plans | plain, groups | scan(plain)
    cells |= cells_of(plain, groups)
    finer = {
        name: replace(plan, extra_keys=keys)
        for name, plan in plans.items()
        if (keys := _keys_of_heavy_units(plan, cells[name], units.arm, arms))
    }
    cells |= cells_of(finer, scan(finer))
    cells = {name: own.with_levels_aligned() for name, own in cells.items()}
    narrow = {
        name: _narrowed(plan, cells[name])
        for name, plan in plans.items()
        if cells[name].moments.third is None and len(cells[name].arm)
    }
    skew_from = {
        name: own.with_levels_aligned() for name, own in cells_of(narrow, scan(narrow)).items()
    }
    return {
        name: Summary(cells[name], plan.cells(groups[name], arms, True), skew_from.get(name))
        for name, plan in plans.items()
    }


def _keys_of_heavy_units(
    plan: _Plan, cells: Cells, arm: Expr, arms: Sequence[str]
) -> tuple[Expr, ...]:
    """Keys that set apart each unit of high leverage; none if there can be no such unit."""
    drivers = dict(enumerate((numbers for _, numbers in plan.numeric), FIRST_COVARIATE))
    if plan.outcome.denominator:
        drivers[DENOMINATOR] = plan.outcome.denominator
    by_arm = exp.case(arm)
    for label, low, high in zip(arms, *ordinary_range(cells), strict=False):
        outside: list[Expr] = []
        for variable, numbers in drivers.items():
            if numbers.low < low[variable]:
                outside.append(numbers.value < number(low[variable]))
            if numbers.high > high[variable]:
                outside.append(numbers.value > number(high[variable]))
        if outside:
            by_arm = by_arm.when(text(label), any_of(outside), copy=False)
    if not by_arm.args["ifs"]:
        return ()
    # Units that agree in all of these have the same leverage, so they may share a cell.
    return tuple(when(by_arm, numbers.value) for numbers in drivers.values())


def _narrowed(plan: _Plan, cells: Cells) -> _Plan:
    """The plan with its numeric covariates replaced by their joint prediction."""
    terms = [
        number(slope) * centred
        for slope, variable in zip(
            prediction_slopes(cells), plan.variables[FIRST_COVARIATE:], strict=True
        )
        if (centred := variable.centred) is not None
    ]
    prediction = reduce(add, terms)
    blanks = [(name, is_blank(numbers.value)) for name, numbers in plan.numeric if numbers.blanks]
    return replace(
        plan,
        variables=(*plan.variables[:FIRST_COVARIATE], Variable(prediction, 0.0)),
        numeric=(("prediction", Numbers(prediction)),),
        categories=(*plan.categories, *blanks),
    )
