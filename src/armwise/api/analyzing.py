"""Experiment.analyze"""

from armwise.api.base import EventTables, Located
from armwise.api.result import FactorialResult, Result


class Analyzing(Located):
    def analyze(
        self, data: object = None, *, method: str = "adjusted", events: EventTables = None
    ) -> Result:
        """Run the health checks, estimate the effects and give a verdict.

        `data` is a path, a glob, or a pandas, Polars, Arrow or DuckDB table; by default,
        `data.source`. `events` maps the name of an event table to the same.
        """
        inputs = self._inputs(events, source=data)
        # Designs are imported on use, so that loading a file needs no numerical library.
        if self.design == "switchback":
            from armwise.switchback.analyze import analyze as analyze_switchback

            return Result(**vars(analyze_switchback(inputs, str(method))))
        if self.design == "factorial":
            from armwise.factorial.analyze import analyze as analyze_factorial

            return FactorialResult(**vars(analyze_factorial(inputs, str(method))))
        from armwise.ab.analyze import analyze

        return Result(**vars(analyze(inputs, str(method))))
