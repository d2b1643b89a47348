"""Writing a file whole or not at all, and a table so that its labels read back unchanged."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from armwise.errors import ArmwiseError
from armwise.sql.duck import embedded
from armwise.sql.expressions import as_text, column, count_rows, try_cast
from armwise.sql.table import Table
from armwise.text import quoted

_LOCKED: ContextVar[tuple[Path, ...]] = ContextVar("locked", default=())


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Make other writers wait, so that what is learned about `path` holds until it is written."""
    # The folder is locked: the file may be new, and a lock file would outlive a killed process.
    folder = Path(os.path.realpath(path)).parent
    with ExitStack() as held:
        if sys.platform != "win32" and folder not in _LOCKED.get():
            import fcntl

            try:
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                raise _refusal(path, f"its folder cannot be locked ({error.strerror})") from None
            held.callback(_LOCKED.reset, _LOCKED.set((*_LOCKED.get(), folder)))
        yield


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write that takes the place of `path` only once it is complete."""
    with _draft_of(path) as (draft, target):
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def require_writable(path: Path) -> None:
    """Fail now, and not after long work, if the folder is missing, closed or full."""
    with _draft_of(path) as (draft, _):
        draft.write_bytes(bytes(4096))


@contextmanager
def _draft_of(path: Path) -> Iterator[tuple[Path, Path]]:
    target = Path(os.path.realpath(path))  # a link stays one
    # Hidden, so that no glob reads it as data.
    draft = target.parent / f".armwise-{uuid4().hex}"
    try:
        if not target.parent.is_dir():
            raise _refusal(path, f"{quoted(path.parent)} is not a folder that can be written to")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise _refusal(path, "it is a folder" if target.is_dir() else "it is read-only")
        draft.touch()
        yield draft, target
    except OSError as error:
        raise _refusal(path, error.strerror or str(error)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _refusal(path: Path, cause: str) -> ArmwiseError:
    return ArmwiseError(f"Cannot write {quoted(path)}: {cause}. Mend that, or write elsewhere.")


_RISKY = r"'*[=+\-@\t\r]"
ESCAPED = f"^'({_RISKY})"


def escaped(label: str) -> str:
    """A negative number is safe as it is."""
    is_risky = re.match(_RISKY, label) and not re.fullmatch(r"-[0-9]+(?:\.[0-9]+)?", label)
    return f"'{label}" if is_risky else label


def unescaped(cell: str) -> str:
    return re.sub(ESCAPED, r"\1", cell)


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
