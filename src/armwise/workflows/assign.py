"""The `assign` command, and what a design gives it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from armwise.errors import ArmwiseError
from armwise.spec.file import as_toml
from armwise.spec.inputs import Inputs
from armwise.text import quoted

if TYPE_CHECKING:
    from armwise.io.overwrite import Output


class DesignAssignment:
    """How one experiment draws its arms. A subclass gives `output` and `draw`.

    A service keeps one instance for all its lookups, so those may cache what they need.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.spec = inputs, inputs.spec

    def output(self, units: object) -> "Output":
        """The kind of table that `draw` writes, which decides what it may replace."""
        raise NotImplementedError

    def draw(self, units: object, path: Path | None, force: bool) -> Any:
        """Draw the arms, write them to `path` if there is one, and return the result.

        Without `force`, an existing table must keep every arm that it holds.
        """
        raise NotImplementedError

    def arm_for(self, unit: object, first_exposed: object) -> str | None:
        """One unit's arm, or None if it is not enrolled."""
        raise ArmwiseError("This design cannot assign one unit at a time. Use assign.")

    def levels_for(self, unit: object) -> dict[str, str] | None:
        """One unit's level of each factor, or None if it is not enrolled."""
        raise ArmwiseError("levels_for needs a factorial design, with [factors]. Use arm_for.")

    def stored_schedule(self) -> Any:
        """The schedule that an earlier `draw` wrote."""
        raise ArmwiseError("This design assigns units, and has no schedule. Use arm_for.")

    def require_name(self) -> None:
        """Refuse to salt a draw with a default name, which could change or be shared."""
        if "name" in self.spec.model_fields_set:
            return
        line, file = as_toml({"name": self.spec.name}).strip(), self.inputs.file
        where = f"as the first line of {quoted(file.name)}" if file else "to Experiment()"
        raise ArmwiseError(
            "The experiment needs a name, which salts the draw. Give a new test one that no other "
            f"has. If arms have been drawn already, keep every one by adding this {where}:",
            line if file else line.replace(" = ", "=", 1),
        )


def assign(
    assignment: DesignAssignment, units: object, out: str | PathLike[str] | None, force: bool
) -> Any:
    """Draw the arms. `out` is checked first, and locked while it is compared and written."""
    # Imported on use, so that a service that only calls arm_for loads no engine.
    from armwise.io.overwrite import output_path
    from armwise.io.writing import sole_writer

    if out is None:
        return assignment.draw(units, None, force)
    inputs, output = assignment.inputs, assignment.output(units)
    path = output_path(out, output, inputs.spec, inputs.home, inputs.other_files(units), force)
    with sole_writer(path):
        return assignment.draw(units, path, force)
