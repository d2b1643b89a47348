"""What the plan of a switchback needs, and the settings that do not apply to it."""

from collections.abc import Iterator

from armwise.common.inputs import Inputs
from armwise.common.requirements import require_metrics
from armwise.errors import ArmwiseError
from armwise.planning.traffic import LONGEST
from armwise.spec.experiment import ExperimentSpec


def require_plannable(inputs: Inputs, units: int | None, effect: float | None) -> None:
    spec, has_history = inputs.spec, inputs.history.source is not None
    require_metrics(spec)
    problems = [*_of_options(spec, units, effect), *_of_settings(spec, has_history, effect)]
    if problems:
        raise ArmwiseError(*problems)


def _of_options(spec: ExperimentSpec, units: int | None, effect: float | None) -> Iterator[str]:
    if units is not None:
        yield "units does not apply to a switchback, whose windows decide them. Give days instead."
    if effect == 0:
        yield "effect is 0, which no test can detect. Give the smallest that matters."
    if effect and all(metric.role != "primary" for metric in spec.metrics.values()):
        yield "effect is for the primary metrics, but there is none. Set a margin."


def _of_settings(spec: ExperimentSpec, has_history: bool, effect: float | None) -> Iterator[str]:
    settings, planning = spec.switchback, spec.planning
    if planning.units_per_day is not None:
        yield (
            "planning.units_per_day does not apply to a switchback, whose regions and window "
            "decide its units. Remove it."
        )
    if settings.start and planning.start and settings.start.date() != planning.start.date():
        yield (
            f"planning.start is {planning.start.date()}, but switchback.start is "
            f"{settings.start.date()}. Keep only switchback.start."
        )
    if (settings.days or 0) > LONGEST:
        yield f"switchback.days is {settings.days}, but a plan reaches {LONGEST}. Lower it."
    if settings.window is None and (planning.carryover is None or not has_history):
        yield (
            'switchback.window is missing. Under [switchback], set one such as window = "2h". To '
            "have it chosen, set data.history, and under [planning] how long an arm goes on "
            'acting after a switch, such as carryover = "30m".'
        )
        return
    for name, metric in spec.metrics.items():
        if has_history and (metric.std_dev or metric.baseline is not None):
            yield (
                f"metrics.{name} has a baseline or a std_dev, but a switchback's plan measures "
                "those in the history, for each window. Remove them, or remove data.history."
            )
        is_absolute = metric.mde or metric.margin or (effect and metric.role == "primary")
        if settings.window is None and metric.is_total and is_absolute:
            yield (
                f"metrics.{name} is a total per window, so an effect in its units means nothing "
                "without one. Set the switchback.window that it is meant for, or use relative_mde."
            )
