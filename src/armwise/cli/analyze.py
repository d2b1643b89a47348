"""armwise analyze"""

from pathlib import Path

from armwise.api.experiment import load
from armwise.cli.app import Json, app, show

CHECK_FAILED = 1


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
    show(result, as_json)
    return CHECK_FAILED if strict and result.decision == "do_not_trust" else 0
