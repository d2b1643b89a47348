"""The names of all of a source's columns, of which `open_source` reads only those asked for."""

import glob
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

from armwise.data import delimited
from armwise.data.duck import embedded
from armwise.data.files import PARQUET, as_delimited, paths_of
from armwise.data.warehouses.addresses import placed
from armwise.data.warehouses.sessions import one_session


def column_names(source: Any, known: Collection[str], folder: Path, key: str) -> list[str]:
    """`known` are columns that mark a file's header, if any. A bare stream tells no names."""
    if remote := placed(source, key):
        with one_session() as session:
            return remote.engine(session).header(remote.rows, key)
    if isinstance(source, str | PathLike):
        path = paths_of(str(source), folder, key)[0]
        with embedded("UTC") as engine:
            if path.suffix.lower() in PARQUET:
                return [
                    name for name, _ in engine.parquet_schema(glob.escape(str(path.absolute())))
                ]
            path = as_delimited(engine, path, known)
            return list(delimited.prepare(path, known, engine.scratch / "head", False)[1].header)
    if hasattr(type(source), "collect_schema"):
        return list(source.collect_schema().names())
    names = (
        source.column_names
        if hasattr(type(source), "column_names")
        else getattr(source, "columns", ())
    )
    indexed = getattr(getattr(source, "index", None), "names", ())  # in pandas
    return [str(name) for name in (*names, *(own for own in indexed if own and own not in names))]
