"""armwise forecast"""

from pathlib import Path
from typing import Literal

from armwise.cli.app import Json, Report, app, opened, progress, show


@app.command
def forecast(
    file: Path,
    /,
    *,
    days: int = 28,
    until: str | None = None,
    missing_days: Literal["error", "skip", "zero"] = "error",
    as_json: Json = False,
    report: Report = None,
) -> None:
    """Forecast traffic and metrics, and project a running test to its end.

    Example: `armwise forecast checkout.toml --days 14 --until 2026-03-29`

    Parameters
    ----------
    file
        The experiment file (TOML).
    days
        How many days to forecast.
    until
        A running test's last day. By default, from switchback.days or analysis.planned_units.
    missing_days
        What a day without rows is: an error, an outage to skip, or truly zero.
    """
    result = opened(file, report).forecast(
        days=days, until=until, missing_days=missing_days, progress=progress("Back-testing")
    )
    show(result, as_json, report)
