"""Writing a new experiment file."""

import os
from collections.abc import Iterable
from pathlib import Path

from armwise.common.earlier import SETTINGS, require_replaceable
from armwise.data.whole_file import drafted, require_writable, sole_writer
from armwise.errors import ArmwiseError
from armwise.text import quoted


def path_from(folder: Path, path: Path) -> str:
    """How a file in `folder` names `path`."""
    # The system follows links before it follows "..", so the folders must be the real ones.
    real = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(real, folder.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return real.as_posix()


def write_new(path: Path, lines: Iterable[str]) -> None:
    """Write a text file, but never over another."""
    try:
        content = "".join(f"{line}\n" for line in lines).encode()
    except UnicodeError:
        raise ArmwiseError(f"Cannot write {quoted(path)}: a file name is not UTF-8.") from None
    require_writable(path)
    with sole_writer(path):
        require_replaceable(path, SETTINGS)
        with drafted(path) as draft:
            draft.write_bytes(content)
