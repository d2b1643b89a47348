"""Writing a table, whole or not at all, so that its labels read back unchanged."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlglot import exp

from armwise.data.duck import embedded
from armwise.data.engine import Table
from armwise.data.sql import column, try_cast
from armwise.errors import ArmwiseError
from armwise.text import quoted

SUFFIXES = (".csv", ".parquet")
# A spreadsheet would run such a label as a formula; an apostrophe keeps it text. A number is safe.
_LOOKS_LIKE_FORMULA = r"'*(?:[=+@]|-(?!\d+(?:\.\d+)?$))"


def write_table(
    columns: Mapping[str, NDArray[Any]], path: Path, times: tuple[str, ...] = ()
) -> None:
    """CSV or Parquet, by the suffix. Object arrays are labels; `times` hold ISO text."""
    as_parquet = path.suffix.lower() == ".parquet"
    arrays = {"position": np.arange(len(next(iter(columns.values()))))}
    values = []
    for number, (name, array) in enumerate(columns.items()):
        is_text = array.dtype.kind in "OU"
        arrays[f"c{number}"] = _escaped_all(array) if is_text and not as_parquet else array
        value = column(f"c{number}")
        if as_parquet and name in times:
            value = try_cast(value, "TIMESTAMPTZ")
        values.append(value.as_(name if as_parquet else _escaped(name), quoted=True))
    with drafted(path) as draft, embedded("UTC") as engine:
        query = Table(engine, engine.upload(arrays)).query(values)
        engine.write(query.order_by(exp.column("position")), draft, as_parquet)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write that replaces `path` only once it is complete."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.touch()
        yield draft
        draft.replace(path)
    except OSError as error:
        raise ArmwiseError(f"Cannot write {quoted(path)}: {error.strerror}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def _escaped(label: str) -> str:
    return f"'{label}" if re.match(_LOOKS_LIKE_FORMULA, label) else label


def _escaped_all(labels: NDArray[Any]) -> NDArray[Any]:
    risky = {x: _escaped(x) for x in set(labels.tolist()) if x and x[0] in "'=+-@"}
    return np.array([risky.get(x, x) for x in labels.tolist()], dtype=object)
