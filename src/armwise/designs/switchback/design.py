"""The switchback, as the commands see it."""

from typing import Any

from armwise.designs.base import ExperimentDesign


class SwitchbackDesign(ExperimentDesign):
    name = "switchback"
    title = "switchback"

    def analysis(self) -> Any:
        from armwise.designs.switchback.analysis import SwitchbackAnalysis

        return SwitchbackAnalysis(self.inputs)

    def simulator(self) -> Any:
        from armwise.designs.switchback.simulation import SwitchbackSimulator

        return SwitchbackSimulator(self.inputs)

    def power_model(self) -> Any:
        from armwise.designs.switchback.planning.plan import SwitchbackPowerModel

        return SwitchbackPowerModel(self.inputs)

    def forecast_model(self) -> Any:
        from armwise.designs.switchback.forecasting import SwitchbackForecastModel

        return SwitchbackForecastModel(self.inputs)

    def assignment(self) -> Any:
        from armwise.designs.switchback.assignment import SwitchbackAssignment

        return SwitchbackAssignment(self.inputs)
