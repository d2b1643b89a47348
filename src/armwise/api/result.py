"""Results that can show themselves."""

from os import PathLike
from pathlib import Path
from typing import Any

from armwise.report import analysis, factorial, schedule, simulation, terminal
from armwise.results.factorial import FactorialAnalysis
from armwise.results.records import Analysis, Document
from armwise.results.schedule import Windows
from armwise.results.scores import Scores


class Shown(Document):
    def parts(self) -> terminal.Parts:
        raise NotImplementedError

    def __repr__(self) -> str:
        return terminal.as_text(self.parts())

    def report(self, path: str | PathLike[str]) -> Path:
        """Write the result as one HTML file that needs no network."""
        from armwise.data.table_file import drafted
        from armwise.pages.html import as_html
        from armwise.pages.kinds import page_for

        with drafted(Path(path)) as draft:
            draft.write_text(as_html(page_for(self, self.parts()), None, whole=True), "utf-8")
        return Path(path)


def as_frame(records: list[dict[str, Any]]) -> Any:
    import pandas

    return pandas.json_normalize(records, sep="_")


class Result(Shown, Analysis):
    """The effects, checks and verdict of an analysis. Print it to read it."""

    def parts(self) -> terminal.Parts:
        return analysis.parts(self)

    def to_pandas(self) -> Any:
        """The effects as a pandas frame, with a row per metric, method and arm."""
        return as_frame(self.to_dict()["effects"]).drop(columns="path")


class FactorialResult(Result, FactorialAnalysis):
    """A Result with every policy ranked, the winner, and the tests of the model."""

    def parts(self) -> terminal.Parts:
        return factorial.parts(self)


class Simulation(Shown, Scores):
    """Each method's error rate, power and bias on the user's history."""

    def parts(self) -> terminal.Parts:
        return simulation.parts(self)

    def to_pandas(self) -> Any:
        """The scores as a pandas frame, with a row per metric and method."""
        return as_frame(self.to_dict()["methods"])


class Schedule(Shown, Windows):
    """The arm of every region in every window."""

    def parts(self) -> terminal.Parts:
        return schedule.parts(self)

    def to_pandas(self) -> Any:
        """A pandas frame of region, start, end and arm, in the experiment's time zone."""
        import pandas

        frame = as_frame(self.to_dict()["schedule"])
        for name in ("start", "end"):
            frame[name] = pandas.to_datetime(frame[name], utc=True).dt.tz_convert(self.timezone)
        return frame
