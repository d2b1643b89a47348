"""armwise policy"""

from pathlib import Path

from armwise.cli.analyze import CHECK_FAILED
from armwise.cli.app import Json, Report, app, opened, progress, show


@app.command
def policy(
    file: Path,
    /,
    *,
    out: Path | None = None,
    score: Path | None = None,
    confirm: Path | None = None,
    metric: str | None = None,
    models: str | None = None,
    unlaunched: bool = False,
    always: bool = False,
    as_json: Json = False,
    report: Report = None,
    strict: bool = False,
) -> int:
    """Find who should get which policy, and what that is worth.

    Example: `armwise policy offers.toml --out recommended.csv`

    Parameters
    ----------
    file
        The experiment file (TOML).
    out
        Write each unit's recommendation to this CSV or Parquet file.
    score
        A table of new users, whose recommendations go to --out instead.
    confirm
        Write the experiment file of the confirming A/B test here.
    metric
        The metric to improve. By default, the first primary one.
    models
        Any of linear, lasso, logit-lasso and knn, with commas between them.
    unlaunched
        Also recommend policies that were not launched.
    always
        Recommend by the learned rule even if its gain is not clear.
    strict
        Exit with 1 if a check fails.
    """
    result = opened(file, report, score).policy(
        metric=metric,
        models=models,
        unlaunched=unlaunched,
        always=always,
        out=out,
        score=score,
        confirm=confirm,
        progress=progress("Learning"),
    )
    show(result, as_json, report)
    return CHECK_FAILED if strict and result.decision == "do_not_trust" else 0
