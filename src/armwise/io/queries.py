"""One SELECT over files, in the embedded engine.

The engine never opens a path that the query names. Each is read by armwise's own readers, and the
query's syntax tree is pointed at the result, so no type is guessed from a sample.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.sql.duck import DuckDB, UnreadableError, syntax_tree
from armwise.sql.table import Table
from armwise.text import listed, quoted

Node = dict[str, Any]

_SELECTS = ("SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE")
_GENERATORS = ("unnest", "range", "generate_series", "json_each", "json_tree")
_READERS = re.compile(r"read_(?:csv|json|ndjson)(?:_auto)?|read_parquet|parquet_scan|read_xlsx")
_FILE = re.compile(r"(?i)[/*]|\.(?:[ct]sv|txt|parquet|pq|parq|jsonl?|ndjson|xls[xm]|gz)$")
_ONLY_READS = "Give one SELECT, which changes nothing. A PIVOT must list its values after IN."

# Functions that take their arguments as text, and those that hand on their first as it is.
_ON_TEXT = re.compile(
    r"(?:try_)?strptime|regexp_\w+|json\w*|from_json|str\w*_(?:split|agg)\w*|split\w*|[lr]?trim"
    r"|lower|upper|left|right|substr\w*|concat\w*|replace|contains|(?:starts|ends)_with|len\w*"
    r"|[lr]pad|md5|hash|count|\|\||->>?|!?~~\*?"
)
_HANDING_ON = re.compile(r"any_value|(?:first|last)(?:_value)?|lag|lead|arg_?m..|m.._by|nullif")
_EQUALITY = re.compile(r"COMPARE_(?:(?:NOT)?EQUAL|(?:NOT_)?(?:IN|DISTINCT_FROM))")
_GROUPING = ("group_expressions", "partitions", "distinct_on_targets")
# Where a value goes, besides into a column of some name.
_COMPUTED, _AS_TEXT = "\0computed", "\0text"


class FileQuery:
    """A parsed query. Anything but a SELECT from files is refused."""

    def __init__(self, sql: str, key: str) -> None:
        self._key, self._tree = f"{key}.query", syntax_tree(sql)
        if self._tree.get("error_type") == "parser":
            raise ArmwiseError(f"{self._key} is not valid SQL: {self._tree['error_message']}.")
        kinds = {str(node.get("type")) for node in _nodes(self._tree)}
        others = {kind for kind in kinds if kind.endswith(("_NODE", "SHOW_REF"))} - {*_SELECTS}
        if len(self._tree.get("statements", ())) != 1 or others:
            raise ArmwiseError(f"{self._key} is not one SELECT. {_ONLY_READS}")
        files = list(self._files(self._tree))
        self.patterns = list(dict.fromkeys(pattern for _, pattern in files))
        self.columns = _ColumnUse(self._tree, {_alias(*file).lower() for file in files})

    def _files(self, tree: Node) -> Iterator[tuple[Node, str]]:
        """Each reference to a file, and its path or glob."""
        nodes = list(_nodes(tree))
        named = {own["key"].lower() for n in nodes for own in n.get("cte_map", {}).get("map", ())}
        for node in nodes:
            if node.get("type") == "BASE_TABLE":
                name = ".".join(path := node["qualified_name"]["path"])
                if len(path) == 1 and _FILE.search(name):
                    yield node, name
                elif name.lower() not in named or not re.fullmatch(r"[^.:\\]+", name):
                    raise ArmwiseError(
                        f"{self._key} reads {quoted(name)}, which is no CSV, JSON, Parquet or xlsx "
                        "file. Name a file like FROM 'log.csv', or say which database holds the "
                        'table, with postgres, spark, adbc or duckdb = "..." beside the query.'
                    )
            elif node.get("type") == "TABLE_FUNCTION":
                name = node["function"].get("function_name", "").lower()
                paths = [_string(own) for own in _arguments(node["function"])]
                if _READERS.fullmatch(name) and len(paths) == 1 and paths[0]:
                    yield node, paths[0]
                elif name not in _GENERATORS:
                    raise ArmwiseError(
                        f"{self._key} reads from {name}(...). Name a file or a glob without "
                        "options, like FROM 'logs/*.csv': armwise finds its layout and its types."
                    )

    def view(self, engine: DuckDB, read: Callable[[str], Table]) -> Table:
        """The query's rows, where `read` gives those of each path or glob."""
        tree = deepcopy(self._tree)
        views = {own: engine.view(read(own).query([exp.Star()])).name for own in self.patterns}
        for node, pattern in list(self._files(tree)):
            kept = {key: node[key] for key in ("sample", "column_name_alias")}
            alias, name = _alias(node, pattern), views[pattern]
            node.clear()
            node |= kept | {"type": "BASE_TABLE", "alias": alias, "table_name": name}
            node["qualified_name"] = {"path": [name]}
        seen = self.columns.seen
        with self.explained(f" The files' columns are {listed(seen, most=40)}." if seen else ""):
            return Table(engine, engine.view(tree))

    @contextmanager
    def explained(self, hint: str = "") -> Iterator[None]:
        try:
            yield
        except UnreadableError as error:
            raise UnreadableError(
                f"{self._key} fails: {error.cause}. Mend the query, which is in DuckDB's SQL.{hint}"
            ) from None


