"""Finding the table in a CSV or TSV file."""

import csv
import gzip
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, cast

import chardet

from armwise.data.names import loose
from armwise.errors import ArmwiseError
from armwise.text import quoted

_HEAD_BYTES = 1 << 20
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Layout:
    delimiter: str
    skip: int  # rows before the data, the header among them
    header: tuple[str, ...]
    compression: str


def prepare(path: Path, wanted: Collection[str], scratch: Path) -> tuple[Path, Layout]:
    """The file for the engine to read, and its layout.

    A file that the engine's strict reader would refuse is copied to `scratch` in a form that it
    takes. Its lenient reader is no alternative: that drops surplus cells without a word.
    """
    with _open(path) as file:
        start = file.read(_HEAD_BYTES)
    encoding = chardet.detect(start, include_encodings=_ENCODINGS, max_bytes=_HEAD_BYTES)[
        "encoding"
    ]
    if encoding is None:
        raise ArmwiseError(f"{quoted(path.name)} is not a text file. Save it as CSV or Parquet.")
    head = start.decode(encoding, errors="ignore")
    if not head.strip():
        raise ArmwiseError(f"{quoted(path.name)} is empty: it has no header and no rows.")
    delimiter, above, header = _find_header(head, wanted)
    clean = (
        encoding.lower() in ("ascii", "utf-8", "utf-8-sig")
        and not above
        and len(set(re.findall(r"\r\n|\n|\r(?!\Z)", head))) <= 1
        and not re.search(r"^[ \t]+\r?$", head, re.M)
    )
    if clean:
        return path, Layout(delimiter, 1, header, "gzip" if _is_gzip(path) else "none")
    scratch.mkdir()
    copy = scratch / path.name
    with (
        io.TextIOWrapper(_open(path), encoding=encoding) as lines,
        copy.open("w", encoding="utf-8") as out,
    ):
        # Empty lines stand in for the ones left out, so that errors give the true line number.
        out.write("\n" * above)
        out.writelines(line if line.strip() else "\n" for line in islice(lines, above, None))
    return copy, Layout(delimiter, above + 1, header, "none")


def _is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if _is_gzip(path) else path.open("rb")


def _find_header(head: str, wanted: Collection[str]) -> tuple[str, int, tuple[str, ...]]:
    """The delimiter, lines above and cells of the first row that names the most wanted columns."""
    names = {loose(name) for name in wanted}
    lines = list(islice(io.StringIO(head, newline=None), _ROWS_ABOVE_HEADER))
    candidates = [
        (
            delimiter,
            above,
            tuple(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))),
        )
        for above, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]

    def fit(candidate: tuple[str, int, tuple[str, ...]]) -> tuple[int, int]:
        cells = [loose(cell) for cell in candidate[2] if cell.strip()]
        return len(names.intersection(cells)), len(cells)

    return max(candidates, key=fit)
