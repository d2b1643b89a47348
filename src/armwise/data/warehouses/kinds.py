"""What kind of value an expression has, which decides how another engine must spell it."""

from collections.abc import Mapping

from sqlglot import exp

from armwise.data.engine import Kind
from armwise.data.sql import Expr

Relations = Mapping[str, Mapping[str, Kind]]  # the columns of each named relation

_Type = exp.DataType.Type
_OF_CAST = {
    _Type.DOUBLE: Kind.FLOAT,
    _Type.TEXT: Kind.TEXT,
    _Type.BIGINT: Kind.INTEGER,
    _Type.TIMESTAMPNTZ: Kind.TIME,
    _Type.TIMESTAMPTZ: Kind.INSTANT,
}
_OF_NODE = {
    Kind.BOOLEAN: (exp.Predicate, exp.Connector, exp.Not, exp.Boolean, exp.RegexpLike),
    Kind.INTEGER: (exp.Count, exp.RowNumber, exp.DenseRank, exp.Length),
    Kind.FLOAT: (exp.Div, exp.Avg, exp.TimeToUnix, exp.WithinGroup),
    Kind.TEXT: (exp.ConcatWs, exp.MD5),
}


def annotate(query: Expr, relations: Relations) -> dict[str, Kind | None]:
    """Note its kind on each node of a query, and return the kinds of the query's columns."""
    if isinstance(query, exp.Table):
        return dict(relations[query.name])
    if isinstance(query, exp.Union):
        annotate(query.expression, relations)
    if not isinstance(query, exp.Select):
        return annotate(query.this, relations)
    sources = [query.args["from_"].this, *(join.this for join in query.args.get("joins") or ())]
    below = {n: kind for source in sources for n, kind in annotate(source, relations).items()}
    nodes = list(query.dfs(prune=lambda node: node is not query and isinstance(node, exp.Query)))
    for node in reversed(nodes[1:]):
        if isinstance(node, exp.Query) and isinstance(node.parent, exp.In):
            annotate(node, relations)
        node.meta["kind"] = below.get(node.name) if isinstance(node, exp.Column) else _infer(node)
    columns: dict[str, Kind | None] = {}
    for value in query.expressions:
        columns |= below if isinstance(value, exp.Star) else {value.output_name: kind_of(value)}
    return columns


def kind_of(node: Expr) -> Kind | None:
    """None for a bare NULL, or for what is no value."""
    kind: Kind | None = node.meta.get("kind")
    return kind


def _infer(node: Expr) -> Kind | None:
    if isinstance(node, exp.Cast):
        return _OF_CAST.get(node.to.this)
    if isinstance(node, exp.Literal):
        return Kind.TEXT if node.is_string else Kind.INTEGER if node.is_int else Kind.FLOAT
    for kind, types in _OF_NODE.items():
        if isinstance(node, types):
            return kind
    parts = [node.args.get("this")]
    if isinstance(node, exp.Anonymous) and node.name == "NFC_NORMALIZE":
        return Kind.TEXT
    if isinstance(node, exp.Case):
        parts = [*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default")]
    elif isinstance(node, exp.Binary):
        parts.append(node.expression)
    elif isinstance(node, exp.Coalesce | exp.Greatest | exp.Least):
        parts += node.expressions
    kinds = [kind_of(part) for part in parts if isinstance(part, exp.Expr)]
    return Kind.FLOAT if Kind.FLOAT in kinds else next(filter(None, kinds), None)
