"""Experiment.plan and Experiment.simulate"""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from armwise.api.base import EventTables, Located, Progress
from armwise.api.origin import recorded
from armwise.api.result import BaseResult, SimulationView, Tables
from armwise.designs.switchback.planning import result
from armwise.designs.switchback.planning.result import SwitchbackPlan
from armwise.errors import ArmwiseError
from armwise.render import terminal
from armwise.results import plan_report
from armwise.results.plan import Plan
from armwise.results.tables import Rows


class PlanView(BaseResult, Plan):
    """How large and how long a test must be, and what would shorten it. Print it to read it."""

    _tables: ClassVar[Tables] = {
        "sizes": Rows("sizes"),
        "curve": Rows("curve"),
        "levers": Rows("levers"),
        "arms": Rows("arms"),
        "checks": Rows("checks"),
    }

    def parts(self) -> terminal.Parts:
        return plan_report.parts(self)


class SwitchbackPlanView(PlanView, SwitchbackPlan):
    """A Plan with the window, burn-in and balance to use, and the designs that were compared."""

    _tables: ClassVar[Tables] = {
        **PlanView._tables,
        "designs": Rows("designs"),
        "scenarios": Rows("designs.scenarios", "window burn_in balance"),
    }

    def parts(self) -> terminal.Parts:
        return result.parts(self)


class Planning(Located):
    @recorded("plan")
    def plan(
        self,
        history: object = None,
        *,
        units: int | None = None,
        days: int | None = None,
        effect: float | None = None,
        events: EventTables = None,
    ) -> PlanView:
        """Find the size that an effect needs; or, given `units` or `days`, what those can detect.

        `effect` is in the primary metrics' units; by default their `mde`. `history` and `events`
        are tables as in `analyze`.
        """
        inputs = self._inputs(events, history=history)
        if self.design == "switchback":
            from armwise.designs.switchback.planning.plan import plan as plan_switchback

            return SwitchbackPlanView(**vars(plan_switchback(inputs, units, days, effect)))
        from armwise.designs.units.planning import plan

        return PlanView(**vars(plan(inputs, units, days, effect)))

    @recorded("simulate")
    def simulate(
        self,
        history: object = None,
        *,
        runs: int = 1_000,
        effect: float | None = None,
        shape: str = "constant",
        methods: str | Sequence[str] | None = None,
        units: int | None = None,
        events: EventTables = None,
        progress: Progress = None,
    ) -> SimulationView:
        """Randomise the history again and again, with and without an effect, and score each method.

        `effect` is in the metric's units; by default its `mde`. `units` draws tests of that size
        from the history. `progress` is called with the share that is done.
        """
        from armwise.workflows.simulate import SimulationOptions

        options = SimulationOptions(
            runs, effect, _names(methods), str(shape), progress or (lambda _: None)
        )
        inputs = self._inputs(events, history=history)
        if self.design != "switchback":
            from armwise.designs.units.simulation import simulate

            return SimulationView(**vars(simulate(inputs, options, units)))
        if units is not None:
            raise ArmwiseError("units does not apply to a switchback. Set switchback.days instead.")
        from armwise.designs.switchback.simulation import simulate as simulate_switchback

        return SimulationView(**vars(simulate_switchback(inputs, options)))


def _names(methods: object) -> list[str]:
    names = methods.split(",") if isinstance(methods, str) else () if methods is None else methods
    if not isinstance(names, Iterable):
        raise ArmwiseError(f'methods is {methods!r}. Use their names, such as "adjusted,welch".')
    return [str(name).strip() for name in names]
