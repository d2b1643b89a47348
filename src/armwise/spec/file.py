"""Reading an experiment file."""

import tomllib
from pathlib import Path
from typing import Any

from armwise.errors import ArmwiseError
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
