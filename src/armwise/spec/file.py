"""Reading and writing an experiment file."""

import tomllib
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import tomlkit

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
    """Settings as an experiment file's text."""
    return tomlkit.dumps(_storable(settings))


def _storable(value: Any) -> Any:
    """The value in TOML's types, which have no null, length of time or function."""
    if isinstance(value, Mapping):
        return {key: _storable(own) for key, own in value.items() if own is not None}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    if callable(value):
        return f"the Python function {getattr(value, '__name__', type(value).__name__)}"
    return written(value) if isinstance(value, timedelta) else value
