"""Matching a factorial experiment's rows to its arms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from armwise.common.arms import match_label
from armwise.common.arms_file import read_arms, run_of
from armwise.common.factors import PolicyArm, Run, levels_of
from armwise.common.inputs import Inputs
from armwise.data.engine import Kind
from armwise.data.labels import as_labels
from armwise.data.rows import MOST_ARMS, rows_per_label
from armwise.data.sources import Column, Source
from armwise.data.sql import Expr, all_of, count_rows, is_blank, text
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.text import listed, quoted, suggestion


@dataclass(frozen=True)
class Launched:
    arms: tuple[PolicyArm, ...]  # the control first, if there is one
    column: Column  # each row's arm, by its name in `arms`
    unplanned: tuple[str, ...] = ()  # arms whose share is only what was observed


def arm_columns(spec: ExperimentSpec) -> dict[str, str]:
    """The columns that say what a row got, and the keys that name them."""
    if spec.data.arm and spec.factorial.table:
        return {spec.data.arm: "data.arm"}
    key = "With no factorial.table for data.arm, [factors]" if spec.data.arm else "[factors]"
    return dict.fromkeys(spec.factors, key)


def launched_arms(source: Source, inputs: Inputs) -> Launched:
    spec, table = inputs.spec, inputs.spec.factorial.table
    planned = read_arms(spec, table, inputs.home) if table else []
    by_name = spec.data.arm and table
    arms, rows, value = (_by_name if by_name else _by_levels)(spec, source, planned)
    arms.sort(key=lambda arm: arm.run is not None)
    unplanned: tuple[str, ...] = ()
    if arms[0].run is None and arms[0] not in planned:
        share = spec.factorial.control_share or rows[arms[0].name] / sum(rows.values())
        unplanned = () if spec.factorial.control_share else (arms[0].name,)
        rest = (1 - share) / (sum(arm.share for arm in arms[1:]) or 1)
        arms = [replace(a, share=share if a.run is None else a.share * rest) for a in arms]
    return Launched(tuple(arms), Column("arm", value, Kind.TEXT), unplanned)


_Matched = tuple[list[PolicyArm], Mapping[str, int], Expr]


def _by_name(spec: ExperimentSpec, source: Source, planned: list[PolicyArm]) -> _Matched:
    column = str(spec.data.arm)
    label, arms = as_labels(source.columns[column]), {arm.name: arm for arm in planned}
    control = spec.data.control or "control"
    rows: dict[str, int] = {}
    value = exp.case(label)
    for seen, count in rows_per_label(source.table, label, "arm", column, MOST_ARMS).items():
        name = match_label(seen, arms)
        if name is None and match_label(seen, [control]) and all(arm.run for arm in planned):
            name = arms.setdefault(control, PolicyArm(control, None, 0.0)).name
        if name is None:
            raise ArmwiseError(
                f"The data hold the arm {quoted(seen)}, but the arms table lists only "
                f"{listed(arms)}.{suggestion(seen, arms)} If it is a group without any "
                f"treatment, set control = {quoted(seen)} under [data]."
            )
        rows[name] = rows.get(name, 0) + count
        value = value.when(text(seen), text(name), copy=False)
    return list(arms.values()), rows, value if rows else label


def _by_levels(spec: ExperimentSpec, source: Source, planned: list[PolicyArm]) -> _Matched:
    labels = [as_labels(source.columns[name]) for name in spec.factors]
    *columns, counts = source.table.fetch([count_rows()], by=labels, most=MOST_ARMS + 1)
    combinations = list(zip(*(column.tolist() for column in columns), strict=True))
    runs = [run_of(spec, cells, "the data") for cells in combinations]
    if not 0 < len(runs) <= MOST_ARMS:
        raise ArmwiseError(
            f"The data hold {'over ' * bool(runs)}{min(len(runs), MOST_ARMS):,} combinations of "
            f"levels. An analysis takes up to {MOST_ARMS:,}, each with rows."
        )
    arms = _one_per_run(spec, planned, set(runs))
    rows: dict[str, int] = {}
    value = exp.case()
    for cells, run, count in zip(combinations, runs, counts.tolist(), strict=True):
        rows[arms[run].name] = rows.get(arms[run].name, 0) + count
        matches = (
            is_blank(label) if cell is None else label.eq(text(cell))
            for label, cell in zip(labels, cells, strict=True)
        )
        value = value.when(all_of(matches), text(arms[run].name), copy=False)
    return list(arms.values()), rows, value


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
        arms.setdefault(None, PolicyArm(spec.data.control or "control", None, 0.0))
    return arms
