"""Experiment.plan and Experiment.simulate"""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from armwise.api.base import EventTables, Located, Progress
from armwise.api.origin import recorded
from armwise.api.result import Shown, Simulation, Tables
from armwise.api.tables import Rows
from armwise.errors import ArmwiseError
from armwise.report import plan, switchback_plan, terminal
from armwise.results.plan import Sizing
from armwise.results.switchback_plan import SwitchbackSizing


class Plan(Shown, Sizing):
    """How large and how long a test must be, and what would shorten it. Print it to read it."""

    _tables: ClassVar[Tables] = {
        "sizes": Rows("sizes"),
        "curve": Rows("curve"),
        "levers": Rows("levers"),
        "arms": Rows("arms"),
        "checks": Rows("checks"),
    }

    def parts(self) -> terminal.Parts:
        return plan.parts(self)


class SwitchbackPlan(Plan, SwitchbackSizing):
    """A Plan with the window, burn-in and balance to use, and the designs that were compared."""

    _tables: ClassVar[Tables] = {
        **Plan._tables,
        "designs": Rows("designs"),
        "scenarios": Rows("designs.scenarios", "window burn_in balance"),
    }

    def parts(self) -> terminal.Parts:
        return switchback_plan.parts(self)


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
    ) -> Plan:
        """Find the size that an effect needs; or, given `units` or `days`, what those can detect.

        `effect` is in the primary metrics' units; by default their `mde`. `history` and `events`
        are tables as in `analyze`.
        """
        inputs = self._inputs(events, history=history)
        if self.design == "switchback":
            from armwise.planning.switchback.plan import plan as plan_switchback

            return SwitchbackPlan(**vars(plan_switchback(inputs, units, days, effect)))
        from armwise.planning.plan import plan

        return Plan(**vars(plan(inputs, units, days, effect)))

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
    ) -> Simulation:
        """Randomise the history again and again, with and without an effect, and score each method.

        `effect` is in the metric's units; by default its `mde`. `units` draws tests of that size
        from the history. `progress` is called with the share that is done.
        """
        from armwise.common.scoring import Options

        options = Options(runs, effect, _names(methods), str(shape), progress or (lambda _: None))
        inputs = self._inputs(events, history=history)
        if self.design != "switchback":
            from armwise.planning.simulate import simulate

            return Simulation(**vars(simulate(inputs, options, units)))
        if units is not None:
            raise ArmwiseError("units does not apply to a switchback. Set switchback.days instead.")
        from armwise.switchback.simulate import simulate as simulate_switchback

        return Simulation(**vars(simulate_switchback(inputs, options)))


def _names(methods: object) -> list[str]:
    names = methods.split(",") if isinstance(methods, str) else () if methods is None else methods
    if not isinstance(names, Iterable):
        raise ArmwiseError(f'methods is {methods!r}. Use their names, such as "adjusted,welch".')
    return [str(name).strip() for name in names]
