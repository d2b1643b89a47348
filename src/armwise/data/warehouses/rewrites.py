"""Queries are written for DuckDB. These rewrites make them mean the same on another engine."""

from abc import ABC, abstractmethod

from sqlglot import ErrorLevel, exp

from armwise.data.engine import Kind
from armwise.data.sql import Expr, as_double, is_known, matches, number, text, when
from armwise.data.warehouses.kinds import Relations, annotate, kind_of

# Text is cast only if it has one of these shapes, since each engine has its own leniencies.
_NUMBER = r"\s*[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?[0-2]?\d?\d)?|[iI]nf(?:inity)?|NaN|nan)\s*"
_DAY = r"\d{4}[-/](?:0?[1-9]|1[0-2])[-/](?:0?[1-9]|[12]\d|3[01])"
_CLOCK = r"[ T](?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
_SHAPES = {
    Kind.FLOAT: _NUMBER,
    Kind.TIME: f"{_DAY}(?:{_CLOCK})?",
    Kind.INSTANT: rf"{_DAY}{_CLOCK}(?:Z| ?UTC| ?GMT|[-+]\d\d(?::?\d\d)?)",
}
# In doubles 0.07 * 100 exceeds 7, which would pick the eighth of 100 rows.
_JUST_BELOW = 1 - 1e-14


def function(name: str, *arguments: Expr) -> Expr:
    """A call that SQLGlot leaves as it is."""
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def cast(value: Expr, to: str) -> Expr:
    """`to` is in the engine's own words."""
    return exp.Cast(this=value.copy(), to=exp.DataType(this=exp.DType.USERDEFINED, kind=to))


class Rewriter(ABC):
    dialect: str

    def __init__(self, timezone: str) -> None:
        self._timezone = timezone  # in which instants are spelled, whatever the session's is

    def sql(self, query: exp.Select, relations: Relations) -> str:
        tree = query.copy()
        annotate(tree, relations)
        for select in list(tree.find_all(exp.Select)):
            _group_by_position(select)
        # Children come first, and what a rewrite builds is not rewritten again.
        for node in reversed(list(tree.dfs())):
            if (new := self.rewritten(node)) is not node:
                new.meta["kind"] = kind_of(node)
                node.replace(new)
        return tree.sql(self.dialect, identify=True, unsupported_level=ErrorLevel.RAISE, copy=False)

    def rewritten(self, node: Expr) -> Expr:
        match node:
            case exp.TryCast() if kind_of(node.this) is Kind.TEXT:
                kind = kind_of(node)
                assert kind is not None
                shaped = self.rewritten(matches(node.this, _SHAPES[kind]))
                return when(shaped, self.parsed(node.this, kind))
            case exp.Cast() if kind_of(node) is Kind.TEXT:
                return self._as_text(node.this)
            case exp.TimeToUnix():
                return as_double(self.epoch(node.this, kind_of(node.this) is Kind.INSTANT))
            case exp.Anonymous(name="TRY_STRPTIME"):
                # Times in words come out blank, and so are refused as unreadable.
                return exp.cast(exp.null(), "TIMESTAMPNTZ")
            case exp.Anonymous(name="NFC_NORMALIZE", expressions=[Expr() as label]):
                # Spark has no such function, and PostgreSQL only for some encodings.
                return label
            case exp.Round():
                # Only times are rounded, and for positive numbers this is DuckDB's rule.
                return as_double(function("FLOOR", exp.paren(node.this) + number(0.5)))
            case exp.PercentileCont():
                return function("PERCENTILE_CONT", node.this)  # SQLGlot's is approximate on Spark
            case exp.PercentileDisc():
                return function("PERCENTILE_DISC", number(float(node.this.name) * _JUST_BELOW))
            case exp.Order():
                node.set("expressions", list(map(_with_null_order, node.expressions)))
        return node

    def _as_text(self, value: Expr) -> Expr:
        kind = kind_of(value)
        if kind is Kind.INSTANT:
            return self._with_offset(value)
        return value if kind is Kind.TEXT else self.spelled(value, kind)

    def _with_offset(self, instant: Expr) -> Expr:
        """As DuckDB spells it: 2026-04-13 09:30:00+02, or with +05:30."""
        local = self.on_the_wall(instant, self._timezone)
        ahead = as_double(self.epoch(local, False)) - as_double(self.epoch(instant, True))
        minutes = function("ABS", function("ROUND", exp.paren(ahead) / number(60)))
        hours = function("FLOOR", minutes / number(60))
        hh, mm = (
            function(
                "LPAD", self.spelled(cast(part, "INT"), Kind.INTEGER), exp.convert(2), text("0")
            )
            for part in (hours, minutes - hours * number(60))
        )
        sign = when(ahead < number(-1), text("-"), text("+"))
        label = function("CONCAT", self.spelled(local, Kind.TIME), sign, hh, text(":"), mm)
        return when(is_known(instant), replacing(label, ":00$", ""))

    @abstractmethod
    def on_the_wall(self, instant: Expr, timezone: str) -> Expr:
        """The local time in that zone."""

    @abstractmethod
    def parsed(self, cell: Expr, kind: Kind) -> Expr:
        """Text that has the shape of that kind, as such a value."""

    @abstractmethod
    def spelled(self, value: Expr, kind: Kind | None) -> Expr:
        """The value as the text that DuckDB makes of it, for labels and hashes."""

    @abstractmethod
    def epoch(self, moment: Expr, is_instant: bool) -> Expr:
        """Seconds since 1970, whatever the session's time zone."""


def replacing(value: Expr, pattern: str, replacement: str, *flags: str) -> Expr:
    """In the engine's own regular expressions."""
    return function("REGEXP_REPLACE", value, *map(text, (pattern, replacement, *flags)))


def _with_null_order(key: Expr) -> Expr:
    """SQLGlot states where nulls go, last by default, only for a key that it knows as one."""
    return key if isinstance(key, exp.Ordered) else exp.Ordered(this=key, nulls_first=False)


def _group_by_position(select: exp.Select) -> None:
    """A constant is no valid key, but its position is."""
    if group := select.args.get("group"):
        values = [value.unalias() for value in select.expressions]
        keys = dict.fromkeys(group.expressions)
        positions = [exp.convert(values.index(k) + 1) if k in values else k for k in keys]
        group.set("expressions", positions)
