"""Writing a new experiment file."""

import os
from collections.abc import Iterable
from pathlib import Path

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
        with path.open("xb") as file:
            file.write(content)
    except UnicodeError:
        raise ArmwiseError(f"Cannot write {quoted(path)}: a file name is not UTF-8.") from None
    except OSError as error:
        raise ArmwiseError(f"Cannot write {quoted(path)}: {error.strerror}.") from None
