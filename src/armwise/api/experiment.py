"""An experiment, and what can be done with it."""

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path

from pydantic import PrivateAttr

from armwise.api.result import Result, Schedule, Simulation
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
        `data.source`.
        """
        source, folder = self._table(data, self.data.source)
        # Designs are imported on use, so that loading a file needs no numerical library.
        if self.design == "switchback":
            from armwise.switchback.analyze import analyze as analyze_switchback

            return Result(
                **vars(analyze_switchback(self, source, folder, self._folder, str(method)))
            )
        from armwise.ab.analyze import analyze

        return Result(**vars(analyze(self, source, folder, str(method))))

    def assign(self, *, out: str | PathLike[str] | None = None, force: bool = False) -> Schedule:
        """Draw a switchback's schedule, and write it to `out` if that is given.

        An existing file is replaced only if the new schedule extends it, or with `force`.
        """
        self._require_switchback("assign")
        from armwise.switchback.assign import assign, save

        windows = assign(self, self._folder)
        if out is not None:
            save(windows, self, self._folder, Path(out).expanduser(), force)
        return Schedule(**vars(windows))

    def simulate(
        self,
        history: object = None,
        *,
        runs: int = 1_000,
        effect: float | None = None,
        shape: str = "constant",
        methods: str | Sequence[str] | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Simulation:
        """Redraw the schedule on history, with and without an effect, and score each method.

        `effect` is in the metric's units; by default its `mde`. `progress` is called with the
        share that is done.
        """
        self._require_switchback("simulate")
        from armwise.switchback.simulate import Options, simulate

        names = (
            [name.strip() for name in methods.split(",")] if isinstance(methods, str) else methods
        )
        options = Options(runs, effect, names, str(shape), progress or (lambda share: None))
        return Simulation(**vars(simulate(self, *self._table(history, self.data.history), options)))

    def _table(self, given: object, stated: str | None) -> tuple[object, Path]:
        """The table to use, and the folder at which a relative path starts."""
        return (stated, self._folder) if given is None else (given, Path())

    def _require_switchback(self, command: str) -> None:
        if self.design != "switchback":
            raise ArmwiseError(f'{command} is not supported yet for design = "{self.design}".')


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
