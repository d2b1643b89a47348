"""The factorial experiment, as the commands see it."""

from typing import Any

from armwise.designs.base import ExperimentDesign


class FactorialDesign(ExperimentDesign):
    name = "factorial"
    title = "factorial experiment"

    def analysis(self) -> Any:
        from armwise.designs.factorial.analysis import FactorialAnalysis

        return FactorialAnalysis(self.inputs)

    def simulator(self) -> Any:
        from armwise.designs.factorial.simulation import FactorialSimulator

        return FactorialSimulator(self.inputs)

    def power_model(self) -> Any:
        from armwise.designs.factorial.planning import FactorialPowerModel

        return FactorialPowerModel(self.inputs)

    def forecast_model(self) -> Any:
        from armwise.designs.factorial.forecasting import FactorialForecastModel

        return FactorialForecastModel(self.inputs)

    def assignment(self) -> Any:
        from armwise.designs.factorial.assignment import FactorialAssignment

        return FactorialAssignment(self.inputs)
