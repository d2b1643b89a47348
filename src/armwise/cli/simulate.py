"""armwise simulate"""

from pathlib import Path

from armwise.api.experiment import load
from armwise.cli.app import Json, app, progress, show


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
    show(
        load(file).simulate(
            runs=runs, effect=effect, shape=shape, methods=methods, progress=progress("Simulating")
        ),
        as_json,
    )