def files_of(sql: str) -> list[str]:
    """The paths and globs that a query reads. Another engine's SQL reads none."""
    try:
        return FileQuery(sql, "source").patterns
    except ArmwiseError:
        return []


class _ColumnUse:
    """Which columns a query names, and which it computes with, sorts or compares by size.

    Text would sort 9 after 10, so the latter need types. The others stay as they were written.
    """

    def __init__(self, tree: Node, tables: set[str]) -> None:
        nodes = list(_nodes(tree))
        self._goes_to: dict[str, set[str]] = defaultdict(set)
        self.seen: dict[str, None] = {}  # in the files
        self._loses_names = any(map(_loses_names, nodes))
        self._visit(tree, _COMPUTED)
        for name in (name for node in nodes for name in node.get("using_columns", ())):
            self._goes_to[name.lower()].add(_AS_TEXT)
        self.names = set(self._goes_to)
        self._takes_all = any(
            node.get("class") in ("STAR", "POSITIONAL_REFERENCE")
            or ".".join(node.get("column_names", ())).lower() in tables  # a whole row
            or node.get("ref_type") == "NATURAL"
            or node.get("type") == "PIVOT"
            or (node.get("type") == "BASE_TABLE" and node["column_name_alias"])
            for node in nodes
        )

    def among(self, header: Sequence[str]) -> list[str]:
        """The columns of a file that the query needs; one at least, to count its rows."""
        self.seen |= dict.fromkeys(header)
        used = [name for name in header if self._takes_all or name.lower() in self.names]
        return used or list(header[:1])

    def is_computed(self, name: str) -> bool:
        reached, last = set[str](), {name.lower()}
        while last:
            reached |= last
            last = {to for own in last for to in self._goes_to.get(own, ())} - reached
        return _COMPUTED in reached or (self._loses_names and name.lower() not in self.names)

    def _visit(self, node: Any, to: str) -> None:
        if isinstance(node, list):
            for own in node:
                self._visit(own, to)
        elif isinstance(node, dict) and node.get("class") == "COLUMN_REF":
            self._goes_to[node["column_names"][-1].lower()].add(to)
            for name in node["column_names"][:-1]:  # a table, or a column with fields
                self._goes_to[name.lower()].add(_AS_TEXT)
        elif isinstance(node, dict):
            for part, goes_to in self._parts(node, to):
                self._visit(part, goes_to)

    def _parts(self, node: Node, to: str) -> Iterator[tuple[Any, str]]:
        """What a node holds, and where each part's value goes."""
        yield from _by_position(node, to)
        for key, part in node.items():
            if key == "select_list":
                yield from ((own, _COMPUTED if self._loses_names else _output(own)) for own in part)
            elif key == "arguments":
                name = node.get("function_name", "").lower()
                first = to if _HANDING_ON.fullmatch(name) else _COMPUTED
                for position, own in enumerate(part):
                    other = _COMPUTED if position else first
                    yield own, _AS_TEXT if _ON_TEXT.fullmatch(name) else other
            elif key in _GROUPING:
                yield part, _AS_TEXT
            elif key == "expression":
                yield part, to
            else:
                yield part, _use_of_operands(node, to)


