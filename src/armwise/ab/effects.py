"""Each arm's effect on each metric, by the chosen method."""

from collections.abc import Callable, Sequence

from armwise.common.effects import blank_effect, compared, declined
from armwise.data.summaries import Summary
from armwise.results.records import Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.adjusted import adjusted
from armwise.stats.classic import cuped, linearized, welch
from armwise.stats.comparison import Comparison, plain_value
from armwise.stats.inference import NotEstimableError

CONTROL = 0  # its position among the arms

METHODS: dict[str, Callable[[Summary, int], Comparison]] = {
    "adjusted": lambda summary, arm: adjusted(summary.cells, arm, CONTROL, summary.skew_from),
    "welch": lambda summary, arm: welch(summary.cells, arm, CONTROL),
    "cuped": lambda summary, arm: cuped(summary.cells, arm, CONTROL),
    "linearized": lambda summary, arm: linearized(summary.cells, arm, CONTROL),
}
WITHOUT_COVARIATES = ("welch", "linearized")


def effects_on(
    name: str, spec: ExperimentSpec, summary: Summary, arms: Sequence[str], method: str
) -> list[Effect]:
    cells, effects = summary.cells, []
    for index, arm in enumerate(arms[1:], 1):
        pair = index, CONTROL
        sizes, values = list(map(cells.units, pair)), [plain_value(cells, at) for at in pair]
        effect = blank_effect(name, spec.metrics[name], arm, method, sizes, values)
        try:
            effects.append(compared(effect, METHODS[method](summary, index), spec.analysis.alpha))
        except NotEstimableError as error:
            effects.append(declined(effect, error))
    return effects
