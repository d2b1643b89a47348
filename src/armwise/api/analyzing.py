"""Experiment.analyze"""

from armwise.api.base import EventTables, Located
from armwise.api.origin import recorded
from armwise.api.result import FactorialResultView, ResultView, SwitchbackResultView
from armwise.errors import ArmwiseError


class Analyzing(Located):
    @recorded("analyze")
    def analyze(
        self,
        data: object = None,
        *,
        method: str = "adjusted",
        events: EventTables = None,
        summary: object = None,
    ) -> ResultView:
        """Run the health checks, estimate the effects and give a verdict.

        `data` is a path, a glob, a pandas, Polars, Arrow, DuckDB or Spark table, or a dict like
        `{"postgres": address, "table": name}`; by default, `data.source`. `events` maps the name
        of an event table to the same, and `summary` stands in for `data.summary`.
        """
        inputs, method = self._inputs(events, source=data, summary=summary), str(method)
        # Designs are imported on use, so that loading a file needs no numerical library.
        if summary is not None or (data is None and self.data.summary):
            if self.design != "ab" or data is not None:
                raise ArmwiseError("A summary stands in for the rows of an A/B test. Give one.")
            from armwise.designs.ab.summary import analyze as analyze_summary

            return ResultView(**vars(analyze_summary(inputs, method)))
        if self.design == "switchback":
            from armwise.designs.switchback.analysis import analyze as analyze_switchback

            return SwitchbackResultView(**vars(analyze_switchback(inputs, method)))
        if self.design == "factorial":
            from armwise.designs.factorial.analysis import analyze as analyze_factorial

            return FactorialResultView(**vars(analyze_factorial(inputs, method)))
        from armwise.designs.ab.analysis import analyze

        return ResultView(**vars(analyze(inputs, method)))
