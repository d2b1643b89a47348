"""Finding the table in a CSV or TSV file: its encoding, its header, and the rows that are data."""

import csv
import gzip
import io
import re
import zlib
from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, cast

import numpy as np
from charset_normalizer import from_bytes
from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.io.writing import unescaped
from armwise.sql.duck import UnreadableError, is_out_of_room
from armwise.sql.expressions import (
    Expr,
    all_of,
    any_of,
    call,
    column,
    count_rows,
    count_where,
    matches,
    replaced,
    text,
    when,
)
from armwise.sql.table import Table
from armwise.text import loose, quoted

_HEAD_BYTES, _MOST_BYTES_TESTED = 1 << 20, 200_000_000
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_DELIMITERS = ",;\t|"
_PADDING = " \t\n\x1a"
LINES_SEARCHED = 50


@dataclass(frozen=True)
class Layout:
    """Where a text file's header is, and how its cells are separated."""

    delimiter: str
    skip: int  # lines before the data, the header among them
    header: tuple[str, ...]
    is_spaced: bool  # whether a space follows the header's delimiters
    compression: str = "none"


def prepare(path: Path, wanted: Collection[str], scratch: Path, tidy: bool) -> tuple[Path, Layout]:
    """The file for the engine to read, and its layout.

    The engine's strict reader takes only tidy UTF-8, so other files are copied to `scratch` in
    that form. Its lenient reader is no alternative: that drops surplus cells without a word.
    """
    encoding, layout = examine(path, wanted, tidy)
    if not tidy and layout.skip == 1 and encoding == "utf_8":
        return path, replace(layout, compression="gzip" if is_gzip(path) else "none")
    with _reading(path):
        scratch.mkdir(exist_ok=True)
        copy = scratch / (path.stem if is_gzip(path) else path.name)
        _copy_tidily(path, encoding, layout, copy)
    return copy, layout


def examine(path: Path, wanted: Collection[str], thorough: bool = False) -> tuple[str, Layout]:
    """A file's encoding and layout, from its head; if `thorough`, as far as its first accent."""
    with _reading(path), _open(path) as file:
        sample = file.read(size := _HEAD_BYTES)
        if thorough and sample.isascii():
            sample += file.read((size := _MOST_BYTES_TESTED) - _HEAD_BYTES)
        if len(sample) == size:  # end on a whole letter, in UTF-8 and UTF-16 alike
            sample = sample[: next((n for n in range(size, 0, -2) if sample[n - 1] < 128), size)]
        # The library rates prose, and would reject a table for its symbols.
        readings = from_bytes(
            sample, cp_isolation=_ENCODINGS, threshold=np.inf, preemptive_behaviour=False
        )
        if not readings:
            raise ArmwiseError(f"{quoted(path.name)} is not text. Save it again as UTF-8 CSV.")
        # For the same reason it may prefer a garbled euro sign to valid UTF-8.
        best = max(readings, key=lambda one: one.encoding == "utf_8" and one.multi_byte_usage > 0)
        lines = list(islice(io.StringIO(str(best)[:_HEAD_BYTES], None), LINES_SEARCHED))
        if not "".join(lines).strip():
            raise ArmwiseError(f"{quoted(path.name)} is empty: it has no header and no rows.")
        return best.encoding, _find_header(lines, wanted)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ArmwiseError(
            f"Cannot read {quoted(path.name)}, which is damaged or not gzip: {error}. "
            "Copy or export it again."
        ) from None
    except (OSError, UnicodeError, csv.Error) as error:
        if is_out_of_room(error):
            raise
        raise UnreadableError(
            f"Cannot read {quoted(path.name)}: {error}. Save it again as UTF-8 CSV."
        ) from None


def require_intact(path: Path) -> None:
    """Test a gzip file's checksum, which the engine ignores."""
    if is_gzip(path):
        with _reading(path), _open(path) as file:
            while file.read(_HEAD_BYTES):
                pass


