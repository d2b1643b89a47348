"""The A/B test, as the commands see it."""

from typing import Any

from armwise.designs.base import ExperimentDesign


class ABDesign(ExperimentDesign):
    name = "ab"
    title = "A/B test"

    def analysis(self) -> Any:
        from armwise.designs.ab.analysis import ABAnalysis

        return ABAnalysis(self.inputs)

    def simulator(self) -> Any:
        from armwise.designs.ab.simulation import ABSimulator

        return ABSimulator(self.inputs)

    def power_model(self) -> Any:
        from armwise.designs.ab.planning import ABPowerModel

        return ABPowerModel(self.inputs)

    def forecast_model(self) -> Any:
        from armwise.designs.ab.forecasting import ABForecastModel

        return ABForecastModel(self.inputs)

    def assignment(self) -> Any:
        from armwise.designs.ab.assignment import ABAssignment

        return ABAssignment(self.inputs)
