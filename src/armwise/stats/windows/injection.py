"""Adding a known effect to history. Every shape changes the per-row value by `effect` at launch."""

from dataclasses import replace

import numpy as np

from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.stats.windows.measures import Measure
from armwise.stats.windows.panel import Runs

SHAPES = ("constant", "normal", "relative", "load", "carryover")


def inject(
    measure: Measure, runs: Runs, rows: Floats, effect: float, shape: str, rng: np.random.Generator
) -> Runs:
    """Give every arm but the control the effect. `rows` is each unit's load."""
    panel, treated = measure.panel, (runs.arms > 0).astype(float)
    size = panel.size
    if shape == "relative":
        if not measure.level:
            raise NotEstimableError("A relative effect needs a metric whose value is not zero.")
        factor = 1 + effect / measure.level * treated
        total = factor * runs.total + effect * treated * size
        products = factor[:, :, None] * runs.products
        return replace(runs, total=total, squares=factor**2 * runs.squares, products=products)
    if shape == "load":
        treated *= rows * size.sum() / (rows @ size)
    if shape == "carryover":
        previous = panel.layout.previous
        treated = (treated + treated[:, previous] * (previous >= 0)) / 2
    runs = replace(runs, total=runs.total + effect * treated * size)
    if shape != "normal":
        return runs
    # Each row's effect has the standard deviation |effect|. These are its exact sums per unit.
    noise = abs(effect) * treated * rng.normal(size=(2, *treated.shape))
    along = np.sqrt(runs.squares) + noise[1] * (panel.within_df > 0)
    across = (
        effect**2
        * treated
        * 2
        * rng.gamma(np.maximum(panel.within_df - 1, 0) / 2, size=treated.shape)
    )
    return replace(runs, total=runs.total + noise[0] * np.sqrt(size), squares=along**2 + across)
