"""The switchback default.

Its predictor is tuned on the outcomes, which takes most of its time. Without an effect those are
the same under any schedule, so a market's schedules share one tuning, exactly. With an effect they
share the tuning on its control outcomes, unless the setting is "retuned" for every run.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from support.calibrate.markets import Market, Queue
from support.calibrate.scoring import ALPHA, Outcome, Study

SWITCHBACK = "Switchbacks"
_SCHEDULES_PER_MARKET = 40
_FEWER = 2  # times fewer runs, where each is tuned afresh


def runs_of(market, rows, tuned, arms):
    """These schedules' outcomes, where `tuned` is from the rows' control outcomes."""
    _, measure, known = tuned
    runs = measure.with_arms(np.where(known, arms, -1), 2)
    gains = market.by_slice(rows, rows.gain) / rows.bottom.mean() * market.doses(arms)
    if not gains.any():
        return runs
    return replace(runs, total=runs.total + gains.sum(axis=2), slices=runs.slices + gains)


def _missed(market, tuned, runs, truth, rng):
    default, measure, _ = tuned
    # The interval holds the effects that this p-value does not reject.
    p_value = default.effects(runs, rng.integers(2**32))[0].p_value(truth)
    is_given = market.randomizer.has_enough(runs.arms, measure.panel.filled) & ~np.isnan(p_value)
    return {SWITCHBACK: Outcome(np.where(is_given, p_value < ALPHA, np.nan))}


def _simulate(market, is_retuned, rng, has_effect, count):
    at_once = 1 if is_retuned and has_effect else _SCHEDULES_PER_MARKET
    for _ in range(count // at_once // (_FEWER if at_once == 1 else 1)):
        rows, arms = market.draw(rng, has_effect), market.randomizer.draw(rng, at_once)
        if at_once > 1:
            tuned = market.tuned(rows)
            runs = runs_of(market, rows, tuned, arms)
        else:
            tuned = _, measure, known = market.tuned(market.seen(rows, arms[0]))
            runs = measure.with_arms(np.where(known, arms, -1), 2)
        yield _missed(market, tuned, runs, market.truth(rows), rng)


def _queue(rng, has_effect, count):
    queue = Queue()
    for _ in range(count // _SCHEDULES_PER_MARKET // _FEWER):
        if not has_effect:
            arms = queue.randomizer.draw(rng, _SCHEDULES_PER_MARKET)
            tuned = queue.tuned(rows := queue.waits(rng, 0 * arms[:1])[0])
            yield _missed(queue, tuned, runs_of(queue, rows, tuned, arms), 0.0, rng)
            continue
        arms, seen, truth = queue.experiments(rng, _SCHEDULES_PER_MARKET // 2)
        missed = []
        for own, rows in zip(arms, seen, strict=True):
            tuned = _, measure, known = queue.tuned(rows)
            run = measure.with_arms(np.where(known, own, -1)[None], 2)
            missed.append(_missed(queue, tuned, run, truth, rng)[SWITCHBACK].erred)
        yield {SWITCHBACK: Outcome(np.concatenate(missed))}


MARKETS = {
    "A trend and long-lasting shocks": Market(trend=0.3, persistence=0.95),
    "An effect by load": Market(effect="load", size_spread=0.7),
    "An effect by load, balanced in windows": Market(
        effect="load", size_spread=0.7, balance="window"
    ),
    "Heavy tails": Market(outcome="heavy"),
    "Heavy tails, a small arm": Market(outcome="heavy", share=0.05),
    "A sum with heavy tails": Market(outcome="total", share=0.2),
    "A sum with heavy tails, a smaller arm": Market(outcome="total", share=0.1),
    "A sum with heavy tails, a very small arm": Market(outcome="total", share=0.05),
    "A sum over very unequal units": Market(1, share=0.1, size_spread=1.2, outcome="total"),
    "0.5% conversion": Market(outcome="converted", rate=12),
    "0.5% conversion, a small arm": Market(outcome="converted", rate=12, share=0.2),
    "A ratio, and a covariate that is 30% blank": Market(outcome="ratio", blanks=0.3, share=0.2),
    "Many empty windows, very unequal units": Market(rate=0.5, size_spread=1.2),
    "Very unequal units, an effect by load": Market(1, share=0.2, size_spread=1.2, effect="load"),
    "Very unequal units, an effect by load, a small arm": Market(
        share=0.05, size_spread=1.2, effect="load"
    ),
    "A sum over few, very unequal units": Market(1, 5, share=0.2, size_spread=1.2, outcome="total"),
    "Carryover": Market(effect="carryover"),
    "Carryover, balanced in region-days": Market(effect="carryover", balance="region-day"),
    "Enough units for a t-test": Market(regions=16, days=28, rate=2, trend=0.1),
    "Very unequal units, an effect by load, a small control": Market(
        share=0.95, size_spread=1.2, effect="load"
    ),
    "Very heavy tails, +100%": Market(outcome="heavy", share=0.2, spend_spread=2, spend_lift=1),
    "Very heavy tails, -50%, a small control": Market(
        outcome="heavy", share=0.9, spend_spread=2, spend_lift=-0.5
    ),
    "A sum with very heavy tails, -50%, a small control": Market(
        outcome="total", share=0.95, spend_spread=2, spend_lift=-0.5
    ),
}
RETUNED = {
    "Few units": Market(regions=1, days=2, hours=3),
    "Few, very unequal units, an effect by load": Market(
        1, 3, share=0.2, size_spread=1.2, effect="load"
    ),
    "Twice the volume at rush hours": Market(2, 2, effect="volume"),
    "Heavy tails, a covariate": Market(2, 4, outcome="heavy", blanks=0.0),
}


def _study(what, market, is_retuned):
    split = f"{100 * (1 - market.share):.0f}/{100 * market.share:.0f}"
    title = f"{what}; {len(market.grid.start):,} units, {split}" + ", retuned" * is_retuned
    return Study(title, partial(_simulate, market, is_retuned))


STUDIES = [
    _study(what, market, markets is RETUNED)
    for markets in (MARKETS, RETUNED)
    for what, market in markets.items()
]
STUDIES.append(Study("A queue of couriers; 1,008 units, 50/50, retuned", _queue))
