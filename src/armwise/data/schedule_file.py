"""A schedule as a table of region, start, end and arm."""

import csv
import io
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.data.clock import as_instants
from armwise.data.duck import embedded
from armwise.data.engine import Table
from armwise.data.rows import as_labels
from armwise.data.sources import Column, open_source
from armwise.data.sql import Expr, column, text, try_cast
from armwise.data.times import as_times
from armwise.errors import ArmwiseError
from armwise.spec.experiment import Data
from armwise.stats.moments import Floats
from armwise.text import quoted

MOST_UNITS = 1_000_000
ONE_REGION = "all"
_COLUMNS = ("region", "start", "end", "arm")
# A spreadsheet would run such a label as a formula; an apostrophe keeps it text.
_LOOKS_LIKE_FORMULA = r"'*[=+\-@]"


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
        raise ArmwiseError(f"The schedule {quoted(path)} has a blank region or arm. Fill it in.")
    return StoredSchedule(
        _unescaped(regions), np.asarray(starts), np.asarray(ends), _unescaped(arms)
    )


def _edges(table: Table, edge: Column, data: Data) -> Expr:
    instants = as_instants(
        table, as_times(table, edge, data.dates), ZoneInfo(data.timezone), edge.name
    )
    for start, end in instants.repeated:
        if table.example(instants.seconds, instants.between(start, end)):
            raise ArmwiseError(
                f"Column {quoted(edge.name)} has a time in the hour that the clocks repeated. "
                "Write the schedule's times with their offsets, as assign does."
            )
    return instants.seconds


def write_schedule(rows: Sequence[tuple[str, str, str, str]], path: Path) -> None:
    """Write the whole file or none of it."""
    escaped = [(_escaped(region), start, end, _escaped(arm)) for region, start, end, arm in rows]
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        if path.suffix.lower() == ".parquet":
            draft.touch()
            _write_parquet(escaped, draft)
        else:
            page = io.StringIO()
            csv.writer(page, lineterminator="\n").writerows([_COLUMNS, *escaped])
            draft.write_text(page.getvalue(), encoding="utf-8")
        draft.replace(path)
    except OSError as error:
        raise ArmwiseError(f"Cannot write {quoted(path)}: {error.strerror}.") from None
    finally:
        draft.unlink(missing_ok=True)


def _write_parquet(rows: Sequence[tuple[str, str, str, str]], path: Path) -> None:
    with embedded("UTC") as engine:
        arrays = dict(zip(_COLUMNS, np.array(rows, dtype=object).T.copy(), strict=True))
        times = [try_cast(column(name), "TIMESTAMPTZ").as_(name) for name in ("start", "end")]
        query = Table(engine, engine.upload(arrays)).query(
            [column("region"), *times, column("arm")]
        )
        engine.write_parquet(query.order_by(exp.convert(2), exp.convert(1)), path)


def _escaped(label: str) -> str:
    return f"'{label}" if re.match(_LOOKS_LIKE_FORMULA, label) else label


def _unescaped(labels: NDArray[Any]) -> NDArray[Any]:
    plain = {
        x: x[1:] if re.match(f"'{_LOOKS_LIKE_FORMULA}", x) else x for x in set(labels.tolist())
    }
    return np.array([plain[label] for label in labels.tolist()], dtype=object)
