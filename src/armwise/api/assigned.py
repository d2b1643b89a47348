"""What assign returns for A/B and factorial experiments."""

from collections.abc import Mapping
from typing import Any, ClassVar

from armwise.api.result import BaseResult, Tables
from armwise.designs.factorial import design_result
from armwise.designs.factorial.design_result import Design
from armwise.designs.units import assignment_result
from armwise.designs.units.assignment_result import Assignments
from armwise.render import terminal
from armwise.results.tables import Rows


class DesignView(BaseResult, Design):
    """A factorial experiment's arms, and what they can tell apart."""

    _tables: ClassVar[Tables] = {
        "arms": Rows("arms"),
        "aliases": Rows("aliases"),
    }

    def parts(self) -> terminal.Parts:
        return design_result.parts(self)

    def _frame(self, name: str) -> Any:
        """The arms table: arm, a column per factor, share and held_out."""
        import pandas

        if name != "arms":
            return super()._frame(name)
        factors = next(arm.levels for arm in self.arms if arm.levels)
        return pandas.DataFrame(
            [(a.arm, *map(a.levels.get, factors), a.share, a.held_out) for a in self.arms],
            columns=["arm", *factors, "share", "held_out"],
        )


class AssignmentsView(BaseResult, Assignments):
    """The arm of each enrolled unit. Printed, or as a document, it gives each arm's count."""

    _columns: Mapping[str, Any]

    @classmethod
    def of(cls, summary: Assignments, columns: Mapping[str, Any]) -> "AssignmentsView":
        result = cls(**vars(summary) | {"columns": columns})
        # No field, so that a million rows stay out of the document.
        object.__setattr__(result, "_columns", columns)
        return result

    _tables: ClassVar[Tables] = {
        "units": Rows("units"),
        "arms": Rows("arms"),
    }

    def parts(self) -> terminal.Parts:
        return assignment_result.parts(self)

    def _frame(self, name: str) -> Any:
        """A row per enrolled unit: its id, its arm, and any factors and strata."""
        import pandas

        return pandas.DataFrame(dict(self._columns)) if name == "units" else super()._frame(name)
