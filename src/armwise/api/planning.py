"""Experiment.plan and Experiment.simulate"""

from collections.abc import Sequence

from armwise.api.base import Located, Progress
from armwise.api.result import Simulation
from armwise.errors import ArmwiseError


class Planning(Located):
    def simulate(
        self,
        history: object = None,
        *,
        runs: int = 1_000,
        effect: float | None = None,
        shape: str = "constant",
        methods: str | Sequence[str] | None = None,
        progress: Progress = None,
    ) -> Simulation:
        """Redraw the schedule on history, with and without an effect, and score each method.

        `effect` is in the metric's units; by default its `mde`. `progress` is called with the
        share that is done.
        """
        if self.design != "switchback":
            raise ArmwiseError(f'simulate is not supported yet for design = "{self.design}".')
        from armwise.switchback.simulate import Options, simulate

        names = (
            [name.strip() for name in methods.split(",")] if isinstance(methods, str) else methods
        )
        options = Options(runs, effect, names, str(shape), progress or (lambda share: None))
        where = self._inputs(history=history).history
        return Simulation(**vars(simulate(self, where.source, where.folder, options)))
