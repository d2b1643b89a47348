"""Files, alone or by glob, as one table."""

import glob
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from sqlglot import exp

from armwise.data import delimited
from armwise.data.duck import DuckDB, UnreadableError
from armwise.data.engine import Table
from armwise.data.names import as_stored, locate, pick
from armwise.data.sql import Expr, as_text, call, column, count_rows, matches, text, when
from armwise.data.stray_quotes import require_no_joined_rows
from armwise.data.stray_rows import may_be_stray, without_strays
from armwise.data.workbook import LIKE_THOUSANDS, workbook_as_csv
from armwise.errors import ArmwiseError
from armwise.text import listed, loose, quoted

PARQUET = (".parquet", ".pq", ".parq")
_WORKBOOKS, _JSON = (".xlsx", ".xlsm"), (".jsonl", ".ndjson", ".json")
# In these, a cell like #DIV/0! could not be told from a blank.
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods")
_UNREAD = (".zip", ".bz2", ".xz", ".zst", ".7z", ".feather", ".pkl", *_OTHER_WORKBOOKS, *PARQUET)


@dataclass(frozen=True)
class TextFiles:
    delimiter: str
    layouts: Mapping[Path, delimited.Layout]

    def last_cells(self, name: str) -> list[str]:
        """A wanted column's cell in the last row of each file."""
        return [
            delimited.last_cell(path, layout, *locate({name: ""}, layout.header, path.name))
            for path, layout in self.layouts.items()
        ]


def read_files(
    engine: DuckDB, pattern: str, folder: Path, wanted: Mapping[str, str], key: str
) -> tuple[Table, TextFiles | None]:
    """The wanted columns in order, and how the files are laid out if they are text."""
    try:
        paths = paths_of(pattern, folder, key)
    except (OSError, RuntimeError, ValueError):
        raise ArmwiseError(f"The source {quoted(pattern, 60)} is not a path.") from None
    if all(path.suffix.lower() in PARQUET for path in paths):
        return _parquet(engine, paths, wanted), None
    paths = [as_delimited(engine, path, wanted) for path in paths]
    try:
        return _delimited(engine, paths, wanted, tidy=False)
    except UnreadableError:
        return _delimited(engine, paths, wanted, tidy=True)


def as_delimited(engine: DuckDB, path: Path, wanted: Collection[str]) -> Path:
    """The file itself, or else a copy of it as CSV under the same name."""
    name = path.stem if path.suffix.lower() == ".gz" else path.name
    suffix = Path(name).suffix.lower()
    if suffix in _UNREAD:
        raise ArmwiseError(
            f"Cannot read {quoted(path.name)} here. A source is either Parquet files, or CSV, TSV, "
            "JSON Lines or xlsx files. Save it as one of those."
        )
    if suffix not in _WORKBOOKS + _JSON:
        return path
    copy = Path(mkdtemp(dir=engine.scratch)) / name
    if suffix in _WORKBOOKS:
        workbook_as_csv(path, wanted, copy)
    else:
        _json_as_csv(engine, path, wanted, copy)
    return copy


def _json_as_csv(engine: DuckDB, path: Path, wanted: Collection[str], copy: Path) -> None:
    """Every record is searched for keys, and no value is retyped."""
    found = _read(engine, "read_json", [path], sample_size=-1, maximum_depth=1)
    names = list(found.columns())
    for name, key in zip(names, as_stored(found), strict=True):
        if name != key and loose(key) in map(loose, wanted):
            raise ArmwiseError(
                f"{quoted(path.name)} spells the key {quoted(key)} in more than one letter case. "
                "Rename all but one, or spell them alike."
            )
    values = []
    for name in names:
        value = exp.JSONExtractScalar(this=column(name), expression=text("$"))
        stored = as_text(column(name))
        padded = when(matches(stored, LIKE_THOUSANDS), call("CONCAT", stored, "0"), value)
        values.append(padded.as_(name, quoted=True))
    table = _read(engine, "read_json", [path], columns=_typed(names, "JSON"))
    engine.write(table.query(values), copy, as_parquet=False)


def _typed(names: Iterable[str], kind: str) -> Expr:
    types = (
        exp.PropertyEQ(this=exp.to_identifier(name, quoted=True), expression=text(kind))
        for name in names
    )
    return exp.Struct(expressions=list(types))


def paths_of(pattern: str, folder: Path, key: str) -> list[Path]:
    if "://" in pattern:
        raise ArmwiseError(
            "The source is an address. Give the path of a CSV or Parquet file, or name a table "
            'like source = { postgres = "ADDRESS", table = "name" }.'
        )
    relative = Path(pattern).expanduser()
    if (folder / relative).is_dir():
        raise ArmwiseError(
            f"The source {quoted(pattern)} is a folder. Name its files with a glob, "
            f"such as {quoted(Path(pattern) / '**/*.parquet')}."
        )
    if (folder / relative).is_file():
        return [folder / relative]
    # Path.glob would take hidden files too, such as the checksums that Spark writes.
    names = glob.glob(str(relative), root_dir=folder, recursive=True)  # noqa: PTH207
    paths = {folder / name for name in names if Path(name).name != "_SUCCESS"}
    if files := sorted(filter(Path.is_file, paths)):
        return files
    raise ArmwiseError(
        f"No file matches {quoted(folder / relative)}. Check {key}; "
        "in an experiment file it is relative to that file."
    )


