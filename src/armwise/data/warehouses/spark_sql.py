"""Spark's spelling of a query, which holds with and without ANSI mode."""

import re

from sqlglot import exp

from armwise.data.engine import Kind
from armwise.data.sql import Expr, all_of, as_double, number, text, when
from armwise.data.warehouses.kinds import kind_of
from armwise.data.warehouses.rewrites import Rewriter, cast, function, replacing

_TYPES = {Kind.FLOAT: "DOUBLE", Kind.TIME: "TIMESTAMP_NTZ", Kind.INSTANT: "TIMESTAMP_LTZ"}


class SparkRewriter(Rewriter):
    dialect = "spark"

    def rewritten(self, node: Expr) -> Expr:
        match node:
            case exp.Floor() if kind_of(node) is Kind.FLOAT:
                return as_double(node)
            case exp.RegexpReplace():
                replacement = re.sub(r"\\(\d)", r"$\1", node.args["replacement"].name)
                return replacing(node.this, node.expression.name, replacement)
            case exp.Literal() if "${" in node.name:
                # Spark substitutes variables even within quotes.
                return function("CONCAT", *map(text, re.split(r"(?<=\$)(?=\{)", node.name)))
            case exp.Alias(this=exp.Null()):
                return cast(node.this, "BIGINT").as_(node.alias)
        return super().rewritten(node)

    def on_the_wall(self, instant: Expr, timezone: str) -> Expr:
        micro = function("MAKE_DT_INTERVAL", *map(exp.Literal.number, (0, 0, 0, "0.000001")))
        utc = cast(text("1970-01-01"), "TIMESTAMP_NTZ") + micro * function("UNIX_MICROS", instant)
        return function("CONVERT_TIMEZONE", text("UTC"), text(timezone), utc)

    def parsed(self, cell: Expr, kind: Kind) -> Expr:
        cell = cell if kind is Kind.FLOAT else function("REPLACE", cell, text("/"), text("-"))
        if kind is Kind.INSTANT:  # Spark reads a zone only after seconds
            cell = replacing(cell, r"^(\S+[ T]\d+:\d\d)([^:])", "$1:00$2")
        return exp.TryCast(**cast(cell, _TYPES[kind]).args, safe=True)

    def spelled(self, value: Expr, kind: Kind | None) -> Expr:
        label = cast(value, "STRING")
        if kind is not Kind.FLOAT:
            return label
        # Java writes ten million as 1.0E7; DuckDB uses exponents only outside this range.
        size = function("ABS", value)
        ordinary = all_of([label.like(text("%E%")), size >= number(1e-4), size < number(1e16)])
        digits = cast(cast(label, "DECIMAL(38, 21)"), "STRING")
        plain = replacing(digits, r"(\.\d+?)0*$", "$1")
        return when(ordinary, plain, replacing(label, r"E(\d)", "e+$1"))

    def epoch(self, moment: Expr, is_instant: bool) -> Expr:
        if is_instant:
            return as_double(function("UNIX_MICROS", moment)) / number(1e6)
        since = cast(moment, "TIMESTAMP_NTZ") - cast(text("1970-01-01"), "TIMESTAMP_NTZ")
        return cast(since, "DECIMAL(20, 6)")
