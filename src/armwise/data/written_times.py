"""The ways in which times are written as text."""

from collections.abc import Iterable

from sqlglot import exp

from armwise.data.engine import Table
from armwise.data.sql import (
    Expr,
    all_of,
    count_where,
    is_known,
    matches,
    replaced,
    text,
    trimmed,
    try_cast,
    when,
)
from armwise.spec.experiment import DateOrder

# Abbreviations are left out: BST may be British or Bangladesh time, and CST one of three.
_ZONE = r"(?:Z|UTC|GMT|[-+]\d[\d:]*|[A-Za-z]+/[\w/+-]+)"
_DAY, _CLOCK = r"\d{4}[-/]\d\d?[-/]\d\d?", r"(?: +|T)\d\d?:\d\d?(?::\d\d?(?:\.\d+)?)?"
# Without these patterns, 03/04/25 would be cast to a day in the year 3, and 3 PM to 3.
_LOCAL, _ZONED = f"{_DAY}(?:{_CLOCK})?", f"{_DAY}{_CLOCK}{_ZONE}"
_HAS_ZONE = rf".*:\d\d(?:\.\d+)? ?(?:[AaPp][Mm] ?)?{_ZONE}"

_TIDYING = {
    "[\u00a0\u202f]|,? at ": " ",
    r"^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ": "",
    r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"^(\d{4})\.(\d\d?)\.": r"\1-\2-",
    r"^(\d\d?[- ][A-Za-z]{3}[- ])(\d\d)( |$)": r"\1 20\2\3",
    r"(:\d\d:\d\d),(\d)": r"\1.\2",
    r"(\d)([AaPp][Mm])": r"\1 \2",
    r"(?: ?GMT| ?UTC| )([-+]\d\d(?::?\d\d)?)( |$)": r"\1\2",
    r"([-+]\d\d:?\d\d)(?:\[.*\]| \(.*\)| [A-Z]{3,4})$": r"\1",
}
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_SHORT_YEAR = r"^(\d\d?)[-/.](\d\d?)[-/.](\d\d)(,? |$)"
_AS_ISO: dict[DateOrder, str] = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2"}
_CLOCKS = (" %I:%M:%S %p", " %I:%M %p", " %H:%M:%S", " %H:%M", " %I:%M:%S.%f %p", " %H:%M:%S.%f")
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def written_readings(table: Table, raw: Expr, dates: DateOrder | None) -> tuple[list[Expr], bool]:
    """The ways in which the text could be read, and whether those are on the wall clock."""
    for shape, kind in ((_LOCAL, "TIMESTAMPNTZ"), (_ZONED, "TIMESTAMPTZ")):
        if not table.has(exp.not_(matches(raw, shape))):
            return [epoch(try_cast(raw, kind))], shape == _LOCAL
    cell = _tidied(table, trimmed(raw))
    on_the_wall = not table.has(matches(cell, _HAS_ZONE))
    return [_parsed(iso, on_the_wall) for iso in _year_first(table, cell, dates)], on_the_wall


def lacks_zone(table: Table, raw: Expr) -> Expr:
    cell = _tidied(table, trimmed(raw))
    return all_of([is_known(cell), exp.not_(matches(cell, _HAS_ZONE))])


def epoch(moment: Expr) -> Expr:
    return exp.TimeToUnix(this=moment.copy())


def _tidied(table: Table, cell: Expr) -> Expr:
    """Each step is slow, so only those are taken that some cell needs."""
    needs = (exp.RegexpLike(this=cell.copy(), expression=text(step)) for step in _TIDYING)
    counts = table.summarize(list(map(count_where, needs)))
    for step, count in zip(_TIDYING.items(), counts, strict=True):
        cell = replaced(cell, *step) if count else cell
    return cell


def _year_first(table: Table, cell: Expr, dates: DateOrder | None) -> list[Expr]:
    texts = []
    if table.has(matches(cell, f"{_SHORT_YEAR}.*")):
        # 13/04/26 may be a day in 2013.
        texts = [] if dates else [replaced(cell, r"^(\d\d)[-/.](\d\d?)[-/.]", r"20\1-\2-")]
        cell = replaced(cell, _SHORT_YEAR, r"\1/\2/20\3\4")
    elif not table.has(matches(cell, f"{_YEAR_LAST}.*")):
        return [cell]
    orders = (dates,) if dates else _AS_ISO
    return [replaced(cell, _YEAR_LAST, _AS_ISO[order]) for order in orders] + texts


def _parsed(iso: Expr, on_the_wall: bool) -> Expr:
    spaced = replaced(iso, r"^(\w+)[-/ ]+(\w+)[-/, ]+(\d+)[,:T ]*", r"\1 \2 \3 ")
    if on_the_wall:
        plain, kind = _LOCAL, "TIMESTAMPNTZ"
        in_words = _by_formats(spaced, (*_CLOCKS, ""))
    else:
        plain, kind = f"{_LOCAL}|{_DAY}{_CLOCK} ?{_ZONE}", "TIMESTAMPTZ"
        offset = replaced(replaced(spaced, " ?(?:Z|UTC|GMT)$", "+00"), r"([-+][\d:]+)$", r" \1")
        in_words = _by_formats(offset, (f"{clock} %z" for clock in _CLOCKS))
    dated = matches(iso, r"(?:\d{4}\b|\w+\W+\w+\W+\d{4}\b).*")
    return when(matches(iso, plain), epoch(try_cast(iso, kind)), when(dated, epoch(in_words)))


def _by_formats(spaced: Expr, clocks: Iterable[str]) -> Expr:
    formats = [text(day + clock) for clock in clocks for day in _DAYS]
    return exp.Anonymous(this="TRY_STRPTIME", expressions=[spaced, exp.Array(expressions=formats)])