def _read(engine: DuckDB, function: str, paths: list[Path], **options: Expr | str | int) -> Table:
    files = exp.Array(expressions=[text(glob.escape(str(path.absolute()))) for path in paths])
    settings = [exp.EQ(this=exp.var(key), expression=exp.convert(v)) for key, v in options.items()]
    return Table(
        engine, exp.Table(this=exp.Anonymous(this=function, expressions=[files, *settings]))
    )


def _stacked(engine: DuckDB, parts: list[exp.Select]) -> Table:
    if len(parts) == 1:
        return Table(engine, parts[0].subquery("source"))
    tables = [Table(engine, part.subquery("part")) for part in parts]
    kinds = [table.columns() for table in tables]
    # Text holds any value exactly; a common numeric type would round long ids.
    values = [
        column(name)
        if len({kind[name] for kind in kinds}) == 1
        else as_text(column(name)).as_(name)
        for name in kinds[0]
    ]
    union = exp.union(*(table.query(values) for table in tables), distinct=False)
    return Table(engine, union.subquery("source"))


def _parquet(engine: DuckDB, paths: list[Path], wanted: Mapping[str, str]) -> Table:
    # Read as one list, later files would be cast to the first one's types.
    by_schema = defaultdict(list)
    for path in paths:
        by_schema[engine.parquet_schema(glob.escape(str(path.absolute())))].append(path)
    parts = []
    for schema, files in by_schema.items():
        # A folder like arm=new stands in for a column, but must not override a stored one.
        complete = set(map(loose, wanted)) <= {loose(name) for name, _ in schema}
        options = {"hive_partitioning": False} if complete else {"hive_types_autocast": False}
        # Most writers leave NaN out of a footer's range, and DuckDB would then never look for it.
        table = _read(engine, "read_parquet", files, can_have_nan=True, **options)
        parts.append(pick(table, wanted, as_stored(table), quoted(files[0].name)))
    return _stacked(engine, parts)


def _delimited(
    engine: DuckDB, paths: list[Path], wanted: Mapping[str, str], tidy: bool
) -> tuple[Table, TextFiles]:
    by_layout = defaultdict(list)
    for number, path in enumerate(paths):
        readable, layout = delimited.prepare(path, wanted, engine.scratch / str(number), tidy)
        by_layout[layout].append(readable)
    examples = {layout.delimiter: files[0].name for layout, files in by_layout.items()}
    if len(examples) > 1:
        raise ArmwiseError(
            f"{listed(examples.values())} use different separators, so they may write numbers "
            "differently too. Save them alike."
        )
    parts = []
    for layout, files in by_layout.items():
        # Everything is read as text: sniffed types round decimals and strip the zeros off ids.
        table = _read(
            engine,
            "read_csv",
            files,
            auto_detect=False,
            header=False,
            hive_partitioning=False,
            skip=layout.skip,
            delim=layout.delimiter,
            quote='"',
            escape='"',
            # Were an empty cell null, a row with one too many would pass, its cells shifted.
            nullstr="\x01",
            compression=layout.compression,
            columns=_typed((f"f{i}" for i in range(len(layout.header))), "VARCHAR"),
        )
        parts.append(_data_rows(table, wanted, layout, files))
    layouts = {file: layout for layout, files in by_layout.items() for file in files}
    return _stacked(engine, parts), TextFiles(next(iter(examples)), layouts)


def _data_rows(
    table: Table, wanted: Mapping[str, str], layout: delimited.Layout, files: list[Path]
) -> exp.Select:
    """The wanted columns, parsed once. Only a file that may have stray rows is parsed in full."""
    header, title = layout.header, quoted(files[0].name)
    rows = pick(table, wanted, header, title)
    doubt = may_be_stray(header, locate(wanted, header, title)).as_("doubt")
    kept = table.derive(rows.select(doubt)).kept()
    records = kept.summarize([count_rows()])[0] + layout.skip * len(files)
    is_copy = all(file.suffix.lower() in _WORKBOOKS + _JSON for file in files)
    if not is_copy and ("\n" in "".join(header) or delimited.has_more_lines(files, records)):
        require_no_joined_rows(table, layout, title)
    if kept.has(column("doubt")):
        table = without_strays(table, header, len(files), title)
        kept = table.derive(pick(table, wanted, header, title)).kept()
    return kept.query([column(name) for name in rows.named_selects])
