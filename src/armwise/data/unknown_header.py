"""The column names of files about which nothing is known yet."""

import re
from pathlib import Path

from armwise.data.globs import PARQUET, paths_of
from armwise.data.header import column_names
from armwise.errors import ArmwiseError
from armwise.text import quoted

KEY = "the table's path"


def all_names(pattern: str) -> list[str]:
    """The names by which an experiment could ask for a column: none blank or repeated."""
    path = paths_of(pattern, Path(), KEY)[0]
    names = [name.strip() for name in column_names(pattern, (), Path(), KEY)]
    if path.suffix.lower() in PARQUET:
        folders = [part.split("=")[0] for part in path.parent.parts if "=" in part]
        names += [name for name in folders if name not in names and not Path(pattern).is_file()]
    else:
        if 2 * sum(bool(re.fullmatch(r"[-+]?[\d.,]+", name)) for name in names) > len(names):
            raise ArmwiseError(
                f"{quoted(path.name)} seems to have no header: it starts with "
                f"{quoted(', '.join(names), 60)}. Add a first line that names the columns."
            )
    return [name for name in names if name and names.count(name) == 1]
