"""The one rule on replacing a file: it is empty, or an earlier output of the same kind."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from armwise.data.header import column_names
from armwise.data.table_file import SUFFIXES
from armwise.data.whole_file import require_writable
from armwise.errors import ArmwiseError
from armwise.text import listed, loose, quoted

_PAGE_MARK, _PAGE_HEAD = b'<meta name="generator" content="armwise">', 200


@dataclass(frozen=True)
class Output:
    suffixes: tuple[str, ...]
    # What shows that a file is no earlier output, as the end of a sentence; or None if it is one.
    objection: Callable[[Path], str | None]
    is_design: bool = False  # only that may go where the schedule or the arms table is
    elsewhere: str = "Choose another name"


def require_replaceable(path: Path, output: Output, force: bool | None = None) -> None:
    """`force` is None where the command has no such option."""
    require_writable(path)
    if is_taken(path) and not force and (objection := output.objection(path)) is not None:
        remedy = "delete it" if force is None else "use --force to lose what it holds"
        raise ArmwiseError(
            f"{quoted(path)} exists already{objection}. {output.elsewhere}, or {remedy}."
        )


def is_taken(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def table_output(what: str, key: str, others: Iterable[str], is_design: bool = False) -> Output:
    """An earlier table has the column `key`, and none that the new one would drop."""
    columns = [key, *others]

    def objection(path: Path) -> str | None:
        try:
            header = column_names(path, columns, Path(), "--out")
        except ArmwiseError:
            header = []
        if loose(key) not in map(loose, header):
            return f", and is not {what}"
        lost = [name for name in header if loose(name) not in map(loose, columns)]
        return f", and has columns that would be lost: {listed(lost, most=5)}" if lost else None

    return Output(SUFFIXES, objection, is_design)


def _page_objection(path: Path) -> str | None:
    with path.open("rb") as file:
        return None if _PAGE_MARK in file.read(_PAGE_HEAD) else ", and is not a page by armwise"


PAGE = Output((".html", ".htm"), _page_objection)
# People edit these, so none counts as an earlier output.
SETTINGS = Output((".toml",), lambda path: "")
