"""The files that a path or a glob stands for, each once, and what their folders say of them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from armwise.errors import ArmwiseError
from armwise.text import quoted

PARQUET = (".parquet", ".pq", ".parq")
# These keep replaced and deleted rows on disk, and only their log tells which files count.
_TABLE_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json*"}
_READ_BY_LOG = 'Read it by its log, with source = { delta = "FOLDER" }.'
_EXPORT = "Export its current rows to Parquet elsewhere, pass them as a frame, or read it on Spark."


def paths_of(pattern: str, folder: Path, key: str) -> list[Path]:
    """In order. `key` is the setting that gave the pattern."""
    if "://" in pattern:
        raise ArmwiseError(
            "The source is an address. Give the path of a CSV or Parquet file, or name a table "
            'like source = { postgres = "ADDRESS", table = "name" }.'
        )
    relative = Path(pattern).expanduser()
    if (folder / relative).is_dir():
        _require_plain_folders([folder / relative])
        raise ArmwiseError(
            f"The source {quoted(pattern)} is a folder. Name its files with a glob, "
            f"such as {quoted(Path(pattern) / '**/*.parquet')}."
        )
    if (folder / relative).is_file():
        return [folder / relative]
    try:
        found = list(_matches(folder, relative.parts))
    except PermissionError as error:
        raise ArmwiseError(
            f"{key} reaches {quoted(error.filename)}, which may not be read, so rows could be "
            "missing. Get access to it, or narrow the glob."
        ) from None
    files: dict[Path, Path] = {}
    # Of several ways to one file, that through day=3 says more than that through latest.
    for path in sorted(found, key=lambda path: (-len(partitions(path)), path.is_symlink(), path)):
        files.setdefault(path.resolve(), path)
    if not files:
        raise ArmwiseError(
            f"No file matches {quoted(folder / relative)}. Check {key}; "
            "in an experiment file it is relative to that file."
        )
    _require_plain_folders({path.parent for path in files if path.suffix.lower() in PARQUET})
    return sorted(files.values())


def partitions(path: Path) -> list[str]:
    """The columns that folders like arm=new give a file."""
    named = (re.match("([^=]+)=", name) for name in path.absolute().parent.parts)
    return list(dict.fromkeys(found[1] for found in named if found))


def _matches(place: Path, parts: Sequence[str], above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Unlike the standard library's glob, this ends at loops and passes over no failure."""
    _require_unbroken(place)
    if not parts:
        # Jobs leave markers like _SUCCESS and _metadata beside their data.
        if place.is_file() and (place.suffix or not place.name.startswith("_")):
            yield place
        return
    part, *rest = parts
    if not re.search(r"[*?[]", part):
        yield from _matches(place / part, rest, above)
    elif place.is_dir() and part != "**":
        for child in place.iterdir():
            is_wanted = _may_be_folder(child, part) if rest else not _is_hidden(child, part, ".")
            if is_wanted and fnmatch(child.name, part):
                yield from _matches(child, rest, above)
    elif place.is_dir() and (real := place.resolve()) not in above:
        yield from _matches(place, rest or ["*"])
        for child in place.iterdir():
            if _may_be_folder(child, part):
                yield from _matches(child, parts, (*above, real))


def _require_unbroken(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise ArmwiseError(
            f"{quoted(path)} is a broken link to {quoted(path.readlink())}, so rows could be "
            "missing. Restore what it points to, or remove the link."
        )


def _may_be_folder(path: Path, part: str) -> bool:
    # Spark and Hive keep unfinished work in folders like _temporary, but _day=3 is data.
    if _is_hidden(path, part, "." if "=" in path.name else "._"):
        return False
    return path.is_dir() or not (path.exists() or path.suffix[1:].isalpha())


def _is_hidden(path: Path, part: str, marks: str) -> bool:
    """A pattern that starts with the same mark asks for such names."""
    return path.name[0] in marks and path.name[0] != part[0]


def _require_plain_folders(folders: Iterable[Path]) -> None:
    real = [folder.resolve() for folder in folders]
    for folder in sorted({above for own in real for above in (own, *own.parents)}):
        for name, log in _TABLE_LOGS.items():
            if any(folder.glob(log)):
                remedy = _READ_BY_LOG if name == "Delta" else _EXPORT
                raise ArmwiseError(
                    f"{quoted(folder)} holds a table in the {name} format, whose files include "
                    f"replaced and deleted rows. {remedy}"
                )
