"""An A/A check of the planned design: how often the default finds an effect in the history."""

from contextlib import suppress

import numpy as np
from scipy.special import bdtrc

from armwise.common.checks import bonferroni
from armwise.planning.switchback.bench import Bench
from armwise.planning.switchback.designs import Design
from armwise.planning.switchback.slices import Cut
from armwise.results.records import Check, status_of
from armwise.stats.inference import NotEstimableError
from armwise.stats.moments import Floats
from armwise.switchback.methods import DEFAULT, Methods
from armwise.text import counted, joined

# A test holds its error rate better the larger it is, so beyond this a shorter one stands in.
_MOST_UNITS = 5_000
_UNITS_DRAWN, _FEWEST_RUNS, _MOST_RUNS, _RUNS_AT_ONCE = 1_000_000, 200, 1_000, 100
_MOST_METRICS, _MOST_STRETCHES = 3, 4


def error_rate(bench: Bench, design: Design, names: list[str], days: int) -> Check:
    """On the latest stretches of the history that are as long as the test."""
    alpha, known = bench.spec.analysis.alpha, bench.slices.period.days
    per_day, names = design.per_day * bench.slices.regions, names[:_MOST_METRICS]
    days = max(min(days, known, int(_MOST_UNITS / per_day)), design.window.days, 1)
    stops = range(known, days - 1, -days)[:_MOST_STRETCHES]
    cuts = [bench.slices.cut(design, range(stop - days, stop)) for stop in stops]
    runs = np.clip(_UNITS_DRAWN / (per_day * days * len(names)), _FEWEST_RUNS, _MOST_RUNS)
    each = int(round(runs, -2)) // len(cuts)
    found = {name: _p_values(bench, design, name, cuts, each) for name in names}
    tests = f"{each * len(cuts):,} A/A tests of {counted(days, 'day')} from the history"
    if failed := [name for name in names if 2 * len(found[name]) < each * len(cuts)]:
        message = (
            f"Most of {tests} gave no result for {joined(failed)}. The test has too few units "
            "for it: run it for longer."
        )
        return Check("error_rate", "warn", message)
    tails = (bdtrc(np.sum(own < alpha) - 1, len(own), alpha) for own in found.values())
    p_value = bonferroni(float(min(tails)), len(names))
    rates = joined(f"{np.mean(own < alpha):.1%} for {name}" for name, own in found.items())
    message = f"In {tests}, false positives were {rates}"
    if status_of(p_value) == "pass":
        message += f", which fits {100 * alpha:g}%."
    else:
        message += (
            f". The method does not hold its {100 * alpha:g}% here. Split more evenly, cap the "
            "metric or run for longer, and compare the methods with armwise simulate."
        )
    return Check("error_rate", status_of(p_value), message, p_value)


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
