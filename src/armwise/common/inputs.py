"""The tables that a command was given, or else those that the experiment names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from armwise.spec.experiment import ExperimentSpec
from armwise.spec.remote import Remote


@dataclass(frozen=True)
class Location:
    source: object  # a path, a frame, rows in a warehouse, or None if there are none
    folder: Path  # at which a relative path starts
    key: str  # the setting that names it


@dataclass(frozen=True)
class Inputs:
    spec: ExperimentSpec
    home: Path  # the experiment file's folder
    given: Mapping[str, object] = field(default_factory=dict)  # by key, such as "data.source"

    @property
    def source(self) -> Location:
        return self._located("data.source", self.spec.data.source)

    @property
    def history(self) -> Location:
        return self._located("data.history", self.spec.data.history)

    @property
    def summary(self) -> Location:
        return self._located("data.summary", self.spec.data.summary)

    def events(self, name: str) -> Location:
        return self._located(f"events.{name}.source", self.spec.events[name].source)

    def _located(self, key: str, stated: str | Remote | None) -> Location:
        given = self.given.get(key)
        return Location(stated, self.home, key) if given is None else Location(given, Path(), key)
