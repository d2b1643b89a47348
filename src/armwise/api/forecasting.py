"""Experiment.forecast"""

from datetime import date
from typing import Any, ClassVar

from armwise.api.base import EventTables, Located, Progress
from armwise.api.origin import recorded
from armwise.api.result import BaseResult, Tables
from armwise.render.terminal import Parts
from armwise.results import forecast_report as report
from armwise.results.forecast import Forecast
from armwise.results.tables import Rows


class ForecastView(BaseResult, Forecast):
    """Traffic and metrics over the coming days, and where a running test is heading."""

    _tables: ClassVar[Tables] = {
        "forecast": Rows("series.forecast", "name kind model"),
        "past": Rows("series.past", "name kind"),
        "candidates": Rows("series.candidates", "name kind"),
        "projected_effects": Rows("projection.projected_effects"),
    }

    def parts(self) -> Parts:
        return report.parts(self)

    def _frame(self, name: str) -> Any:
        frame = super()._frame(name)
        columns = ["name", "kind", "model", "date", "value", "low", "high"]
        return frame.reindex(columns=columns) if name == "forecast" else frame


class Forecasting(Located):
    @recorded("forecast")
    def forecast(
        self,
        history: object = None,
        *,
        data: object = None,
        days: int = 28,
        until: date | str | None = None,
        missing_days: str = "error",
        events: EventTables = None,
        progress: Progress = None,
    ) -> ForecastView:
        """Forecast daily traffic and metrics, and project a running test to its planned end.

        `history` and `data` stand in for `data.history` and `data.source`. `until` is a running
        test's last day. `missing_days` is "error", "skip" or "zero". `progress` is called with
        the share that is done.
        """
        from armwise.workflows.forecast.forecast import ForecastOptions, forecast

        options = ForecastOptions(days, until, missing_days, progress or (lambda share: None))
        inputs = self._inputs(events, history=history, source=data)
        return ForecastView(**vars(forecast(inputs, options)))
