"""The commands, and how they end."""

import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from cyclopts import App, CycloptsError, Parameter

from armwise.api.experiment import load
from armwise.api.result import Result, Schedule, Simulation
from armwise.errors import ArmwiseError
from armwise.report import terminal
from armwise.text import printable

CHECK_FAILED, BAD_INPUT = 1, 2
Json = Annotated[
    bool, Parameter(name="--json", help="Print one JSON document instead of the table.")
]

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
    as_json: Json = False,
    strict: bool = False,
) -> int:
    """Check an experiment's health, estimate its effects and give a verdict.

    Example: `armwise analyze checkout.toml`

    Parameters
    ----------
    file
        The experiment file (TOML).
    method
        For A/B tests: adjusted, welch, cuped or linearized. For switchbacks: adjusted, mlm,
        cluster, unit, unit-adjusted, wls, gee, block-bootstrap, randomization or all.
    strict
        Exit with 1 if a check fails.
    """
    result = load(file).analyze(method=method)
    _print(result, as_json)
    return CHECK_FAILED if strict and result.decision == "do_not_trust" else 0


@app.command
def assign(
    file: Path, /, *, out: Path | None = None, force: bool = False, as_json: Json = False
) -> None:
    """Draw a switchback's schedule.

    Example: `armwise assign dispatch.toml --out schedule.csv`

    Parameters
    ----------
    file
        The experiment file (TOML).
    out
        Write the schedule to this CSV or Parquet file.
    force
        Replace that file even if it holds a different schedule.
    """
    _print(load(file).assign(out=out, force=force), as_json)
    if out:
        print(printable(f"Wrote the schedule to {out}."), file=sys.stderr)


@app.command
def simulate(
    file: Path,
    /,
    *,
    runs: int = 1_000,
    effect: float | None = None,
    shape: str = "constant",
    methods: str = "all",
    as_json: Json = False,
) -> None:
    """Score a switchback's methods on your own history.

    Example: `armwise simulate dispatch.toml --effect 3 --methods adjusted,mlm`

    Parameters
    ----------
    file
        The experiment file (TOML).
    runs
        How many schedules to draw.
    effect
        The effect to inject, in the metric's units. By default, the metric's mde.
    shape
        How it acts: constant, normal, relative, load or carryover.
    methods
        Methods of analyze, or row, with commas between them.
    """
    _print(
        load(file).simulate(
            runs=runs, effect=effect, shape=shape, methods=methods, progress=_progress()
        ),
        as_json,
    )


def _progress() -> Callable[[float], None]:
    """Report each tenth on standard error; in a terminal, on one line."""
    reported = {0}

    def report(share: float) -> None:
        if int(10 * share) not in reported:
            reported.add(int(10 * share))
            end = "\r" if sys.stderr.isatty() and share < 1 else "\n"
            print(f"Simulating: {share:.0%}", end=end, file=sys.stderr, flush=True)

    return report


def _print(result: Result | Schedule | Simulation, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False))
    else:
        terminal.show(result.parts())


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
