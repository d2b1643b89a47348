"""Reading and writing an experiment file."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from armwise.errors import ArmwiseError
from armwise.spec.times import written
from armwise.text import quoted


def read_settings(path: Path) -> dict[str, Any]:
    """The file's settings, not yet validated."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ArmwiseError(
            f"Cannot read the experiment file {quoted(path)}: {error.strerror}. "
            "Give the path of a .toml file."
        ) from None
    except UnicodeDecodeError:
        raise ArmwiseError(
            f"The experiment file {quoted(path)} is not UTF-8 text. "
            "Give the path of a .toml file that is saved as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:  # also endless digits or brackets
        raise ArmwiseError(
            f"The experiment file {quoted(path)} is not valid TOML: {error}. "
            'Settings look like key = "text", in straight quotes, with / in paths.'
        ) from None


def as_toml(settings: Mapping[str, Any]) -> str:
    """TOML cannot hold a function, so one is only named, in a comment."""
    return "\n".join(_lines(settings, ())) + "\n"


def _lines(table: Mapping[str, Any], path: tuple[str, ...]) -> Iterator[str]:
    own = {k: v for k, v in table.items() if v is not None and not isinstance(v, Mapping)}
    if own and path:
        yield from ("", f"[{'.'.join(map(toml_key, path))}]")
    for key, value in own.items():
        if callable(value):
            name = getattr(value, "__name__", type(value).__name__)
            yield f"# {key} is the Python function {_value(name)}"
        else:
            yield f"{toml_key(key)} = {_value(value)}"
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _lines(value, (*path, key))


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (
            f"{toml_key(key)} = {_value(own)}" for key, own in value.items() if own is not None
        )
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        value = written(value)
    # JSON's text and numbers are TOML's too, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
