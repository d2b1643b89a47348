"""Matching a factorial experiment's rows to its arms."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from armwise.designs.factorial.arms import PolicyArm, Run, levels_of, read_arms, run_of
from armwise.designs.units.population import Population, open_source, read_population
from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.sources import Column, Source
from armwise.reduce.arms import match_label
from armwise.reduce.rows import rows_per_label
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.inputs import Inputs
from armwise.spec.limits import MOST_ARMS
from armwise.sql.expressions import Expr, all_of, as_text, call, column, count_rows
from armwise.sql.table import NO_ROWS, ColumnType, Table
from armwise.text import listed, quoted, suggestion

_NAME = "launched_arm"
# Each combination of cells in the data, its arm's name, and its rows.
_Found = list[tuple[tuple[str | None, ...], str, int]]


@dataclass(frozen=True)
class Launched:
    arms: tuple[PolicyArm, ...]  # the control first, if there is one
    unplanned: tuple[str, ...] = ()  # arms whose share is only what was observed


@dataclass(frozen=True, kw_only=True)
class FactorialPopulation(Population):
    launched: Launched


@contextmanager
def open_factorial(inputs: Inputs) -> Iterator[FactorialPopulation]:
    """Open the experiment's rows, each matched to the arm that it got."""
    with open_source(inputs, arm_columns(inputs.spec)) as (source, notes):
        launched, source, arm = launched_arms(source, inputs)
        shares = {one.name: one.share for one in launched.arms}
        population = read_population(inputs, source, arm, shares, notes)
        yield FactorialPopulation(**vars(population), launched=launched)


def arm_columns(spec: ExperimentSpec) -> dict[str, str]:
    """The columns that say what a row got, and the keys that name them."""
    if spec.data.arm and spec.factorial.table:
        return {spec.data.arm: "data.arm"}
    key = "With no factorial.table for data.arm, [factors]" if spec.data.arm else "[factors]"
    return dict.fromkeys(spec.factors, key)


def launched_arms(source: Source, inputs: Inputs) -> tuple[Launched, Source, Column]:
    """The arms; and the source with a column that gives each row's arm by its name in those."""
    spec, table = inputs.spec, inputs.spec.factorial.table
    planned = read_arms(spec, table, inputs.home) if table else []
    by_name = spec.data.arm and table
    labels = [as_labels(source.columns[name]) for name in arm_columns(spec)]
    arms, found = (_by_name if by_name else _by_levels)(spec, source.table, labels, planned)
    rows: Counter[str] = Counter()
    for _, name, count in found:
        rows[name] += count
    named = replace(source, table=_with_names(source.table, labels, found))
    arms.sort(key=lambda arm: arm.run is not None)
    unplanned: tuple[str, ...] = ()
    if arms[0].run is None and arms[0] not in planned:
        share = spec.factorial.control_share or rows[arms[0].name] / sum(rows.values())
        unplanned = () if spec.factorial.control_share else (arms[0].name,)
        rest = (1 - share) / (sum(arm.share for arm in arms[1:]) or 1)
        arms = [replace(a, share=share if a.run is None else a.share * rest) for a in arms]
    return Launched(tuple(arms), unplanned), named, Column("arm", column(_NAME), ColumnType.TEXT)


def _with_names(table: Table, labels: list[Expr], found: _Found) -> Table:
    if not found:
        raise ArmwiseError(NO_ROWS)
    cells = np.array([[cell or "" for cell in own] for own, *_ in found], dtype=object).T.copy()
    keys = {f"launched{index}": own for index, own in enumerate(cells)}
    names = np.array([name for _, name, _ in found], dtype=object)
    arms = Table(table.engine, table.engine.upload({**keys, _NAME: names}))
    pairs = zip(labels, keys, strict=True)
    same = all_of(call("COALESCE", label, "").eq(as_text(column(key))) for label, key in pairs)
    return table.joined(arms, same).kept()


def _by_name(
    spec: ExperimentSpec, table: Table, labels: list[Expr], planned: list[PolicyArm]
) -> tuple[list[PolicyArm], _Found]:
    arms, control = {arm.name: arm for arm in planned}, spec.data.control_name
    found: _Found = []
    for seen, count in rows_per_label(
        table, labels[0], "arm", str(spec.data.arm), MOST_ARMS
    ).items():
        name = match_label(seen, arms)
        if name is None and match_label(seen, [control]) and all(arm.run for arm in planned):
            name = arms.setdefault(control, PolicyArm(control, None, 0.0)).name
        if name is None:
            raise ArmwiseError(
                f"The data hold the arm {quoted(seen)}, but the arms table lists only "
                f"{listed(arms)}.{suggestion(seen, arms)} If it is a group without any "
                f"treatment, set control = {quoted(seen)} under [data]."
            )
        found.append(((seen,), name, count))
    return list(arms.values()), found


def _by_levels(
    spec: ExperimentSpec, table: Table, labels: list[Expr], planned: list[PolicyArm]
) -> tuple[list[PolicyArm], _Found]:
    *columns, counts = table.fetch([count_rows()], by=labels, most=MOST_ARMS + 1)
    combinations = list(zip(*(own.tolist() for own in columns), strict=True))
    runs = [run_of(spec, cells, "the data") for cells in combinations]
    if len(runs) > MOST_ARMS:
        raise ArmwiseError(
            f"The data hold more than {MOST_ARMS:,} combinations of levels, the most that an "
            "analysis takes. Leave out some factors."
        )
    arms = _one_per_run(spec, planned, set(runs))
    names = (arms[run].name for run in runs)
    return list(arms.values()), list(zip(combinations, names, counts.tolist(), strict=True))


def _one_per_run(
    spec: ExperimentSpec, planned: Sequence[PolicyArm], seen: set[Run | None]
) -> dict[Run | None, PolicyArm]:
    """Levels alone cannot tell apart two arms with the same policy, so those become one."""
    arms: dict[Run | None, PolicyArm] = {}
    for arm in planned:
        twin = arms.get(arm.run)
        arms[arm.run] = replace(twin, share=twin.share + arm.share) if twin else arm
    runs = sorted(run for run in seen if run is not None and run not in arms)
    if planned and runs:
        raise ArmwiseError(
            f"The data hold the policy {listed(levels_of(spec, runs[0]).values())}, which the "
            "arms table lacks. Add it there, or remove those rows."
        )
    digits = len(str(len(runs)))
    for number, run in enumerate(runs, 1):
        arms[run] = PolicyArm(f"arm{number:0{digits}}", run, 1 / len(runs))
    if None in seen:
        arms.setdefault(None, PolicyArm(spec.data.control_name, None, 0.0))
    return arms
