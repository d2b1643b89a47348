"""How a result was asked for, so that its page can say how to get it again."""

import inspect
import shlex
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from armwise.api.base import Located
from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.fields import refuse_addresses
from armwise.spec.file import as_toml
from armwise.sql.connections import one_session
from armwise.text import masked, quoted, without_passwords

Arguments = ParamSpec("Arguments")
Found = TypeVar("Found")

_PYTHON_ONLY = ("data", "history", "summary", "events")
_NO_BEARING = ("progress", "out", "force", "score", "confirm")


@dataclass(frozen=True)
class Origin:
    experiments: Sequence[Located] = ()
    command: str = ""
    options: Sequence[str] = ()
    remarks: Sequence[str] = ()  # on the arguments that a command line cannot give
    paths: Sequence[Path] = ()  # of the tables that were passed in

    @property
    def files(self) -> list[tuple[str, str]]:
        """Each experiment file's name and text."""
        return [_file(experiment) for experiment in self.experiments]

    @property
    def call(self) -> str:
        words = ["armwise", self.command, *(name for name, _ in self.files), *self.options]
        return "\n".join([shlex.join(words), *(f"# {remark}" for remark in self.remarks)])


def recorded(command: str) -> Callable[[Callable[Arguments, Found]], Callable[Arguments, Found]]:
    """Give the result of a function of an experiment, or of several, its origin."""

    def decorate(function: Callable[Arguments, Found]) -> Callable[Arguments, Found]:
        signature = inspect.signature(function)

        @wraps(function)
        def run(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Found:
            refuse_addresses(*arguments, *keywords.values())
            try:
                with one_session():
                    result = function(*arguments, **keywords)
            except MemoryError:
                raise ArmwiseError(
                    f"There is not enough memory to {command} this experiment. Use fewer metrics, "
                    "covariates or labels at once, or allow more memory."
                ) from None
            (_, subject), *rest = signature.bind(*arguments, **keywords).arguments.items()
            given = {k: v for k, v in rest if not _is_default(v, signature.parameters[k].default)}
            experiments = [subject] if isinstance(subject, Located) else list(subject)
            record(result, experiments, command, given)
            return result

        return run

    return decorate


def page_path(
    page: str | PathLike[str], experiments: Sequence[Located], inputs: Iterable[object] = ()
) -> Path:
    """`page` as a path that can be written, and that no input has."""
    from armwise.io.overwrite import PAGE, output_path

    inputs = list(inputs)
    paths = [
        output_path(page, PAGE, own, own._folder, own._other_files(*inputs))
        for own in experiments or [Located(design="ab")]
    ]
    return paths[0]


def _is_default(value: object, default: object) -> bool:
    return isinstance(value, type(default)) and value == default


def record(
    result: object, experiments: Sequence[Located], command: str, given: Mapping[str, Any]
) -> None:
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
    origin = Origin(experiments, command, options, remarks, list(_paths(tables)))
    # No field, so that it stays out of the document and of comparisons.
    object.__setattr__(result, "_origin", origin)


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


def _file(experiment: Located) -> tuple[str, str]:
    settings = experiment.model_dump(exclude_defaults=True)
    if experiment._file:
        name, text = experiment._file
        stated = ExperimentSpec(**{"name": Path(name).stem} | tomllib.loads(text))
        # A changed copy of an experiment still has its original's file.
        if stated.model_dump(exclude_defaults=True) == settings and (shown := _as_written(text)):
            return name, shown
    settings = {"design": experiment.design, "name": experiment.name} | settings
    text = f"# The experiment's settings, written out by armwise.\n{as_toml(masked(settings))}"
    return f"{experiment.name}.toml", text


def _as_written(text: str) -> str | None:
    """A file's text without passwords; None if its quotes or escapes hide where one is."""
    shown = without_passwords(text)
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(shown) == masked(tomllib.loads(text)):
            return shown
    return None
