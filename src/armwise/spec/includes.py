"""Shared definitions: merging the files that `include` names, and tracing a key to its file."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from armwise.errors import ArmwiseError
from armwise.metrics.base import Metric, _kind_named_in
from armwise.spec.fields import is_address, refuse_addresses
from armwise.spec.file import read_settings
from armwise.text import joined, listed, quoted, suggestion

Key = tuple[str, ...]  # such as ("metrics", "revenue", "sum")

_DEPTHS = {"data": 1, "events": 2, "metrics": 2}  # how many names lead up to a shared key
_TABLES = ("source", "history", "summary")
# Setting one of these replaces the others too.
_ALTERNATIVES = ({"source", "summary"}, {"mde", "relative_mde"}, {"margin", "relative_margin"})
_DOTTED_KEY = re.compile(r"\b(?:data|events|metrics)(?:\.[\w-]+)+")


@dataclass(frozen=True)
class Definition:
    """One key's value, and the included file that gave it."""

    file: str  # from the experiment's folder; empty for the experiment itself
    value: Any = field(repr=False)


@dataclass(frozen=True)
class Included:
    """The keys that an experiment takes from other files."""

    definitions: Mapping[Key, Definition] = field(default_factory=dict)

    def by_file(self) -> dict[str, dict[str, Any]]:
        """What each file gives, as settings."""
        files: dict[str, dict[str, Any]] = {}
        for key, own in self.definitions.items():
            _put(files.setdefault(own.file, {}), key, own.value)
        return files

    def traced(self, problem: str, default: str = "") -> str:
        """The problem, after the file that gave the first key that it names, or else `default`."""
        named = _DOTTED_KEY.search(problem)
        parts = named[0].split(".") if named else []
        files = dict.fromkeys(
            own.file
            for key, own in self.definitions.items()
            if parts and all(a == b for a, b in zip(key, parts, strict=False))
        )
        # A fault in a whole metric or table may lie in the experiment's own keys too.
        if default and (not files or len(parts) <= _DEPTHS[parts[0]]):
            files[default] = None
        return f"In {joined(map(quoted, files), 'or')}, {problem}" if files else problem


def with_includes(
    settings: Mapping[str, Any], folder: Path, file: Path | None = None
) -> tuple[dict[str, Any], Included]:
    """The settings with the shared keys that they use. `file` holds them, if any does."""
    merged = dict(settings)
    if not settings.get("include"):
        return merged, Included()
    chain = (file or folder / "the experiment",)
    shared = _included_by(settings, Path(), folder, chain)
    own = dict(_definitions(settings, ""))
    found = _overridden(shared, own)
    known = dict.fromkeys(key[1] for key in shared if key[0] == "metrics")
    for name in _keys(settings.get("metrics")):
        keys = settings["metrics"][name]
        if known and name not in known and _is_table(keys) and _kind_named_in(keys) is Metric:
            raise ArmwiseError(
                f"{_in(chain[0])}metrics.{name} has no kind, and is in no included file."
                f"{suggestion(str(name), known)} They define {listed(known)}."
            )
    used = {("data",), *_used_entries(settings, found)}
    taken = {k: v for k, v in found.items() if v.file and k[: _DEPTHS[k[0]]] in used}
    # A metric that only serves another one has no say in the verdict.
    for entry in sorted(used):
        if entry[0] == "metrics" and entry[1] not in settings.get("metrics", ()):
            for name in ("margin", "relative_margin"):
                taken.pop((*entry, name), None)
            if giver := next((v for k, v in taken.items() if k[:2] == entry), None):
                taken[(*entry, "role")] = Definition(giver.file, "secondary")
    for key, definition in taken.items():
        _put(merged, key, _rebased(key, definition))
    return merged, Included(taken)


def _included_by(
    settings: Mapping[str, Any], start: Path, home: Path, chain: Sequence[Path]
) -> dict[Key, Definition]:
    """The keys of the files that these settings include. `start` is their folder, from `home`."""
    names = settings.get("include", ())
    where = _in(chain[-1])
    if not isinstance(names, list | tuple) or not all(isinstance(n, str | PathLike) for n in names):
        raise ArmwiseError(f'{where}include must list files, as in ["../team/metrics.toml"].')
    refuse_addresses(*names)
    found: dict[Key, Definition] = {}
    for name in names:
        relative = start / Path(name).expanduser()
        if not (path := home / relative).is_file():
            raise ArmwiseError(
                f"{where}include names {quoted(name)}, but {quoted(path)} is no file. "
                "The path is relative to the file that includes it."
            )
        if os.path.realpath(path) in map(os.path.realpath, chain):
            cycle = ", which includes ".join(quoted(own.name) for own in (*chain[1:], path))
            raise ArmwiseError(
                f"Files include each other in a cycle: {quoted(chain[0].name)} includes {cycle}. "
                "Remove one of these."
            )
        shared, title = read_settings(path), relative.as_posix()
        _require_definitions(shared, title)
        below = _included_by(shared, relative.parent, home, (*chain, path))
        # Reached a second time, a file does not undo what has overridden it since.
        seen = {os.path.realpath(home / own.file) for own in found.values()}
        below = {k: v for k, v in below.items() if os.path.realpath(home / v.file) not in seen}
        found = _overridden(_overridden(found, below), dict(_definitions(shared, title)))
    return found