def _by_position(node: Node, to: str) -> Iterator[tuple[Any, str]]:
    """Where selected values go by their place: in a union, a subquery or ORDER BY 2."""
    if node.get("type") in ("SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"):
        for stacked in zip(*_select_lists(node), strict=False):
            yield from ((own, _output(other)) for own in stacked for other in stacked)
    if node.get("subquery_type") == "SCALAR":
        yield list(_select_lists(node["subquery"]["node"])), to
    for order in (own for by in node.get("modifiers", ()) for own in by.get("orders", ())):
        if (place := order["expression"].get("literal", {})).get("kind") == "INTEGER":
            at = int(place["text"])
            yield [own[at - 1 : at] for own in _select_lists(node)], _COMPUTED


def _use_of_operands(node: Node, to: str) -> str:
    kind = str(node.get("type"))
    if kind == "OPERATOR_CAST":
        name = node["type_expr"].get("type_name", "").upper()
        return _AS_TEXT if name in ("VARCHAR", "TEXT", "STRING", "JSON") else _COMPUTED
    if kind.startswith("OPERATOR_IS_"):
        return _AS_TEXT
    if kind == "OPERATOR_COALESCE" or _EQUALITY.fullmatch(kind):
        operands = node.get("children") or [node["left"], node["right"]]
        if all(map(_may_be_text, operands)):
            return to if kind == "OPERATOR_COALESCE" else _AS_TEXT
    return _COMPUTED


def _may_be_text(operand: Node) -> bool:
    """A date in quotes stands for that day, however the file spells it."""
    if operand["class"] == "CONSTANT":
        value = _string(operand)
        return value is not None and not re.match(r"\d{4}-\d\d-\d\d", value)
    name = operand.get("function_name", "").lower()
    is_text = bool(_ON_TEXT.fullmatch(name) or _HANDING_ON.fullmatch(name))
    return is_text or operand["type"] in ("COLUMN_REF", "OPERATOR_COALESCE")


def _loses_names(node: Node) -> bool:
    """Whether columns are taken up by position or pattern, so that their use cannot be followed."""
    renames = node.get("column_name_alias") and node.get("type") != "TABLE_FUNCTION"
    sorted_by = {
        own["expression"]["class"]
        for by in node.get("modifiers", ())
        for own in by.get("orders", ())
    }
    is_stacked = node.get("type") == "SET_OPERATION_NODE" and "NAME" not in node["setop_type"]
    lists = list(_select_lists(node)) if is_stacked or "CONSTANT" in sorted_by else []
    stars = [any(own["class"] == "STAR" for own in items) for items in lists]
    return bool(
        renames
        or any(node.get(key) for key in ("aliases", "rename_list", "pivots"))
        or (node.get("class") == "STAR" and node.get("columns"))
        or node.get("class") == "POSITIONAL_REFERENCE"
        or "STAR" in sorted_by
        or (any(stars) and ("CONSTANT" in sorted_by or not all(stars)))
    )


def _alias(file: Node, pattern: str) -> str:
    return file["alias"] or Path(pattern).name.lstrip(".").split(".")[0] or "file"


def _select_lists(node: Node) -> Iterator[list[Node]]:
    if "select_list" in node:
        yield node["select_list"]
    else:
        for part in node.get("children") or (node["left"], node["right"]):
            yield from _select_lists(part)


def _output(item: Node) -> str:
    name: str = item.get("alias") or item.get("column_names", [_AS_TEXT])[-1]
    return name.lower()


def _arguments(function: Node) -> list[Node]:
    return [own["expression"] for own in function.get("arguments", ())]


def _string(node: Node) -> str | None:
    literal = node.get("literal", {})
    return literal["text"] if literal.get("kind") == "STRING" else None


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(part)
