"""Factors with more combinations than an analysis has arms, read as a level per factor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import get_args

import numpy as np
from sqlglot import exp

from armwise.designs.factorial.arms import PolicyArm, level_of, run_of, weights_of
from armwise.designs.factorial.fractions.model import Setting
from armwise.designs.factorial.terms import ANY_POLICY, Terms
from armwise.designs.units.population import Population
from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.sources import Column, Source
from armwise.reduce.regression import indicator
from armwise.reduce.units import Units
from armwise.results.analysis import Check, Status, status_of
from armwise.results.figures import p_phrase
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.sql.expressions import (
    Expr,
    all_of,
    any_of,
    as_text,
    count_units,
    is_blank,
    is_known,
    text,
    when,
)
from armwise.sql.table import ColumnType, Projection
from armwise.stats.moments import Floats, Mask
from armwise.text import counted
from armwise.workflows.checks import bonferroni

TOO_MANY = f"The data hold more than {MOST_ARMS:,} combinations of levels"


def read_levels(
    source: Source, spec: ExperimentSpec
) -> tuple[list[PolicyArm], Source, Column, list[Expr]]:
    """The arms, which are all policies as one and any control; and each row's arm and levels.

    A level is its position among the factor's, and -1 in the control.
    """
    need_arms: dict[str, object] = {"[payback]": spec.payback, "factorial.features": spec.features}
    need_arms |= {"[trigger]": spec.trigger, "data.received": spec.data.received}
    if key := next((key for key, value in need_arms.items() if value), None):
        raise ArmwiseError(f"{TOO_MANY}. {key} needs fewer: remove it, or leave out some factors.")
    own, found = Projection("level", keep_all=True), []
    labels = [as_labels(source.columns[name]) for name in spec.factors]
    for name, levels in spec.factors.items():
        # Tidying is slow, so each distinct cell is tidied once.
        item, case = source.columns[name], exp.case(as_text(source.columns[name].value))
        cells = source.table.derive(source.table.query([item.value], by=[item.value]))
        written, tidy = cells.fetch([as_text(item.value), as_labels(item)], most=MOST_ARMS)
        for cell, label in zip(written.tolist(), tidy.tolist(), strict=True):
            if level := level_of(label, levels):
                case = case.when(text(cell), exp.convert(levels.index(level)), copy=False)
        found.append(own.add(case) if case.args["ifs"] else exp.null())
    table, is_control = own.of(source.table), any_of(map(is_blank, found))
    others = table.where(is_control).fetch([], by=labels, most=MOST_ARMS)
    for cells_of_row in zip(*(array.tolist() for array in others), strict=True):
        if run_of(spec, cells_of_row, "the data") is not None:  # it refuses all but the control
            raise ArmwiseError(f"A factor has over {MOST_ARMS:,} spellings. Tidy its column.")
    arms, control = [PolicyArm(ANY_POLICY, (0,) * len(found), 1.0)], spec.data.control_name
    arms[:0] = [PolicyArm(control, None, 0.0)] * bool(len(others[0]))
    arm = Column("arm", when(is_control, text(control), text(ANY_POLICY)), ColumnType.TEXT)
    numbers = [when(is_control, exp.convert(-1), level) for level in found]
    return arms, replace(source, table=table), arm, numbers


def has(units: Units, setting: Setting) -> Expr:
    """Whether a unit has all the levels of a setting. One of the control has none."""
    return all_of(units.levels[factor].eq(level) for factor, level in setting)


def units_with(units: Units, settings: Sequence[Setting], kept: Expr | None = None) -> list[int]:
    """How many of the units, or of those `kept`, have each setting."""
    table = units.table.where(all_of([is_known(units.arm), kept or exp.true()]))
    return table.summarize([count_units(units.weight, has(units, own)) for own in settings])


def worst_among(checks: Iterable[Check | None]) -> Check | None:
    """One check from that of each factor: the worst, corrected for their number."""
    run = list(filter(None, checks))
    tests = [check for check in run if check.p_value is not None]
    if not tests:
        return next(iter(run), None)
    worst = min(tests, key=lambda check: check.p_value or 0.0)
    p_value = bonferroni(worst.p_value or 0.0, len(tests))
    status = min(worst.status, status_of(p_value), key=get_args(Status).index)
    message = worst.message
    if status == "pass":
        message = f"No factor departs from chance ({p_phrase(p_value)})."
    return replace(worst, status=status, message=message, p_value=p_value)


@dataclass(frozen=True)
class LevelTerms(Terms):
    """The model's terms where each factor was drawn by itself, and no combination is an arm."""

    population: Population

    @cached_property
    def average(self) -> Floats:
        """Of the policies that the units got."""
        counts = units_with(self.population.units, self.settings[1:])
        shares = np.array(counts) / self.population.units.per_arm[ANY_POLICY]
        return np.pad(np.append(1, shares), (0, int(self.is_control.any())))

    @property
    def launched(self) -> dict[tuple[int, ...] | None, str]:
        return {}

    def columns(self, units: Units) -> list[Expr]:
        """Every term but the intercept, on the table of units."""
        conditions = [has(units, setting) for setting in self.settings[1:]]
        conditions += [units.arm.neq(text(ANY_POLICY))] * int(self.is_control.any())
        return list(map(indicator, conditions))

    def levels_of(self, arm: PolicyArm) -> dict[str, str] | None:
        return {} if arm.run else None

    def by_factor(self, population: Population) -> dict[str, Population]:
        """For each factor, the units but the control's, with its levels as their arms."""
        units, parts = population.units, {}
        table = units.table.where(units.arm.eq(text(ANY_POLICY)))
        for at, (name, levels) in enumerate(self.spec.factors.items()):
            arm = exp.case(units.levels[at])
            for index, level in enumerate(levels):
                arm = arm.when(exp.convert(index), text(f"{name} = {level}"), copy=False)
            labels, counts = table.fetch([count_units(units.weight)], [arm], len(levels))
            per_arm = dict(zip(labels.tolist(), counts.tolist(), strict=True))
            shares = {
                f"{name} = {levels[index]}": share for index, share in self._shares(at).items()
            }
            own = replace(units, table=table, arm=arm, per_arm=per_arm)
            parts[name] = replace(population, units=own, shares=shares)
        return parts

    def _shares(self, factor: int) -> dict[int, float]:
        """Each level's planned share, among the policies that are allowed."""
        runs = next(choice.runs for choice in self.space.choices if factor in choice.factors)
        totals = np.bincount(runs[:, factor], weights_of(self.spec, runs))
        return {level: own for level, own in enumerate((totals / totals.sum()).tolist()) if own}

    def require_separable(self, has_units: Mask) -> None:
        units, rules = self.population.units, self.space.model.forbidden
        for rule, count in zip(rules, units_with(units, rules), strict=True):
            if count:
                raise ArmwiseError(
                    f"The data hold {counted(count, 'unit')} with {self.label(rule)}, which "
                    "factorial.forbid rules out. Remove that rule, or those rows."
                )
        levels = [((at, own),) for at in range(len(units.levels)) for own in self._shares(at)]
        wanted = list(dict.fromkeys([*levels, *self.settings[1:]]))
        for setting, count in zip(wanted, units_with(units, wanted), strict=True):
            if not count:
                raise ArmwiseError(
                    f"No unit has {self.label(setting)}, so its effect cannot be separated from "
                    "the others. Remove it from the factors or interactions, or add its rows."
                )
