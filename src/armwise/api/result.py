"""Results that can show themselves."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from armwise.api.origin import Origin, page_path
from armwise.designs.factorial import report
from armwise.designs.factorial.result import FactorialResult
from armwise.designs.switchback import report as schedule
from armwise.designs.switchback.result import Schedule, SwitchbackResult
from armwise.errors import ArmwiseError
from armwise.render import terminal
from armwise.results import analysis_report, simulation_report
from armwise.results.analysis import Record, Result
from armwise.results.simulation import Simulation
from armwise.results.tables import Rows
from armwise.text import listed, quoted, suggestion

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from armwise.render.document import Page

Tables = Mapping[str, Rows]


class BaseResult(Record):
    """Jinja, matplotlib and pandas are imported on use."""

    _tables: ClassVar[Tables] = {}  # the main one first
    _origin = Origin()

    def parts(self) -> terminal.Parts:
        raise NotImplementedError

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the result as one HTML file that needs no network, and return its path."""
        from armwise.io.writing import drafted

        page = page_path(path, self._origin.experiments, self._origin.paths)
        with drafted(page) as draft:
            draft.write_text(self._html(whole=True), "utf-8")
        return page

    def plot(self) -> list["Figure"]:
        """The page's charts as matplotlib figures. `get_label()` gives a figure's title."""
        from armwise.render.charts.canvas import as_figure

        return list(map(as_figure, self._page().charts))

    def to_pandas(self, table: str | None = None) -> Any:
        """The main table as a pandas frame, or another by its name, such as "checks"."""
        name = next(iter(self._tables)) if table is None else str(table)
        if name not in self._tables:
            raise ArmwiseError(
                f"This result has no table {quoted(name)}.{suggestion(name, self._tables)} "
                f"It has {listed(self._tables)}."
            )
        return self._frame(name)

    def __repr__(self) -> str:
        return terminal.as_text(self.parts())

    def _repr_html_(self) -> str:
        return self._html(whole=False)

    def _frame(self, name: str) -> Any:
        return self._tables[name].frame(self.to_dict())

    def _page(self) -> "Page":
        from armwise.api.pages import page_for

        return page_for(self, self.parts())

    def _html(self, whole: bool) -> str:
        from armwise.render.document import Recipe
        from armwise.render.html import as_html

        origin = self._origin
        recipe = Recipe(origin.call, origin.files) if origin.experiments else None
        return as_html(self._page(), recipe, whole=whole)


class ResultView(BaseResult, Result):
    """The effects, checks and verdict of an analysis. Print it to read it."""

    _tables: ClassVar[Tables] = {
        "effects": Rows("effects"),
        "checks": Rows("checks"),
        "arms": Rows("arms"),
        "decisions": Rows("decisions"),
        "paths": Rows("effects.path", "metric arm method"),
        "segments": Rows("segments.effects", "segment level:segment_level"),
        "segment_tests": Rows("segment_tests"),
        "phases": Rows("phases.effects", "start"),
    }

    def parts(self) -> terminal.Parts:
        return analysis_report.parts(self)


class SwitchbackResultView(ResultView, SwitchbackResult):
    """A Result whose page also shows the schedule and the units' outcomes."""


class FactorialResultView(ResultView, FactorialResult):
    """A Result with every policy ranked, the winner, and the tests of the model."""

    _tables: ClassVar[Tables] = {
        **ResultView._tables,
        "policies": Rows("policies.predictions", "rank levels arm viable harms payback"),
        "gaps": Rows("validation.gaps", "metric"),
        "group_gaps": Rows("validation.group_gaps", "metric"),
    }

    def parts(self) -> terminal.Parts:
        return report.parts(self)


class SimulationView(BaseResult, Simulation):
    """Each method's error rate, power and bias on the user's history."""

    _tables: ClassVar[Tables] = {"methods": Rows("methods")}

    def parts(self) -> terminal.Parts:
        return simulation_report.parts(self)


class ScheduleView(BaseResult, Schedule):
    """The arm of every region in every window."""

    _tables: ClassVar[Tables] = {"schedule": Rows("schedule")}

    def parts(self) -> terminal.Parts:
        return schedule.parts(self)

    def _frame(self, name: str) -> Any:
        """In UTC if pandas, which reads the machine's zone files, would show other clock times."""
        import pandas

        frame = super()._frame(name)
        edges = {edge for window in self.schedule for edge in (window.start, window.end)}
        agrees = all(
            pandas.Timestamp(edge).tz_convert(self.timezone).utcoffset() == edge.utcoffset()
            for edge in edges
        )
        for end in ("start", "end"):
            instants = pandas.to_datetime(frame[end], utc=True)
            frame[end] = instants.dt.tz_convert(self.timezone if agrees else "UTC")
        return frame
