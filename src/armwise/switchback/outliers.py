"""The check that no handful of extreme windows decides a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from armwise.common.outliers import outliers_check
from armwise.results.records import Check, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.extremes import REFERENCE, count_extreme
from armwise.switchback.methods import Methods
from armwise.switchback.trial import Trial


def few_windows_decide(
    spec: ExperimentSpec,
    trial: Trial,
    fitted: Mapping[str, Methods],
    effects: Sequence[Effect],
    redo: Callable[[Trial], Sequence[Effect]],
) -> Check | None:
    """`redo` gives the corrected effects of another trial, in the order of `effects`."""
    if not fitted or np.count_nonzero(trial.observed.rows) < REFERENCE:
        return None
    metrics, counts = dict(trial.observed.metrics), {}
    for name, methods in fitted.items():
        # A window may stand out only against what the other windows predict for it.
        for totals in (methods.measure.total, methods.default.unexplained):
            # An empty window has no rows to leave out.
            distance = np.abs(totals) * (trial.observed.rows > 0)
            furthest = np.argsort(-distance, kind="stable")[:REFERENCE]
            # Rare conversions are far from the mean, so a window must be far beyond a single one.
            largest = np.maximum(distance[furthest], metrics[name].is_binary)
            if few := count_extreme(largest, distance @ distance, int((distance > 0).sum())):
                counts[name] = few
                kept = ~np.isin(np.arange(len(distance)), furthest[:few])
                metrics[name] = metrics[name].only(kept)
                break
    fewer = replace(trial, observed=replace(trial.observed, metrics=metrics))
    # A cap is on rows, and so does nothing for a count of them or for ones and zeros.
    can_cap = not any(spec.metrics[name].count or metrics[name].is_binary for name in counts)
    return outliers_check(spec, counts, effects, lambda: redo(fewer), can_cap)
