"""armwise assign"""

from pathlib import Path

from armwise.api.experiment import load
from armwise.cli.app import Json, app, show, tell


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
    show(load(file).assign(out=out, force=force), as_json)
    if out:
        tell(f"Wrote the schedule to {out}.")
