"""PostgreSQL's spelling of a query."""

from sqlglot import exp

from armwise.data.engine import Kind
from armwise.data.sql import Expr, text, when
from armwise.data.warehouses.kinds import kind_of
from armwise.data.warehouses.rewrites import Rewriter, cast, function, replacing

TYPES = {
    Kind.INTEGER: "BIGINT",
    Kind.FLOAT: "DOUBLE PRECISION",
    Kind.BOOLEAN: "BOOLEAN",
    Kind.TEXT: "TEXT",
    Kind.TIME: "TIMESTAMP",
    Kind.INSTANT: "TIMESTAMPTZ",
}
_NO_CHARACTER = r"\uFFFF"


def bytewise(value: Expr) -> Expr:
    """As text that sorts by code point, as in Python, whatever the database's language."""
    return exp.paren(exp.Collate(this=cast(value, "TEXT"), expression=exp.var('"C"')))


class PostgresRewriter(Rewriter):
    dialect = "postgres"

    def __init__(self, timezone: str, encoding: str) -> None:
        super().__init__(timezone)
        self._encoding = encoding  # the database's, by Python's name for it

    def rewritten(self, node: Expr) -> Expr:
        match node:
            case exp.Mod() if kind_of(node) is Kind.FLOAT:
                whole = function("TRUNC", node.this / node.expression)
                return exp.paren(node.this - node.expression * whole)
            case exp.Min() | exp.Max() if kind_of(node) is Kind.BOOLEAN:
                return function("BOOL_AND" if isinstance(node, exp.Min) else "BOOL_OR", node.this)
            case exp.Nullif(this=exp.Column()):
                # NULLIF would turn a long decimal id into a double.
                return when(node.this.neq(node.expression), node.this)
            case exp.TryCast() if kind_of(node.this) is Kind.FLOAT:
                return cast(node.this, "BIGINT")  # of ids, which are checked to fit
            case exp.Trim(expression=exp.Literal(name=spaces)):
                node.set("expression", text("".join(filter(self._can_store, spaces))))
            case exp.RegexpLike():
                node.set("expression", text(self._pattern(node.expression.name)))
            case exp.RegexpReplace():
                pattern = self._pattern(node.expression.name)
                return replacing(node.this, pattern, node.args["replacement"].name, "g")
            case exp.Alias(this=exp.Null()):
                return cast(node.this, "BIGINT").as_(node.alias)
        return super().rewritten(node)

    def _pattern(self, pattern: str) -> str:
        """A character that the encoding lacks is in no cell, and would make the query fail."""
        own = (letter if self._can_store(letter) else _NO_CHARACTER for letter in pattern)
        return "".join(own).replace(r"\b", r"\y")

    def _can_store(self, letter: str) -> bool:
        return bool(letter.encode(self._encoding, "ignore"))

    def on_the_wall(self, instant: Expr, timezone: str) -> Expr:
        return function("TIMEZONE", text(timezone), instant)

    def parsed(self, cell: Expr, kind: Kind) -> Expr:
        # The function keeps the planner from casting a constant that the shape rules out.
        return cast(function("CONCAT", cell), TYPES[kind])

    def spelled(self, value: Expr, kind: Kind | None) -> Expr:
        label = bytewise(value)
        return replacing(label, r"^(-?\d+)$", r"\1.0") if kind is Kind.FLOAT else label

    def epoch(self, moment: Expr, is_instant: bool) -> Expr:
        return function("DATE_PART", text("epoch"), moment)
