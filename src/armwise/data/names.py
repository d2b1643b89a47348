"""Finding the columns that an experiment names."""

import re
from collections.abc import Mapping, Sequence

from armwise.errors import ArmwiseError
from armwise.text import folded, listed, quoted, suggestion


def loose(name: str) -> str:
    """What "User ID" and "user_id" have in common."""
    return re.sub(r"[ _]", "", folded(name))


def locate(wanted: Mapping[str, str], header: Sequence[str], table: str) -> dict[str, int]:
    """The position in `header` of each wanted column. `wanted` maps it to the key that names it."""
    positions, problems = {}, []
    for name, key in wanted.items():
        found = [i for i, title in enumerate(header) if title == name]
        found = found or [i for i, title in enumerate(header) if loose(title) == loose(name)]
        if len(found) == 1:
            positions[name] = found[0]
        elif found:
            problems.append(
                f"{key} names {quoted(name)}, but {table} has the columns "
                f"{listed(header[i] for i in found)}. Rename all but one."
            )
        else:
            problems.append(
                f"{key} names {quoted(name)}, but {table} has no such column."
                f"{suggestion(name, header)} Its columns are {listed(header, most=40)}."
            )
    if problems:
        raise ArmwiseError(*problems)
    return positions
