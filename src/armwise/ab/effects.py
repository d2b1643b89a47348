"""Each arm's effect on each metric, by the chosen method."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from armwise.common.effects import blank_effect, with_figures, without_figures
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


def effects_on(
    name: str,
    spec: ExperimentSpec,
    summary: Summary,
    arms: Sequence[str],
    method: str,
    left_out: Sequence[str] = (),
) -> list[Effect]:
    cells, effects = summary.cells, []
    for index, arm in enumerate(arms[1:], 1):
        effect = replace(
            blank_effect(name, spec.metrics[name], arm, method),
            control_units=cells.units(CONTROL),
            arm_units=cells.units(index),
            control_value=plain_value(cells, CONTROL),
            arm_value=plain_value(cells, index),
        )
        try:
            comparison = METHODS[method](summary, index)
            effects.append(with_figures(effect, comparison, spec.analysis.alpha, left_out))
        except NotEstimableError as error:
            effects.append(without_figures(effect, error, left_out))
    return effects
