"""Finding the columns that an experiment names."""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from armwise.errors import ArmwiseError
from armwise.sql.expressions import column
from armwise.sql.table import Table
from armwise.text import listed, loose, quoted, suggestion


class MissingColumnsError(ArmwiseError):
    """A table lacks the wanted columns `names`."""

    names: tuple[str, ...] = ()


def locate(wanted: Mapping[str, str], header: Sequence[str], title: str) -> list[int]:
    """The position in `header` of each wanted column. `wanted` maps it to the key that names it."""
    positions, missing, problems = [], [], []
    for name, key in wanted.items():
        found = [i for i, cell in enumerate(header) if cell == name]
        found = found or [i for i, cell in enumerate(header) if loose(cell) == loose(name)]
        if len(found) > 1:
            raise ArmwiseError(
                f"{key} names {quoted(name)}, but {title} has the columns "
                f"{listed(header[i] for i in found)}. Rename all but one."
            )
        positions += found
        if not found:
            missing.append(name)
            hint = suggestion(name, header)
            problems.append(f"{key} names {quoted(name)}, but {title} has no such column.{hint}")
    if problems:
        columns = f"Its columns are {listed(header, most=40)}." if header else "It has no columns."
        advice = "" if positions else " Check that it has a header row that names them."
        error = MissingColumnsError(*problems[:-1], f"{problems[-1]} {columns}{advice}")
        error.names = tuple(missing)
        raise error
    return positions


def pick(table: Table, wanted: Mapping[str, str], header: Sequence[str], title: str) -> exp.Select:
    """The wanted columns, in order and under plain names."""
    stored, positions = list(table.columns()), locate(wanted, header, title)
    return table.query([column(stored[at]).as_(f"s{i}") for i, at in enumerate(positions)])


def as_stored(table: Table) -> list[str]:
    """A table's names, undoing DuckDB's renaming of "spend" to "spend_1" after a "Spend"."""
    names = list(table.columns())
    lowered = [name.lower() for name in names]
    return [
        name[:-2]
        if name.endswith("_1") and name[:-2].lower() in lowered[:i] and name[:-2] not in names
        else name
        for i, name in enumerate(names)
    ]
