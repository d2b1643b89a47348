"""An experiment that knows where its tables are."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

from pydantic import PrivateAttr

from armwise.errors import ArmwiseError
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.fields import refuse_addresses
from armwise.spec.inputs import Inputs
from armwise.text import quoted, suggestion

EventTables = Mapping[str, object] | None
Out = str | PathLike[str] | None
Progress = Callable[[float], None] | None


class Located(ExperimentSpec):
    _folder: Path = PrivateAttr(default=Path())
    _file: tuple[str, str] | None = PrivateAttr(default=None)  # its name and text

    def _other_files(self, *tables: object) -> tuple[object, ...]:
        """What no output may replace, besides the tables that the experiment names."""
        return (*tables, self._file and self._folder / self._file[0])

    def _inputs(self, events: EventTables = None, **tables: object) -> Inputs:
        """`tables` stand in for keys of [data], and `events` for the event tables."""
        if not isinstance(events, Mapping | None):
            raise ArmwiseError('events maps names to tables, such as {"orders": frame}.')
        given = {f"data.{key}": table for key, table in tables.items()}
        for name, table in (events or {}).items():
            if name not in self.events:
                raise ArmwiseError(
                    f"The experiment has no events called {quoted(name)}."
                    f"{suggestion(str(name), self.events)} Describe them under [events.{name}]."
                )
            given[f"events.{name}.source"] = table
        refuse_addresses(*given.values())
        return Inputs(self, self._folder, given)
