"""A spreadsheet runs a cell like =1+1. In a CSV file, an apostrophe before it keeps it text."""

import re

_RISKY = r"'*[=+\-@\t\r]"
ESCAPED = f"^'({_RISKY})"


def escaped(label: str) -> str:
    """A negative number is safe as it is."""
    is_risky = re.match(_RISKY, label) and not re.fullmatch(r"-[0-9]+(?:\.[0-9]+)?", label)
    return f"'{label}" if is_risky else label


def unescaped(cell: str) -> str:
    return re.sub(ESCAPED, r"\1", cell)
