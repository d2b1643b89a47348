"""An experiment, and what can be done with it."""

from os import PathLike
from pathlib import Path

from pydantic import PrivateAttr

from armwise.api.result import Result
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.file import read_settings
from armwise.text import quoted


class Experiment(ExperimentSpec):
    """A validated, frozen experiment. Its keywords are the experiment file's keys and sections."""

    _folder: Path = PrivateAttr(default=Path())

    def analyze(self, data: object = None, *, method: str = "adjusted") -> Result:
        """Run the health checks, estimate the effects and give a verdict.

        `data` is a path, a glob, or a pandas, Polars, Arrow or DuckDB table; by default,
        `data.source`. `method` is "adjusted", "welch", "cuped" or "linearized".
        """
        # Imported here so that loading a file or asking for help needs no numerical library.
        from armwise.ab.analyze import analyze

        source, folder = (self.data.source, self._folder) if data is None else (data, Path())
        return Result(**vars(analyze(self, source, folder, str(method))))


def load(path: str | PathLike[str]) -> Experiment:
    """Read an experiment file. The paths in it are relative to the file."""
    if not isinstance(path, str | PathLike):
        raise ArmwiseError(f"load takes the path of a file, not a {type(path).__name__}.")
    file = Path(path).expanduser()
    settings = read_settings(file)
    try:
        experiment = Experiment(**settings)
    except ArmwiseError as error:
        raise ArmwiseError(*(f"In {quoted(file.name)}, {item}" for item in error.args)) from None
    experiment._folder = file.absolute().parent
    return experiment
