"""Where a command may write."""

from collections.abc import Collection, Iterable
from os import PathLike
from pathlib import Path

from armwise.data.table_file import SUFFIXES
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.text import joined, quoted


def output_path(
    out: str | PathLike[str],
    spec: ExperimentSpec,
    home: Path,
    inputs: Iterable[object] = (),
    suffixes: Collection[str] = SUFFIXES,
) -> Path:
    """`out` as a path, if it is none of the experiment's tables or of the other `inputs`."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise ArmwiseError(
            f"Cannot write {quoted(path)}. End its name in {joined(suffixes, 'or')}."
        )
    data = spec.data
    stated = [data.source, data.history, data.summary, *(e.source for e in spec.events.values())]
    patterns = [home / Path(name).expanduser() for name in stated if isinstance(name, str)]
    patterns += [Path(item).expanduser() for item in inputs if isinstance(item, str | PathLike)]
    # A glob would read the new file as data next time.
    if any(
        path.resolve() == p.resolve() or path.resolve().match(str(p.resolve())) for p in patterns
    ):
        raise ArmwiseError(f"{quoted(path)} holds the experiment's data. Choose another name.")
    return path
