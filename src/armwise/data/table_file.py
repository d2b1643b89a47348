"""Writing a table so that its labels read back unchanged."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from armwise.data.duck import embedded
from armwise.data.engine import Table
from armwise.data.formulas import escaped
from armwise.data.sql import as_text, column, count_rows, try_cast
from armwise.data.whole_file import drafted

SUFFIXES = (".csv", ".parquet")

Columns = Mapping[str, NDArray[Any]]


def write_table(columns: Columns, path: Path, times: tuple[str, ...] = ()) -> None:
    """CSV or Parquet, by the suffix. Object arrays are labels; `times` hold ISO text."""
    write_batches([columns], path, times)


def write_batches(batches: Iterable[Columns], path: Path, times: tuple[str, ...] = ()) -> int:
    """One batch or more as one table. Returns its number of rows."""
    as_parquet, rest = path.suffix.lower() == ".parquet", iter(batches)
    first, values = next(rest), []
    for number, (name, array) in enumerate(first.items()):
        value = as_text(column(f"c{number}")) if _is_text(array) else column(f"c{number}")
        if as_parquet and name in times:
            value = try_cast(value, "TIMESTAMPTZ")
        values.append(value.as_(name if as_parquet else escaped(name), quoted=True))
    with embedded("UTC") as engine, drafted(path) as draft:
        table = Table.uploaded(engine, _numbered(chain([first], rest), as_parquet))
        engine.write(table.query(values).order_by(column("position")), draft, as_parquet)
        return int(table.summarize([count_rows()])[0])


def _numbered(batches: Iterable[Columns], as_parquet: bool) -> Iterator[Columns]:
    rows = 0
    for batch in batches:
        start, rows = rows, rows + len(next(iter(batch.values())))
        yield {"position": np.arange(start, rows)} | {
            f"c{number}": _escaped_all(array) if _is_text(array) and not as_parquet else array
            for number, array in enumerate(batch.values())
        }


def _is_text(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "OU"


def _escaped_all(labels: NDArray[Any]) -> NDArray[Any]:
    cells = labels.tolist()
    risky = {x: escaped(x) for x in set(cells) if x and not x[0].isalnum()}
    return np.array([risky.get(x, x) for x in cells], dtype=object)
