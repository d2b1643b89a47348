"""A factorial experiment's arms as combinations of levels, and the table that stores them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from armwise.designs.factorial.fractions.model import FactorialModel
from armwise.errors import ArmwiseError
from armwise.io.labels import as_labels
from armwise.io.numbers import as_numbers
from armwise.io.overwrite import Output, table_output
from armwise.io.sources import open_source
from armwise.io.writing import write_table
from armwise.reduce.arms import match_label
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.stats.moments import Floats, Indices
from armwise.text import listed, quoted, spelling, suggestion

Run = tuple[int, ...]  # a level number for each factor


@dataclass(frozen=True)
class PolicyArm:
    name: str
    run: Run | None  # None for the no-treatment control
    share: float
    held_out: bool = False


def model_of(spec: ExperimentSpec) -> FactorialModel:
    position = {name: index for index, name in enumerate(spec.factors)}
    return FactorialModel(
        tuple(map(len, spec.factors.values())),
        tuple(tuple(position[name] for name in names) for names in spec.factorial.interactions),
        tuple(
            tuple((position[name], spec.factors[name].index(level)) for name, level in rule.items())
            for rule in spec.factorial.forbid
        ),
    )


def levels_of(spec: ExperimentSpec, run: Sequence[int] | Indices) -> dict[str, str]:
    pairs = zip(spec.factors.items(), run, strict=True)
    return {name: levels[level] for (name, levels), level in pairs}


def weights_of(spec: ExperimentSpec, runs: Indices) -> Floats:
    """How likely each run is, on any scale, if every factor is drawn by factorial.shares."""
    weights = np.ones(len(runs))
    for at, name in enumerate(spec.factors):
        if shares := spec.factorial.shares.get(name):
            weights *= (np.array(shares) / max(shares))[runs[:, at]]
    return weights


def runs_of(arms: Sequence[PolicyArm]) -> Indices:
    """The arms' level numbers, without the control."""
    return np.array([arm.run for arm in arms if arm.run is not None], dtype=np.intp)


_TABLE = "the arms table"


def read_arms(spec: ExperimentSpec, path: str | Path, folder: Path) -> list[PolicyArm]:
    """The arms in the table's order, with shares that add up to one."""
    header = "An arms table's header"
    wanted = dict.fromkeys(("arm", *spec.factors, "share", "held_out"), header)
    with open_source(path, wanted, spec.data.timezone, folder, "factorial.table") as source:
        values = [as_labels(source.columns[name]) for name in ("arm", *spec.factors)]
        figures = (source.columns[name] for name in ("share", "held_out"))
        values += [as_numbers(source, figure, spec.data.decimal) for figure in figures]
        found = source.table.fetch(values, most=MOST_ARMS + 1)
    rows = list(zip(*(column.tolist() for column in found), strict=True))
    if not 2 <= len(rows) <= MOST_ARMS:
        raise ArmwiseError(f"The arms table {quoted(path)} must have 2 to {MOST_ARMS:,} rows.")
    for name, *_, share, held_out in rows:
        if name is None or not 0 < (share or 0) < np.inf or held_out not in (None, 0, 1):
            raise ArmwiseError(
                f"In {_TABLE}, the row of {quoted(name or '')} needs a name, a share above zero, "
                "and true or false under held_out."
            )
    names = Counter(spelling(row[0]) for row in rows)
    if repeated := [row[0] for row in rows if names[spelling(row[0])] > 1]:
        raise ArmwiseError(f"In {_TABLE}, {quoted(repeated[0])} has several rows. Keep one.")
    arms = [
        PolicyArm(name, run_of(spec, cells, _TABLE, name), share, bool(held_out))
        for name, *cells, share, held_out in rows
    ]
    total = sum(arm.share for arm in arms)
    return [replace(arm, share=arm.share / total) for arm in arms]


def arms_output(spec: ExperimentSpec) -> Output:
    others = ("arm", *spec.factors, "share")
    return table_output("an arms table", "held_out", others, is_design=True)


def write_arms(spec: ExperimentSpec, arms: Sequence[PolicyArm], path: Path) -> None:
    """The control's levels are blank."""
    levels = [{} if arm.run is None else levels_of(spec, arm.run) for arm in arms]
    columns = {"arm": np.array([arm.name for arm in arms], dtype=object)}
    columns |= {name: np.array([own.get(name) for own in levels], object) for name in spec.factors}
    columns["share"] = np.array([arm.share for arm in arms])
    columns["held_out"] = np.array([arm.held_out for arm in arms])
    write_table(columns, path)


def run_of(
    spec: ExperimentSpec, cells: Sequence[str | None], where: str, arm: str | None = None
) -> Run | None:
    """The level numbers of one row's factor cells; None for the control.

    The control's cells hold its label. They may be blank if the row's arm or the file names it.
    """
    control = spelling(spec.data.control_name)
    found = list(map(level_of, cells, spec.factors.values()))
    labels = {spelling(cell) for cell in cells if cell}
    is_named = spelling(arm) == control if arm else spec.data.control is not None
    if not all(found) and (labels == {control} or (not labels and is_named)):
        return None
    run = []
    for (factor, levels), cell, level in zip(spec.factors.items(), cells, found, strict=True):
        if cell is None:
            raise ArmwiseError(
                f"In {where}, the factor {quoted(factor)} is blank in some rows. Fill in its "
                "level. For a group without any treatment, leave all factors blank, and set "
                f"control = {quoted(arm or 'control')} under [data]."
            )
        if not level:
            raise ArmwiseError(
                f"In {where}, {quoted(factor)} has the level {quoted(cell)}, but factors.{factor} "
                f"lists only {listed(levels)}.{suggestion(cell, levels)} "
                "Add the level there, or correct those rows."
            )
        run.append(levels.index(level))
    return tuple(run)


def level_of(cell: str | None, levels: Sequence[str]) -> str | None:
    """The level that a cell names, perhaps spelled otherwise."""
    return cell and (match_label(cell, levels) or match_label(_with_point(cell), levels))


def _with_point(level: str) -> str:
    """A spreadsheet may save the level 0.05 as 0,05. The comma of 1,000 stays."""
    return re.sub(r"^(-?0|-?\d+(?!,\d{3}$)),(\d+)$", r"\1.\2", level)
