"""A simulation's options and its scores, for every design."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, cast

import numpy as np

from armwise.errors import ArmwiseError
from armwise.results.simulation import Histograms, Score
from armwise.spec.inputs import require_choice, whole_number
from armwise.spec.limits import LARGEST
from armwise.spec.metric import Metric
from armwise.stats.moments import Floats

_MOST_RUNS = 100_000
_P_BINS, _ESTIMATE_BINS = 20, 30
ONE_LOOK = "The test is sequential. Each run is one look at it, at this size."


@dataclass(frozen=True)
class SimulationOptions:
    runs: int
    effect: float | None
    methods: Sequence[str]
    shape: str
    progress: Callable[[float], None]

    def part(self, done: int, parts: int) -> "SimulationOptions":
        """The options for one of several equal steps, whose progress adds to the whole."""
        return replace(self, progress=lambda share: self.progress((done + share) / parts))


def checked(
    options: SimulationOptions,
    design: str,
    shapes: Collection[str],
    usual: Sequence[str],
    on_request: Sequence[str] = (),
) -> SimulationOptions:
    """The options as plain numbers, with "all" spelled out as the `usual` methods."""
    require_choice(options.shape, shapes, "a shape of effect")
    runs = whole_number("runs", options.runs, 2, _MOST_RUNS)
    for name in options.methods:
        require_choice(name, [*usual, *on_request, "all"], f"{design} method")
    names = [one for name in options.methods for one in (usual if name == "all" else [name])]
    methods = list(dict.fromkeys(names or usual))
    return replace(options, runs=runs, effect=as_effect(options.effect), methods=methods)


def as_effect(value: object) -> float | None:
    if value is None:
        return None
    # Compared before it is converted, as a whole number can be too large for a float.
    is_usual = isinstance(value, Real) and abs(cast(float, value)) <= LARGEST
    if isinstance(value, bool) or not is_usual:
        raise ArmwiseError(f"effect is {value!r}. Use a number in the metric's units.")
    return float(cast(float, value))


def planned_effect(metric: Metric, level: float) -> float | None:
    """The metric's smallest gain that matters, with its sign."""
    size = metric.mde_at(level)
    return size and metric.direction * size


def scored(score: Score, outcomes: Floats, alpha: float, relative_time: float) -> Score:
    """`outcomes` is (scenarios, 3, runs): the estimate, its p-value, and 1 if the truth is covered.

    The first scenario has no effect, and the last has the injected one, if there is one.
    """
    outcomes = outcomes[:, :, np.isfinite(outcomes).all(axis=(0, 1))]
    runs = outcomes.shape[2]
    if runs < 2:
        return replace(score, note="The method gives no result on this history.")
    (null, null_p, _), (estimates, p_values, covered) = outcomes[0], outcomes[-1]

    def mean(key: str, values: Floats) -> dict[str, float]:
        return {key: float(values.mean()), f"{key}_error": float(values.std() / np.sqrt(runs))}

    figures: dict[str, Any] = mean("false_positive_rate", 1.0 * (null_p < alpha))
    figures |= mean("bias", estimates - (score.effect or 0.0)) | mean("coverage", covered)
    if score.effect:
        # A clear result in the wrong direction is no success.
        figures |= mean("power", 1.0 * ((p_values < alpha) & (estimates * score.effect > 0)))
    std_dev = float(null.std(ddof=1))
    squares = mean("squares", (null - null.mean()) ** 2)
    figures |= {"std_dev": std_dev, "std_dev_error": squares["squares_error"] / (2 * std_dev or 1)}
    no_power = "There is no power without an effect: pass one, or set the metric's mde."
    note = None if score.effect else no_power
    figures["histograms"] = _histograms(outcomes[[0, -1]] if score.effect else outcomes[:1])
    return replace(score, **figures, runs=runs, relative_time=relative_time, note=note)


def _histograms(outcomes: Floats) -> Histograms:
    def counts(values: Floats, edges: Floats) -> list[tuple[int, ...]]:
        within = np.clip(values, edges[0], edges[-1])
        return [*(tuple(np.histogram(own, edges)[0].tolist()) for own in within), ()]

    low, high = np.quantile(outcomes[:, 0], [0.002, 0.998])
    edges = np.linspace(low, high if high > low else low + 1, _ESTIMATE_BINS + 1)
    null_p, p_values, *_ = counts(outcomes[:, 1], np.linspace(0, 1, _P_BINS + 1))
    null, estimates, *_ = counts(outcomes[:, 0], edges)
    return Histograms(
        null_p_values=null_p,
        p_values=p_values,
        bin_edges=tuple(edges.tolist()),
        null_estimates=null,
        estimates=estimates,
    )
