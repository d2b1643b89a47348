"""The column names of files about which nothing is known yet."""

import csv
import re
import zlib
from collections import Counter
from pathlib import Path

import chardet

from armwise.data import delimited
from armwise.data.files import _PARQUET, _UNREAD, _paths
from armwise.data.header import column_names
from armwise.errors import ArmwiseError
from armwise.text import quoted

KEY = "the table's path"
_HEAD_BYTES, _LINES = 1 << 18, 50


def all_names(pattern: str) -> list[str]:
    """The names by which an experiment could ask for a column: none blank or repeated."""
    path = _paths(pattern, Path(), KEY)[0]
    if Path(path.name.lower().removesuffix(".gz")).suffix in _UNREAD:
        raise ArmwiseError(f"Cannot read {quoted(path.name)}. Save it as CSV or Parquet.")
    if path.suffix.lower() in _PARQUET:
        names = column_names(pattern, (), Path(), KEY)
        folders = [part.split("=")[0] for part in path.parent.parts if "=" in part]
        names += [name for name in folders if name not in names and not Path(pattern).is_file()]
    else:
        names = column_names(pattern, _likely_header(path), Path(), KEY)
        if 2 * sum(bool(re.fullmatch(r"[-+]?[\d.,]+", name)) for name in names) > len(names):
            raise ArmwiseError(
                f"{quoted(path.name)} seems to have no header: it starts with "
                f"{quoted(', '.join(names), 60)}. Add a first line that names the columns."
            )
    return [name for name in names if name.strip() and names.count(name) == 1]


def _likely_header(path: Path) -> list[str]:
    """The first mostly filled line, by the delimiter that cuts the most lines alike."""
    try:
        with delimited._open(path) as file:
            head = file.read(_HEAD_BYTES)
        encoding = chardet.detect(head, include_encodings=delimited._ENCODINGS)["encoding"]
        lines = re.split(r"[\r\n]+", head.decode(encoding or "utf-8", "ignore"))[:_LINES]
        tables = [
            [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines]
            for mark in delimited._DELIMITERS
        ]
    except (OSError, EOFError, csv.Error, zlib.error):
        return []  # the reader meets the same fault, and explains it

    def shape(rows: list[list[str]]) -> tuple[int, int]:
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 1))

    rows = max(tables, key=shape)
    width = shape(rows)[1]
    filled = ([cell for cell in row if cell.strip()] for row in rows)
    return next((cells for cells in filled if 2 * len(cells) > width), [])
