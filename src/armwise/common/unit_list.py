"""A known list of units to assign, each once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armwise.common.hashing import unit_key
from armwise.data.clock import as_instants
from armwise.data.engine import Kind
from armwise.data.filters import open_chosen
from armwise.data.labels import as_labels, as_written
from armwise.data.rows import require_few_levels, two_spellings
from armwise.data.sources import Column, Source
from armwise.data.sql import Expr, count_rows
from armwise.data.times import as_times
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.moments import Floats
from armwise.text import composed, counted, quoted

Labels = NDArray[Any]


@dataclass(frozen=True)
class UnitList:
    column: str
    keys: Labels  # shorter first, then alphabetical, which puts numbers in order
    is_numbered: bool  # whether the source stores them as integers
    rows: int
    strata: dict[str, Labels]  # with None for a blank
    exposed: Floats | None  # each unit's first time, where phases need it
    notes: tuple[str, ...] = ()


def read_unit_list(spec: ExperimentSpec, units: object, strata: Sequence[str]) -> UnitList:
    data = spec.data
    wanted = dict.fromkeys(strata, "data.strata")
    if spec.phases:
        if not data.time:
            raise ArmwiseError(
                "With [[phases]], a unit's arm follows the phase of its first exposure. Under "
                '[data], set time = "..." to the column of the units table that holds it.'
            )
        wanted[data.time] = "data.time"
    if (ids := _bare_ids(units)) is not None:
        if wanted:
            raise ArmwiseError(f"{next(iter(wanted.values()))} needs a table, not a list of ids.")
        is_numbered = all(isinstance(unit, int | np.integer) for unit in ids)
        return _distinct(data.unit or "unit", ids, is_numbered, {}, None)
    if not data.unit:
        raise ArmwiseError(
            'data.unit is missing. Under [data], set unit = "..." to the column that holds the ids.'
        )
    wanted = {data.unit: "data.unit"} | wanted
    with open_chosen(units, wanted, data, Path(), "--units") as (source, notes):
        unit = source.columns[data.unit]
        levels = {name: as_labels(source.columns[name]) for name in strata}
        require_few_levels(source.table, levels, data)
        values = [id_values(unit), *levels.values()]
        if spec.phases and data.time:
            times = as_times(source.table, source.columns[data.time], data.dates)
            values += [as_instants(source.table, times, data.zone, data.time).seconds]
        found, *others = all_rows(source, values)
    if blanks := int(np.ma.getmaskarray(found).sum()):
        raise ArmwiseError(
            f"The unit column {quoted(data.unit)} is blank in {counted(blanks, 'row')}. "
            "Fill in who they belong to, or remove those rows."
        )
    exposed = np.asarray(others.pop()) if spec.phases else None
    labels = {name: np.array(v.tolist(), object) for name, v in zip(strata, others, strict=True)}
    # As NumPy's own numbers, short floats show that they have lost digits.
    ids = list(np.asarray(found)) if found.dtype == np.float32 else found.tolist()
    return replace(
        _distinct(data.unit, ids, unit.kind is Kind.INTEGER, labels, exposed), notes=notes
    )


def id_values(column: Column) -> Expr:
    return column.value if column.kind is Kind.FLOAT else as_written(column)


def all_rows(source: Source, values: Sequence[Expr]) -> list[Any]:
    return source.table.fetch(values, most=source.table.summarize([count_rows()])[0])


def _bare_ids(units: Any) -> list[object] | None:
    """The ids, if they come as a list, a set, an array or a series."""
    if isinstance(units, str | PathLike):
        return None
    is_column = len(getattr(units, "shape", ())) == 1 if hasattr(units, "dtype") else False
    return list(units) if is_column or isinstance(units, list | tuple | set | range) else None


def _distinct(
    column: str,
    ids: Sequence[object],
    is_numbered: bool,
    strata: dict[str, Labels],
    exposed: Floats | None,
) -> UnitList:
    if not ids:
        raise ArmwiseError("The list of units is empty. Check the export or the query.")
    every = list(map(unit_key, ids))
    keys = sorted(sorted(set(every)), key=len)
    spellings = Counter(composed(key) for key in keys if not key.isascii())
    if twice := [key for key, count in spellings.items() if count > 1]:
        raise two_spellings(twice[0])
    position = dict(zip(keys, range(len(keys)), strict=True))
    unit = np.fromiter(map(position.__getitem__, every), np.intp, len(every))
    row = np.empty(len(keys), dtype=np.intp)
    row[unit] = np.arange(len(unit))
    for name, labels in strata.items():
        if (differing := unit[labels != labels[row][unit]]).size:
            raise ArmwiseError(
                f"The unit {quoted(keys[differing.min()])} has several values of {quoted(name)}. "
                "Give each unit one stratum."
            )
    first = None
    if exposed is not None:
        first = np.full(len(keys), np.inf)
        np.minimum.at(first, unit, exposed)
    own = {name: labels[row] for name, labels in strata.items()}
    return UnitList(column, np.array(keys, dtype=object), is_numbered, len(every), own, first)
