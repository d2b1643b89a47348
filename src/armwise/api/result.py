"""An analysis that can show itself."""

from dataclasses import asdict
from typing import Any

from armwise.report import terminal
from armwise.results.records import Analysis


class Result(Analysis):
    """The effects, checks and verdict of an analysis. Print it to read it."""

    def __repr__(self) -> str:
        return terminal.as_text(self)

    def to_pandas(self) -> Any:
        """The effects as a pandas frame, with a row per metric and arm."""
        import pandas

        return pandas.DataFrame([asdict(effect) for effect in self.effects])
