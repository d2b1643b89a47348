"""A schedule as a table of region, start, end and arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armwise.errors import ArmwiseError
from armwise.io.clock import as_instants
from armwise.io.labels import as_labels
from armwise.io.sources import Column, open_source
from armwise.io.times import as_times
from armwise.io.writing import write_table
from armwise.spec.experiment import Data
from armwise.sql.expressions import Expr, text
from armwise.sql.table import Table
from armwise.stats.moments import Floats
from armwise.text import quoted

MOST_UNITS = 500_000
ONE_REGION = "all"
_COLUMNS = ("region", "start", "end", "arm")


@dataclass(frozen=True)
class StoredSchedule:
    region: NDArray[Any]
    start: Floats
    end: Floats
    arm: NDArray[Any]

    def entries(self) -> set[tuple[str, float, float, str]]:
        return set(zip(self.region, self.start.tolist(), self.end.tolist(), self.arm, strict=True))


def read_schedule(path: str | Path, folder: Path, data: Data, regional: bool) -> StoredSchedule:
    """Without `regional`, the region column is not read and need not exist."""
    wanted = dict.fromkeys(_COLUMNS if regional else _COLUMNS[1:], "A schedule's header")
    with open_source(path, wanted, data.timezone, folder, "switchback.schedule") as source:
        table, columns = source.table, source.columns
        if not table.head(1).fetch([text("")])[0].size:
            raise ArmwiseError(f"The schedule {quoted(path)} has no rows. Write it with assign.")
        start, end = (
            _edges(table, replace(columns[name], name=f"{name} (in the schedule)"), data)
            for name in ("start", "end")
        )
        region = as_labels(columns["region"]) if regional else text(ONE_REGION)
        values = [region, start, end, as_labels(columns["arm"])]
        regions, starts, ends, arms = table.fetch(values, most=MOST_UNITS + 1)
    if len(starts) > MOST_UNITS:
        raise ArmwiseError(f"The schedule has more than {MOST_UNITS:,} rows. Use longer windows.")
    if np.ma.is_masked(regions) or np.ma.is_masked(arms):
        blank = "region" if np.ma.is_masked(regions) else "arm"
        raise ArmwiseError(f"The schedule {quoted(path)} has a blank {blank}. Fill it in.")
    return StoredSchedule(*map(np.asarray, (regions, starts, ends, arms)))


def _edges(table: Table, edge: Column, data: Data) -> Expr:
    instants = as_instants(table, as_times(table, edge, data.dates), data.zone, edge.name)
    for start, end in instants.repeated:
        if table.example(instants.seconds, instants.between(start, end)):
            raise ArmwiseError(
                f"Column {quoted(edge.name)} has a time in the hour that the clocks repeated. "
                "Write the schedule's times with their offsets, as assign does."
            )
    return instants.seconds


def write_schedule(rows: Sequence[tuple[str, str, str, str]], path: Path) -> None:
    columns = dict(zip(_COLUMNS, np.array(rows, dtype=object).T.copy(), strict=True))
    write_table(columns, path, times=("start", "end"))
