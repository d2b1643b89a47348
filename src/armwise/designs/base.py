"""The protocol that every design implements."""

from dataclasses import dataclass
from typing import Any, ClassVar

from armwise.errors import ArmwiseError
from armwise.spec.inputs import Inputs


@dataclass(frozen=True)
class ExperimentDesign:
    """A way to randomise, applied to one experiment's settings and tables."""

    name: ClassVar[str]  # as an experiment file writes it
    title: ClassVar[str]  # as a sentence names it

    inputs: Inputs

    def analysis(self) -> Any:
        """How `analyze` reads this design's data, and estimates its effects."""
        raise self._lacks("analyze")

    def simulator(self) -> Any:
        """How `simulate` draws experiments from the history."""
        raise self._lacks("simulate")

    def power_model(self) -> Any:
        """How `plan` gets the power at any size."""
        raise self._lacks("plan")

    def forecast_model(self) -> Any:
        """How `forecast` reads the tables, and carries a running test on."""
        raise self._lacks("forecast")

    def assignment(self) -> Any:
        """How `assign` draws arms."""
        raise self._lacks("assign")

    def open_population(self) -> Any:
        """A context manager that reads the units, for designs that randomise them."""
        raise self._lacks("policy")

    def _lacks(self, command: str) -> ArmwiseError:
        return ArmwiseError(f'armwise {command} does not support design = "{self.name}".')