def has_more_lines(paths: Collection[Path], records: int) -> bool:
    """Whether a quoted cell may span lines. This is far quicker than parsing every column.

    It also tests a gzip file's checksum, which the engine ignores.
    """
    lines, has_quote = 0, False
    for path in paths:
        with _reading(path), _open(path) as file:
            last = b"\n"
            while block := file.read(_HEAD_BYTES):
                codes, last = np.frombuffer(block, np.uint8), block[-1:]
                lines += int(np.count_nonzero(codes == ord("\n")) or block.count(b"\r"))
                has_quote = has_quote or b'"' in block
            lines += last not in b"\r\n"
    return has_quote and lines > records


def last_cell(path: Path, layout: Layout, position: int) -> str:
    """Of a file as `prepare` gave it."""
    with _reading(path), io.TextIOWrapper(_open(path), encoding="utf-8") as lines:
        filled = deque((line for line in lines if line.strip(layout.delimiter + _PADDING)), 1)
        cells = next(csv.reader(filled, delimiter=layout.delimiter, skipinitialspace=True), [])
    return cells[position] if position < len(cells) else ""


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _open(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzip(path) else path.open("rb")


def _copy_tidily(path: Path, encoding: str, layout: Layout, copy: Path) -> None:
    """Titles and empty rows become empty lines, so that an error gives the true line number."""
    padding = layout.delimiter + _PADDING
    with (
        io.TextIOWrapper(_open(path), encoding=encoding) as lines,
        copy.open("w", encoding="utf-8") as out,
    ):
        out.write("\n" * layout.skip)
        rows = islice(lines, layout.skip, None)
        out.writelines(line if line.strip(padding) else "\n" for line in rows)


def _find_header(lines: list[str], wanted: Collection[str]) -> Layout:
    """The first line, and its delimiter, that names the most wanted columns, if any are."""
    names = {loose(name) for name in wanted}

    def record(start: int, delimiter: str) -> Layout:
        # A quoted name may span lines.
        own = io.StringIO("".join(lines[start:])[: csv.field_size_limit()])
        reader = csv.reader(own, delimiter=delimiter, skipinitialspace=True)
        cells = tuple(map(unescaped, next(reader)))
        is_spaced = lines[start].count(f"{delimiter} ") >= len(cells) - 1
        return Layout(delimiter, start + reader.line_num, cells, is_spaced)

    def fit(layout: Layout) -> tuple[int, int]:
        titles = [loose(cell) for cell in layout.header if cell.strip()]
        return len(names.intersection(titles)), len(titles)

    layouts = (record(start, mark) for start in range(len(lines)) for mark in _DELIMITERS)
    best = max(layouts, key=fit) if wanted else _likely_header(list(layouts))
    below = (start for start in range(best.skip, len(lines)) if lines[start].strip())
    rows = [record(start, best.delimiter).header for start in below]
    if rows and all(row[len(best.header) :] == ("",) for row in rows):
        # Some exports end every row but the header with a delimiter.
        return replace(best, header=(*best.header, ""))
    return best


def _likely_header(layouts: list[Layout]) -> Layout:
    """The first mostly filled line, by the delimiter that cuts the most lines alike."""
    shapes = Counter((len(one.header), one.delimiter) for one in layouts if len(one.header) > 1)
    width, delimiter = max(shapes, key=lambda shape: (shapes[shape], shape[0]), default=(1, ","))
    own = [one for one in layouts if one.delimiter == delimiter]
    return next(
        (one for one in own if 2 * sum(map(bool, map(str.strip, one.header))) > width), own[0]
    )


_BREAK = r"(?: *[\r\n])+"


def require_no_joined_rows(table: Table, layout: Layout, title: str) -> None:
    """Refuse a cell in which a stray quote has joined rows.

    Unlike a cell of prose, it has a row's separators for each of its line breaks.
    """
    mark, per_row = layout.delimiter, len(layout.header) - 1
    cells = list(map(column, table.columns()))
    is_spaced = layout.is_spaced or mark not in ",;" or _is_mostly_padded(table, cells)

    def is_joined(cell: Expr) -> Expr:
        breaks, marks = _count(replaced(cell, _BREAK, "\n"), "\n"), _count(cell, mark)
        # Prose has a space after each of its commas, which tells nothing where rows have too.
        tight, needed = _count(call("REPLACE", cell, f"{mark} ", ""), mark), breaks * per_row
        fits = [tight.eq(needed), all_of([tight > 0, marks.eq(needed)])]
        return all_of([breaks > 0, marks >= needed if is_spaced else any_of(fits)])

    broken = any_of(call("CONTAINS", cell, end) for cell in cells for end in "\r\n")
    first = call("COALESCE", *(when(is_joined(cell), cell) for cell in cells))
    (found,) = table.where(broken).summarize([call("MIN", first)])
    for name in layout.header:
        if 0 < len(re.findall(_BREAK, name)) * per_row == name.count(mark):
            found = name
    if found:
        raise ArmwiseError(
            f"In {title}, a quote opens the cell {quoted(found, 60)} and closes in a later row, so "
            "rows would be lost. Remove stray quotes. If it is one cell, remove its line breaks, "
            "or save the table as xlsx or Parquet."
        )


def _is_mostly_padded(table: Table, cells: Sequence[Expr]) -> bool:
    padded = any_of(cell.like(text(" %")) for cell in cells)
    rows, padded_rows = table.summarize([count_rows(), count_where(padded)])
    return bool(2 * padded_rows >= rows)


def _count(cell: Expr, character: str) -> Expr:
    return call("LENGTH", cell) - call("LENGTH", call("REPLACE", cell, character, ""))


_SPACES = " \t\r\n\u00a0\ufeff"
_TOTAL = (
    r"(?i)\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt(?:ergebnis)?|total g.n.ral):?\s*"
    r"|\(\d+ rows?(?: affected)?\)"
)
_MOST_WORDS = 1_000


def may_be_stray(header: Sequence[str], used: Sequence[int]) -> Expr:
    """Whether a row may be empty, a repeated header or a total. It reads few unused columns."""
    cells = {at: header[at] for at in used}
    return any_of([_is_filler(cells), *(matches(_cell(at), _TOTAL) for at in _leading(header))])


def without_strays(table: Table, header: Sequence[str], files: int, title: str) -> Table:
    """Drop empty rows and repeated headers, and refuse totals."""
    for at in _leading(header):
        others = (_cell(other) for other in range(len(header)) if other != at)
        named = table.where(matches(_cell(at), _TOTAL))
        figures = all_of(exp.not_(matches(cell, r".*\pL{4}.*")) for cell in others)
        # Where many rows start with a word, it is a label.
        rare = [text(x) for x, rows in named.tally(_cell(at), _MOST_WORDS).items() if rows <= files]
        if rare and (word := named.where(_cell(at).isin(*rare)).example(_cell(at), figures)):
            raise ArmwiseError(
                f"{title} has a row that starts with {quoted(word)}, which would count as data. "
                "Remove totals and notes from below the table."
            )
    return table.where(exp.not_(_is_filler(dict(enumerate(header)))))


def _is_filler(header: Mapping[int, str]) -> Expr:
    """Whether these cells are all empty, or repeat the header, as where files were joined."""
    bare = {at: exp.Trim(this=_cell(at), expression=text(_SPACES)) for at in header}
    empty = all_of(cell.eq(text("")) for cell in bare.values())
    named = all_of(bare[at].eq(text(name.strip(_SPACES))) for at, name in header.items())
    # Trimming is slow, so a pattern rules out nearly every row first.
    first = next(iter(header))
    name = header[first].strip(_SPACES)
    hint = matches(_cell(first), f"[{_SPACES}]*")
    hint = any_of([hint, call("CONTAINS", _cell(first), name)]) if name else hint
    return exp.case().when(hint, any_of([empty, named])).else_(exp.false())


def _leading(header: Sequence[str]) -> set[int]:
    """The first column, and the first that has a name."""
    return {0, next((at for at, name in enumerate(header) if name.strip()), 0)}


def _cell(position: int) -> Expr:
    return column(f"f{position}")
