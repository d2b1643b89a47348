"""Each arm's effect on a user's own statistic."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from armwise.ab.inferred import resampled, resampler_of
from armwise.common.effects import (
    blank_effect,
    declined,
    with_notes,
)
from armwise.data import sampling
from armwise.data.arm_rows import MetricRows
from armwise.data.units import Units
from armwise.errors import ArmwiseError
from armwise.results.records import Arm, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.resampling.parts import InParts
from armwise.stats.resampling.statistic import ArmRows, Resamplable, statistic_bootstrap
from armwise.text import quoted


def statistic_effects(
    name: str,
    function: Callable[..., float],
    spec: ExperimentSpec,
    units: Units,
    arms: Sequence[Arm],
) -> list[Effect]:
    rows = MetricRows.of(units, units.row_values[name])
    samples = [_sample(_checked(name, function), rows, arm.arm, spec.seed) for arm in arms]
    values = [_value(name, sample) for sample in samples]

    def effect_of(arm: int) -> Effect:
        pair = samples[arm], samples[0]
        sizes = [sample.units for sample in pair]
        effect = blank_effect(
            name, spec.metrics[name], arms[arm].arm, "bootstrap", sizes, [values[arm], values[0]]
        )
        try:
            bootstrap = statistic_bootstrap(pair, [resampler_of(spec, arm), resampler_of(spec, 0)])
        except NotEstimableError as error:
            return declined(effect, error)
        return resampled(effect, bootstrap, spec.analysis.alpha)

    notes = ["A statistic is not adjusted for strata."] * bool(spec.data.strata)
    if any(isinstance(sample, InParts) for sample in samples):
        notes.append(
            f"An arm has more than {sampling.MOST_UNITS:,} rows, so its value is the mean of the "
            "statistic over random parts that together hold all its units."
        )
    return [with_notes(effect_of(arm), *notes) for arm in range(1, len(arms))]


def _sample(function: Callable[..., float], rows: MetricRows, arm: str, seed: int) -> Resamplable:
    count, units = rows.size(arm)
    most = sampling.MOST_UNITS
    parts = min(math.ceil(count / most), units // (sampling.LEAST_SHARE * most))
    if parts > 1:
        return InParts(function, units, partial(rows.parts, arm, units / parts, f"part:{seed}"))
    nothing = (np.empty(0),) * len(rows.values), np.empty(0, np.intp)
    return ArmRows(function, *next(rows.parts(arm, units, None), nothing))


def _value(name: str, sample: Resamplable) -> float | None:
    if sample.units < 2 or not math.isfinite(value := sample.value()):
        return None
    if value and math.isclose(sample.value(copies=2), 2 * value):
        raise ArmwiseError(
            f"The function of metrics.{name} doubles when the rows do, so the larger arm would "
            "win. Return an average, or use armwise.sum for a total per unit."
        )
    return value


def _checked(name: str, function: Callable[..., float]) -> Callable[..., float]:
    def checked(*columns: Floats) -> float:
        try:
            # An undefined value is counted and reported, so NumPy need not warn of each.
            with np.errstate(all="ignore"):
                return float(function(*columns))
        except ZeroDivisionError:
            return math.nan
        except Exception as error:
            raise ArmwiseError(
                f"The function of metrics.{name} failed with {type(error).__name__}: "
                f"{quoted(error)}. It must take an array for each column and return one number."
            ) from error

    return checked
