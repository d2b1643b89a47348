"""The protocol that every design implements."""

from dataclasses import dataclass
from typing import Any, ClassVar

from armwise.spec.inputs import Inputs


@dataclass(frozen=True)
class ExperimentDesign:
    """A way to randomise, applied to one experiment's settings and tables."""

    name: ClassVar[str]  # as an experiment file writes it
    title: ClassVar[str]  # as a sentence names it

    inputs: Inputs

    def analysis(self) -> Any:
        """How `analyze` reads this design's data, and estimates its effects."""
        raise NotImplementedError

    def simulator(self) -> Any:
        """How `simulate` draws experiments from the history."""
        raise NotImplementedError

    def power_model(self) -> Any:
        """How `plan` gets the power at any size."""
        raise NotImplementedError

    def forecast_model(self) -> Any:
        """How `forecast` reads the tables, and carries a running test on."""
        raise NotImplementedError

    def assignment(self) -> Any:
        """How `assign` draws arms."""
        raise NotImplementedError
