"""Experiment.assign, and the calls that a service makes for one unit."""

import weakref
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from armwise.api.assigned import AssignmentsView, DesignView
from armwise.api.base import Located, Out
from armwise.api.origin import recorded
from armwise.api.result import ScheduleView
from armwise.designs.factorial.design_result import DesignArm
from armwise.designs.units.hashing import Assigner
from armwise.errors import ArmwiseError
from armwise.spec.file import as_toml
from armwise.text import quoted

if TYPE_CHECKING:
    from armwise.io.overwrite import Output

_Prepared = tuple[Assigner, dict[str, DesignArm]]
# By the experiment's identity: kept on the experiment, it would pass to changed copies.
_PREPARED: dict[int, _Prepared] = {}


class Assigning(Located):
    @recorded("assign")
    def assign(
        self, units: object = None, *, out: Out = None, force: bool = False
    ) -> AssignmentsView | DesignView | ScheduleView:
        """Assign `units` to arms; without them, draw the factorial arms or the schedule.

        `units` is a path, a frame or a list of ids. The table is written to `out` if that is
        given. An existing file is replaced only if the new table extends it, or with `force`.
        Without `out`, a schedule that is already stored is read, and not drawn again.
        """
        from armwise.io.overwrite import output_path
        from armwise.io.writing import sole_writer

        if units is None and self.design == "ab":
            raise ArmwiseError(
                "An A/B test has nothing to assign without its units. Give a table of them as "
                "--units, or units= in Python; a service calls arm_for(unit) instead."
            )
        if out is None:
            return self._assign(units, None, force)
        others = self._other_files(units)
        path = output_path(out, self._output(units), self, self._folder, others, bool(force))
        with sole_writer(path):
            return self._assign(units, path, force)

    def stored_schedule(self) -> ScheduleView:
        """The schedule in the file that `switchback.schedule` names, for a service to look up."""
        from armwise.designs.switchback.assignment import stored

        return ScheduleView(**vars(stored(self, self._folder)))

    def arm_for(self, unit: object, first_exposed: datetime | None = None) -> str | None:
        """The arm that `assign` gives this unit, or None if it is not enrolled.

        `first_exposed` matters only with [[phases]].
        """
        return self._prepared()[0].arm_for(unit, first_exposed)

    def levels_for(self, unit: object) -> dict[str, str] | None:
        """A unit's level of each factor; empty for the control, and None if it is not enrolled."""
        if self.design != "factorial":
            raise ArmwiseError('levels_for needs design = "factorial". Use arm_for.')
        arm = self.arm_for(unit)
        return None if arm is None else dict(self._prepared()[1][arm].levels)

    def _require_name(self) -> None:
        """A default would change with the file's name, or be shared with other experiments."""
        if "name" in self.model_fields_set:
            return
        line = as_toml({"name": self.name}).strip()
        where = f"as the first line of {quoted(self._file[0])}" if self._file else "to Experiment()"
        raise ArmwiseError(
            "The experiment needs a name, which salts the draw. Give a new test one that no other "
            f"has. If arms have been drawn already, keep every one by adding this {where}:",
            line if self._file else line.replace(" = ", "=", 1),
        )

    def _assign(
        self, units: object, path: Path | None, force: bool
    ) -> AssignmentsView | DesignView | ScheduleView:
        if units is not None:
            return self._assign_units(units, path, force)
        if self.design == "factorial":
            from armwise.designs.factorial.assignment import assign_arms

            _PREPARED.pop(id(self), None)
            return DesignView(**vars(assign_arms(self._inputs(), path, force)))
        from armwise.designs.switchback.assignment import assign, is_stored, save

        if path is None and is_stored(self, self._folder):
            return self.stored_schedule()
        self._require_name()
        windows = assign(self, self._folder)
        if path:
            save(windows, self, path, force)
        return ScheduleView(**vars(windows))

    def _output(self, units: object) -> "Output":
        from armwise.designs.factorial.arms import arms_output
        from armwise.designs.switchback.assignment import SCHEDULE
        from armwise.designs.units.assignment import units_output

        if units is not None:
            return units_output(self)
        return arms_output(self) if self.design == "factorial" else SCHEDULE

    def _assign_units(self, units: object, path: Path | None, force: bool) -> AssignmentsView:
        from armwise.designs.units.assignment import allocate

        if self.design != "factorial":
            assigner, arms = self._prepared()
            found = allocate(self, list(arms.values()), assigner, units, path, force)
            return AssignmentsView.of(found.summary, found.columns)
        from armwise.designs.factorial.assignment import assign_arms

        self._require_name()
        design = assign_arms(self._inputs(), None, force)
        assigner = Assigner(self, {arm.arm: arm.share for arm in design.arms})
        found = allocate(self, design.arms, assigner, units, path, force)
        notes = found.summary.notes
        if design.construction != "stored":
            notes += (
                "The arms are not stored. Write them with --out and no --units, and name that "
                "file as factorial.table, so that the analysis knows their shares.",
            )
        summary = replace(found.summary, aliases=design.aliases, notes=notes)
        return AssignmentsView.of(summary, found.columns)

    def _prepared(self) -> _Prepared:
        if (prepared := _PREPARED.get(id(self))) is None:
            prepared = _PREPARED[id(self)] = self._prepare()
            weakref.finalize(self, _PREPARED.pop, id(self), None)
        return prepared

    def _prepare(self) -> _Prepared:
        if self.design == "switchback":
            raise ArmwiseError(
                "A switchback assigns regions and windows, not units. Draw its schedule with "
                "assign alone, and look up an arm with stored_schedule().arm_at(region, time)."
            )
        self._require_name()
        if self.design == "factorial":
            from armwise.designs.factorial.assignment import arm_record, planned_arms

            arms = {arm.name: arm_record(self, arm) for arm in planned_arms(self._inputs())}
            return Assigner(self, {name: arm.share for name, arm in arms.items()}), arms
        from armwise.reduce.arms import planned_weights

        weights = planned_weights(self)
        return Assigner(self, weights), {
            name: DesignArm(
                arm=name, levels={}, share=weight / sum(weights.values()), held_out=False
            )
            for name, weight in weights.items()
        }
