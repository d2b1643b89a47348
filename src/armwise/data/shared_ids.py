"""Matching the ids of two tables, whatever their types."""

from dataclasses import dataclass

from sqlglot import exp

from armwise.data.engine import Kind, Projection, Table
from armwise.data.sql import (
    Expr,
    as_composed,
    as_text,
    call,
    count_distinct,
    count_rows,
    count_where,
    is_blank,
    is_known,
    matches,
    number,
    replaced,
    try_cast,
    when,
)
from armwise.errors import ArmwiseError
from armwise.text import counted, quoted

_LARGEST_EXACT = 2.0**53
# Near misses that number under this share of the matches may be different units.
_CHANCE_MISSES = 0.001
_ENOUGH_LONG_IDS = 20
_AS_TEXT = "Export the ids of both tables as text, spelled alike."


@dataclass(frozen=True)
class Ids:
    table: Table
    value: Expr  # a column of the table
    title: str


@dataclass(frozen=True)
class Match:
    unit_key: Expr
    event_key: Expr
    units: int
    event_ids: int
    shared: int


def match_ids(units: Ids, events: Ids) -> Match:
    """Keys to join on. Ids that were meant to match, and do not, are refused."""
    kinds = [ids.table.columns()[ids.value.name] for ids in (units, events)]
    keys = [units.value, events.value]
    if kinds != [Kind.INTEGER] * 2:
        keys = [_as_key(ids, kind) for ids, kind in zip((units, events), kinds, strict=True)]
    ours, theirs = _distinct(units, keys[0], "ours"), _distinct(events, keys[1], "theirs")
    sizes = [ids.table.summarize([count_rows()])[0] for ids in (ours, theirs)]
    joined = theirs.table.joined(ours.table, theirs.value.eq(ours.value), "left")
    (shared,) = joined.summarize([count_where(is_known(ours.value))])
    if shared < min(sizes):
        _require_all_digits(ours, theirs)
        _require_all_digits(theirs, ours)
        if kinds != [Kind.INTEGER] * 2:
            missed = Ids(joined.where(is_blank(ours.value)), theirs.value, theirs.title)
            _require_one_spelling(ours, _distinct(missed, theirs.value, "missed"), shared)
    if not shared:
        here, there = (ids.table.summarize([call("MIN", ids.value)])[0] for ids in (ours, theirs))
        raise ArmwiseError(
            f"No id in {events.title} matches one in {units.title}: the first has "
            f"{'only blanks' if there is None else f'ids like {quoted(there)}'}, and the second "
            f"ids like {quoted(here)}. Name the column that holds the same ids as the table's "
            "unit, or make the ids alike."
        )
    return Match(keys[0], keys[1], sizes[0], sizes[1], shared)


def _as_key(ids: Ids, kind: Kind) -> Expr:
    """The id as text, in which 7, "7" and 7.0 are the same."""
    value, label = ids.value, as_text(ids.value)
    rounded = matches(label, r"\d\.\d+[eE]\+\d+")
    if kind is Kind.FLOAT:
        rounded = call("ABS", value) >= number(_LARGEST_EXACT)
    if kind is not Kind.INTEGER and (example := ids.table.example(label, rounded)):
        raise ArmwiseError(
            f"{ids.title} holds ids like {quoted(example)}, which have lost digits. {_AS_TEXT}"
        )
    if kind is Kind.FLOAT:
        return when(value.eq(call("FLOOR", value)), as_text(try_cast(value, "BIGINT")), label)
    return as_composed(label)


def _distinct(ids: Ids, key: Expr, prefix: str) -> Ids:
    distinct = Projection(prefix)
    value = distinct.add(key)
    return Ids(distinct.of(ids.table.where(is_known(key)), by=[key]).kept(), value, ids.title)


def _require_all_digits(ids: Ids, others: Ids) -> None:
    """A long number that has been through a float, or a spreadsheet, is never odd."""
    label = as_text(ids.value)
    long = ids.table.where(call("LENGTH", label) > 16).where(matches(label, r"\d+"))
    odd = r"\d{16,}[13579]"
    count, example = long.summarize([count_rows(), call("MIN", label)])
    if (
        count >= _ENOUGH_LONG_IDS
        and not long.has(matches(label, odd))
        and others.table.has(matches(as_text(others.value), odd))
    ):
        raise ArmwiseError(
            f"{ids.title} holds long ids like {quoted(example)}, whose last digits have been "
            f"rounded, unlike those of {others.title}. {_AS_TEXT}"
        )


def _require_one_spelling(ours: Ids, missed: Ids, shared: int) -> None:
    if not missed.table.has(exp.true()):
        return
    near = missed.table.joined(ours.table, _loosely(missed).eq(_loosely(ours)))
    count, example = near.summarize([count_distinct(missed.value), call("MIN", missed.value)])
    if count <= _CHANCE_MISSES * shared:
        return
    # Where "aB" and "ab" are both units, a near miss is only another unit.
    units, spellings = ours.table.summarize([count_rows(), count_distinct(_loosely(ours))])
    if not shared or units - spellings <= _CHANCE_MISSES * units:
        own = near.example(ours.value, missed.value.eq(exp.convert(example)))
        raise ArmwiseError(
            f"{missed.title} spells {counted(count, 'id')} differently from {ours.title}, such as "
            f"{quoted(example)} for {quoted(own)}, so their events would be lost. {_AS_TEXT}"
        )


def _loosely(ids: Ids) -> Expr:
    """Without letter case, leading zeros, zero decimals, or the punctuation of a UUID."""
    return replaced(call("LOWER", ids.value), r"^[{']?0*|\.0+$|\b-|[}]$", "")
