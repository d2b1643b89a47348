"""Settings as the text of an experiment file."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from armwise.errors import ArmwiseError
from armwise.text import quoted


def toml_lines(table: Mapping[str, Any], path: tuple[str, ...] = ()) -> Iterator[str]:
    own = {key: value for key, value in table.items() if not isinstance(value, Mapping)}
    if own and path:
        yield from ("", heading(path))
    yield from (setting(key, value) for key, value in own.items())
    for key, value in table.items():
        if key not in own:
            yield from toml_lines(value, (*path, key))


def heading(path: Iterable[str]) -> str:
    return f"[{'.'.join(map(_key, path))}]"


def setting(key: str, value: object) -> str:
    return f"{_key(key)} = {_value(value)}"


def duration_text(length: timedelta) -> str:
    seconds = round(length.total_seconds())
    sizes = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
    return next(f"{seconds // size}{unit}" for unit, size in sizes.items() if not seconds % size)


def path_from(folder: Path, path: Path) -> str:
    """How a file in `folder` names `path`."""
    # The system follows links before it follows "..", so the folders must be the real ones.
    real = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(real, folder.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        return real.as_posix()


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise ArmwiseError(f"{quoted(path)} exists already. Choose another name, or delete it.")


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


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        value = duration_text(value)
    # JSON's text, numbers and lists are TOML's too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
