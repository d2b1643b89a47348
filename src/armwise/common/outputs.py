"""Where a command may write."""

import glob
import os
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from os import PathLike
from pathlib import Path

from armwise.common.earlier import Output, require_replaceable
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.fields import refuse_addresses
from armwise.text import joined, quoted


def output_path(
    out: str | PathLike[str],
    output: Output,
    spec: ExperimentSpec,
    home: Path,
    inputs: Iterable[object] = (),
    force: bool | None = None,
) -> Path:
    """`out` as a path that may be written, and is none of the experiment's tables or `inputs`."""
    if not isinstance(out, str | PathLike):
        raise ArmwiseError(f"Writing takes a path, not a {type(out).__name__}.")
    refuse_addresses(out)
    path = Path(out).expanduser()
    if path.suffix.lower() not in output.suffixes:
        raise ArmwiseError(
            f"Cannot write {quoted(path)}. End its name in {joined(output.suffixes, 'or')}."
        )
    stated = {f"data.{key}": getattr(spec.data, key) for key in ("source", "history", "summary")}
    stated |= {f"events.{name}.source": events.source for name, events in spec.events.items()}
    if not output.is_design:
        stated["switchback.schedule"] = spec.switchback.schedule
        stated["factorial.table"] = spec.factorial.table
    read = [(key, home, name) for key, name in stated.items()]
    for key, folder, name in read + [("an input", Path(), name) for name in inputs]:
        if isinstance(name, str | PathLike) and _reads(folder, Path(name).expanduser(), path):
            raise ArmwiseError(
                f"{quoted(path)} holds the experiment's data, or would be read as such: "
                f"{quoted(name)} is {key}. Choose another name."
            )
    require_replaceable(path, output, force)
    return path


def is_same_file(one: Path, other: Path) -> bool:
    """Whatever the links and the spelling, and whether or not they exist yet."""
    try:
        return one.samefile(other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def _reads(folder: Path, pattern: Path, path: Path) -> bool:
    """Whether a source takes in the file, now or once it is written."""
    if any(is_same_file(path, found) for found in (folder / pattern, *_matches(folder, pattern))):
        return True
    above = pattern if pattern.name == "**" else pattern.parent
    # A glob lists the folders below a ** that stands first, but not the one that it starts from.
    top = Path(*(part for part in above.parts if part != "**"))
    places = [*_matches(folder, above), *_matches(folder, top)]
    return any(
        fnmatch(own.name, pattern.name) and is_same_file(own.parent, place)
        for own in (path, Path(os.path.realpath(path)))
        for place in places
    )


def _matches(folder: Path, pattern: Path) -> Iterator[Path]:
    names = glob.iglob(str(pattern), root_dir=folder, recursive=True)  # noqa: PTH207
    return (folder / name for name in names)
