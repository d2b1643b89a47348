"""Assigning units to arms: one at a time by hash, or a whole list at once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armwise.designs.units.assignment_result import DesignArm
from armwise.designs.units.hashing import Assigner
from armwise.errors import ArmwiseError
from armwise.reduce.arms import planned_weights
from armwise.workflows.assign import DesignAssignment

if TYPE_CHECKING:
    from armwise.io.overwrite import Output


class UnitAssignment(DesignAssignment):
    """Assigns units to the arms of [split]. Tables are imported on use, to keep `arm_for` light."""

    def weights(self) -> dict[str, float]:
        """Each arm's weight before any phase."""
        return planned_weights(self.spec)

    def arms(self) -> Sequence[DesignArm]:
        """The arms as a result lists them."""
        weights = self.weights()
        return [
            DesignArm(arm=name, levels={}, share=weight / sum(weights.values()), held_out=False)
            for name, weight in weights.items()
        ]

    @cached_property
    def assigner(self) -> Assigner:
        self.require_name()
        return Assigner(self.spec, self.weights())

    def arm_for(self, unit: object, first_exposed: object) -> str | None:
        return self.assigner.arm_for(unit, first_exposed)

    def output(self, units: object) -> "Output":
        from armwise.designs.units.unit_table import units_output

        _require_units(units)
        return units_output(self.spec)

    def draw(self, units: object, path: Path | None, force: bool) -> Any:
        from armwise.designs.units.unit_table import assign_units

        _require_units(units)
        return assign_units(self.spec, self.assigner, self.arms(), units, path, force)


def _require_units(units: object) -> None:
    if units is None:
        raise ArmwiseError(
            "An A/B test has nothing to assign without its units. Give a table of them as "
            "--units, or units= in Python; a service calls arm_for(unit) instead."
        )