def _require_definitions(shared: Mapping[str, Any], title: str) -> None:
    for name, section in shared.items():
        if name != "include" and name not in _DEPTHS:
            raise ArmwiseError(
                f"In {quoted(title)}, {name} cannot be shared. An included file holds [data], "
                "[events.NAME], [metrics.NAME] and include. Move the rest to the experiment's file."
            )
        entries = (
            [section] if _DEPTHS.get(name) != 2 or not _is_table(section) else section.values()
        )
        if name != "include" and not all(map(_is_table, entries)):
            form = "[data]" if name == "data" else f"[{name}.NAME]"
            raise ArmwiseError(f"In {quoted(title)}, the keys of {name} belong under {form}.")


def _in(file: Path) -> str:
    """An experiment that is written in Python has no file."""
    return f"In {quoted(file.name)}, " if file.is_file() else ""


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping)


def _definitions(settings: Mapping[str, Any], file: str) -> Iterator[tuple[Key, Definition]]:
    """A section that is an object, such as `armwise.mean(...)`, is one definition."""

    def below(key: Key, value: object) -> Iterator[tuple[Key, Definition]]:
        if isinstance(value, Mapping) and len(key) <= _DEPTHS[key[0]]:
            for name, own in value.items():
                yield from below((*key, name), own)
        elif value is not None:
            yield key, Definition(file, value)

    for name in _DEPTHS:
        yield from below((name,), settings.get(name))


def _overridden(
    earlier: Mapping[Key, Definition], later: Mapping[Key, Definition]
) -> dict[Key, Definition]:
    """Key by key, the later win."""
    lost: set[Key] = set()
    for key, own in later.items():
        entry, name = key[:-1], key[-1]
        lost |= {other for other in earlier if other[: len(key)] == key}
        lost |= {(*entry, other) for group in _ALTERNATIVES if name in group for other in group}
        if key[0] == "metrics" and len(key) == 3:
            kind = _kind_named_in({k[-1]: v.value for k, v in earlier.items() if k[:-1] == entry})
            if _kind_named_in({name: own.value}) not in (Metric, kind):
                lost |= {(*entry, other) for other in kind._own_keys()}
            if name == "role" and own.value != "guardrail":
                lost |= {(*entry, "margin"), (*entry, "relative_margin")}
    return {key: own for key, own in earlier.items() if key not in lost} | dict(later)


def _used_entries(settings: Mapping[str, Any], found: Mapping[Key, Definition]) -> set[Key]:
    """The metrics that the experiment names, and the event tables that something reads."""

    def stated(entry: Key, key: str) -> list[str]:
        if (*entry, key) in found:
            return _names(found[(*entry, key)].value)
        section = found[entry].value if entry in found else settings.get(entry[0])
        is_keys = isinstance(section, Mapping) and len(entry) == 1
        return _names(dict(section or {}).get(key) if is_keys else getattr(section, key, None))

    metrics = [*_keys(settings.get("metrics")), *stated(("payback",), "cost")]
    metrics += stated(("payback",), "margin")
    metrics += [part for name in list(metrics) for part in stated(("metrics", name), "ratio_of")]
    tables = [*_keys(settings.get("events")), *stated(("trigger",), "events")]
    tables += [table for name in metrics for table in stated(("metrics", name), "events")]
    return {("metrics", name) for name in metrics} | {("events", name) for name in tables}


def _keys(table: object) -> list[str]:
    return list(table) if isinstance(table, Mapping) else []


def _names(value: object) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    return [own for own in values if isinstance(own, str)]


def _rebased(key: Key, definition: Definition) -> object:
    """The value, with any path in it as the experiment's own file would write it."""
    value, folder = definition.value, Path(definition.file).parent
    if key[0] == "metrics" or key[-1] not in _TABLES or folder == Path():
        return value
    if isinstance(value, Mapping) and isinstance(own := value.get("folder", ""), str):
        return {**value, "folder": (folder / Path(own).expanduser()).as_posix()}
    if not isinstance(value, str) or not value or is_address(value) or "://" in value:
        return value
    start = glob.escape(str(folder)) if glob.has_magic(value) else folder
    return (start / Path(value).expanduser()).as_posix()


def _put(settings: dict[str, Any], key: Key, value: object) -> None:
    """The caller's tables are copied, not changed."""
    for name in key[:-1]:
        settings[name] = dict(settings.get(name) or {})
        settings = settings[name]
    settings[key[-1]] = value
