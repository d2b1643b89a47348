"""The lines of a text file that are not data: empty rows, the header again, and totals."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.sql.expressions import Expr, all_of, any_of, call, column, matches, text
from armwise.sql.table import Table
from armwise.text import quoted

_PADDING = " \t\r\n\u00a0\ufeff"
_TOTAL = (
    r"(?i)\s*(?:(?:grand |sub)?totals?|sum|summe|gesamt(?:ergebnis)?|total g.n.ral):?\s*"
    r"|\(\d+ rows?(?: affected)?\)"
)
_MOST_WORDS = 1_000


def may_be_stray(header: Sequence[str], used: Sequence[int]) -> Expr:
    """A test that misses no stray row, and reads hardly any more columns than are in use."""
    cells = {at: header[at] for at in used}
    return any_of([_is_filler(cells), *(matches(_cell(at), _TOTAL) for at in _leading(header))])


def without_strays(table: Table, header: Sequence[str], files: int, title: str) -> Table:
    """A row whose cells in use are blank is still a row. Totals are refused."""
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
    bare = {at: exp.Trim(this=_cell(at), expression=text(_PADDING)) for at in header}
    empty = all_of(cell.eq(text("")) for cell in bare.values())
    named = all_of(bare[at].eq(text(name.strip(_PADDING))) for at, name in header.items())
    # Trimming is slow, so a pattern rules out nearly every row first.
    first = next(iter(header))
    name = header[first].strip(_PADDING)
    hint = matches(_cell(first), f"[{_PADDING}]*")
    hint = any_of([hint, call("CONTAINS", _cell(first), name)]) if name else hint
    return exp.case().when(hint, any_of([empty, named])).else_(exp.false())


def _leading(header: Sequence[str]) -> set[int]:
    """The first column, and the first that has a name."""
    return {0, next((at for at, name in enumerate(header) if name.strip()), 0)}


def _cell(position: int) -> Expr:
    return column(f"f{position}")
