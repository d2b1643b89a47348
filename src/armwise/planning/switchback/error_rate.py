"""An A/A check of the planned design: how often the default finds an effect in the history."""

from contextlib import suppress

import numpy as np

from armwise.common.effects import DEFAULT
from armwise.planning.error_check import FEWEST_RUNS, MOST_METRICS, MOST_RUNS, error_check
from armwise.planning.switchback.bench import Bench
from armwise.planning.switchback.designs import Design
from armwise.planning.switchback.slices import Cut
from armwise.results.records import Check
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.switchback.methods import Methods
from armwise.text import counted

# A test holds its error rate better the larger it is, so beyond this a shorter one stands in.
_MOST_UNITS = 5_000
_UNITS_DRAWN, _RUNS_AT_ONCE, _MOST_STRETCHES = 1_000_000, 100, 4


def error_rate(bench: Bench, design: Design, names: list[str], days: int) -> Check:
    """On the latest stretches of the history that are as long as the test."""
    alpha, known = bench.spec.analysis.alpha, bench.slices.period.days
    per_day, names = design.per_day * bench.slices.regions, names[:MOST_METRICS]
    days = max(min(days, known, int(_MOST_UNITS / per_day)), design.window.days, 1)
    stops = range(known, days - 1, -days)[:_MOST_STRETCHES]
    cuts = [bench.slices.cut(design, range(stop - days, stop)) for stop in stops]
    runs = np.clip(_UNITS_DRAWN / (per_day * days * len(names)), FEWEST_RUNS, MOST_RUNS)
    each = int(round(runs, -2)) // len(cuts)
    found = {name: _p_values(bench, design, name, cuts, each) for name in names}
    counts = {name: (int(np.sum(own < alpha)), len(own)) for name, own in found.items()}
    return error_check(counts, each * len(cuts), alpha, counted(days, "day"), "run for longer")


def _p_values(bench: Bench, design: Design, name: str, cuts: list[Cut], runs: int) -> Floats:
    seed, found = bench.spec.seed, [np.zeros(0)]
    rng = np.random.default_rng([seed, 3])
    for cut in cuts:
        with suppress(NotEstimableError):
            measure, randomizer = bench.measure(name, cut), bench.randomizer(design, cut)
            methods = Methods(bench.spec, measure, np.ones(len(measure.total), bool), randomizer)
            arms = randomizer.draw_analysable(rng, runs, measure.panel.filled)
            for start in range(0, len(arms), _RUNS_AT_ONCE):
                batch = measure.under(arms[start : start + _RUNS_AT_ONCE], len(randomizer.shares))
                fit = methods.run(DEFAULT, batch, seed)[bench.layout.comparisons[0].position - 1]
                found.append(fit.p_value())
    p_values = np.concatenate(found)
    return np.asarray(p_values[np.isfinite(p_values)])
