"""The check that no handful of extreme units decides a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from armwise.common.units import Population
from armwise.data.extremes import cannot_be_extreme, extreme_units
from armwise.data.summaries import Summary
from armwise.results.figures import percent
from armwise.results.records import Check, Effect
from armwise.spec.experiment import ExperimentSpec
from armwise.text import counted

_MOST = 0.75  # of the variance, at which a few units double the interval's width
# A finding that changes with a move of fewer standard errors was on the edge anyway.
_DECISIVE_MOVE = 1.0
_CLEAR = ("better", "worse", "within_margin")


def few_units_decide(
    population: Population,
    spec: ExperimentSpec,
    effects: Sequence[Effect],
    redo: Callable[[Population], Sequence[Effect]],
    summaries: Mapping[str, Summary],
) -> Check | None:
    """`redo` gives the corrected effects of another population, in the order of `effects`.

    `summaries` are those of the whole population that are at hand.
    """
    units = population.units
    estimated = {effect.metric for effect in effects if effect.std_error}
    outcomes = {
        name: outcome
        for name, outcome in units.outcomes.items()
        if name in estimated and not spec.metrics[name].any
    }
    if not outcomes:
        return None
    doubtful = {
        name: outcome
        for name, outcome in outcomes.items()
        if name not in summaries
        or not cannot_be_extreme(population.rows, outcome, summaries[name].cells)
    }
    extremes = extreme_units(units, doubtful)
    # Every metric stays, so that p-values are corrected for the same number of tests.
    trimmed = {
        name: outcomes[name].only(exp.not_(found.condition)) for name, found in extremes.items()
    }
    fewer = replace(population, units=replace(units, outcomes={**units.outcomes, **trimmed}))
    counts = {name: found.count for name, found in extremes.items()}
    return outliers_check(spec, counts, effects, lambda: redo(fewer))


def outliers_check(
    spec: ExperimentSpec,
    counts: Mapping[str, int],
    effects: Sequence[Effect],
    without_them: Callable[[], Sequence[Effect]],
    can_cap: bool = True,
) -> Check:
    """`counts` has the extreme units of each metric that has any."""
    problems: dict[str, str] = {}
    for effect, without in zip(effects, without_them(), strict=True) if counts else ():
        name = effect.metric
        if name in counts and (what := _change(effect, without)):
            few = counted(counts[name], "extreme unit")
            problems.setdefault(name, f"Without {few}, {name} {what}.")
    if not problems:
        return Check("outliers", "pass", "No result rests on a handful of extreme units.")
    uncapped = any(spec.metrics[name].cap is None for name in problems)
    remedy = "set cap = 0.99 on the metric" if uncapped else "lower the metric's cap"
    advice = "Look for bots and mistaken values" + f", or {remedy}" * can_cap
    message = f"{' '.join(problems.values())} {advice}."
    return Check("outliers", "warn", message)


def _change(effect: Effect, without: Effect) -> str | None:
    if effect.estimate is None or not effect.std_error:
        return None
    if without.estimate is None or not without.std_error:
        return "has no estimate"
    move = abs(effect.estimate / effect.std_error - without.estimate / without.std_error)
    if effect.finding != without.finding and move >= _DECISIVE_MOVE:
        if without.finding not in _CLEAR:
            return "no longer shows a clear result"
        if without.finding == "within_margin":
            return "stays within its margin"
        return f"is clearly {without.finding}"
    share = 1 - (without.std_error / effect.std_error) ** 2
    return f"has {percent(share)} less variance" if share > _MOST else None
