"""How a result was asked for, so that its page can say how to get it again."""

import shlex
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

from armwise.spec.file import as_toml
from armwise.spec.inputs import Inputs
from armwise.text import masked, quoted, without_passwords

_PYTHON_ONLY = ("data", "history", "summary", "events")
_NO_BEARING = ("progress", "out", "force", "score", "confirm")


@dataclass(frozen=True)
class CallOrigin:
    """A call of a command, as a command line and experiment files. It keeps no table."""

    experiments: Sequence[Inputs]
    command: str = ""
    options: Sequence[str] = ()
    remarks: Sequence[str] = ()  # on the arguments that a command line cannot give
    paths: Sequence[object] = ()  # of the tables that were passed in

    @classmethod
    def of(cls, experiments: Sequence[Inputs], command: str, given: Mapping[str, Any]) -> Self:
        """`given` holds the call's arguments by name."""
        options, remarks = [], []
        for key, value in given.items():
            if key in _NO_BEARING or value is None:
                continue
            flag = f"--{key.replace('_', '-')}"
            words = None if key in _PYTHON_ONLY else _as_words(key, value)
            if words is None:
                remarks.append(f"{key} was given in Python: {_described(value)}")
            else:
                options += [flag] if value is True else [flag, words]
        tables = [given.get(key) for key in (*_PYTHON_ONLY, "units", "score")]
        tables += given["data"] if isinstance(given.get("data"), list | tuple) else []
        return cls(experiments, command, options, remarks, list(_paths(tables)))

    @property
    def files(self) -> list[tuple[str, str]]:
        """Each experiment file's name and text; then the included definitions in use."""
        shared = (
            (name, f"# The definitions in use.\n{as_toml(masked(settings))}")
            for own in self.experiments
            for name, settings in own.included.by_file().items()
        )
        return [*map(_file, self.experiments), *dict.fromkeys(shared)]

    @property
    def call(self) -> str:
        """The command line that gives the result again."""
        words = [
            "armwise",
            self.command,
            *(_file(own)[0] for own in self.experiments),
            *self.options,
        ]
        return "\n".join([shlex.join(words), *(f"# {remark}" for remark in self.remarks)])

    def page_path(self, path: str | PathLike[str]) -> Path:
        """`path` as one that a page can be written to, and that no input has."""
        from armwise.io.overwrite import PAGE, output_path

        for own in self.experiments:
            page = output_path(path, PAGE, own.spec, own.home, own.other_files(*self.paths))
        return page


def _as_words(key: str, value: object) -> str | None:
    if isinstance(value, list | tuple) and key != "units":
        return ",".join(value) if all(isinstance(item, str) for item in value) else None
    is_table = hasattr(value, "__len__") or (key == "units" and not hasattr(value, "__index__"))
    if (is_table and not isinstance(value, str | PathLike)) or hasattr(value, "fit"):
        return None
    return without_passwords(str(value), is_one_value=True)


def _described(value: object) -> str:
    """Never a table's contents."""
    if isinstance(value, str | PathLike):
        return quoted(value)
    return f"a {type(value).__name__}"


def _paths(tables: Iterable[object]) -> Iterator[Path]:
    for table in tables:
        if isinstance(table, str | PathLike):
            yield Path(table).expanduser().absolute()
        elif isinstance(table, Mapping):
            yield from _paths(table.values())


def _file(experiment: Inputs) -> tuple[str, str]:
    spec, file = experiment.spec, experiment.file
    if file and (shown := _as_written(file.text)):
        return file.name, shown
    settings = {"design": spec.design, "name": spec.name} | spec.model_dump(
        exclude_defaults=True, exclude={"include"}
    )
    text = f"# The experiment's settings, written out by armwise.\n{as_toml(masked(settings))}"
    return f"{spec.name}.toml", text


def _as_written(text: str) -> str | None:
    """A file's text without passwords; None if its quotes or escapes hide where one is."""
    shown = without_passwords(text)
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(shown) == masked(tomllib.loads(text)):
            return shown
    return None
