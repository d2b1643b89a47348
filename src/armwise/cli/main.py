"""The commands, and how they end."""

import io
import json
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

from armwise.api.experiment import load
from armwise.errors import ArmwiseError
from armwise.report import terminal

CHECK_FAILED, BAD_INPUT = 1, 2

app = App(
    name="armwise",
    help="Analyse product experiments, and get a decision that you can trust.",
    version=lambda: version("armwise"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)


@app.command
def analyze(
    file: Path,
    /,
    *,
    method: str = "adjusted",
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    strict: bool = False,
) -> int:
    """Check an experiment's health, estimate its effects and give a verdict.

    Example: `armwise analyze checkout.toml`

    Parameters
    ----------
    file
        The experiment file (TOML).
    method
        One of adjusted, welch, cuped and linearized.
    as_json
        Print one JSON document instead of the table.
    strict
        Exit with 1 if a check fails.
    """
    result = load(file).analyze(method=method)
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        terminal.show(result)
    return CHECK_FAILED if strict and result.decision == "do_not_trust" else 0


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot encode must not cost the user the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(app(arguments, exit_on_error=False, print_error=False) or 0)
    except BrokenPipeError:
        # The reader, such as head, has what it wanted; closing the stream would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except CycloptsError as error:
        problem = ArmwiseError(f"{error} See armwise --help.")
    except ArmwiseError as error:
        problem = error
    for line in str(problem).splitlines():
        print(f"error: {line}", file=sys.stderr)
    return BAD_INPUT
