"""The check that no handful of extreme units decides a result."""

from collections.abc import Callable, Mapping, Sequence

from armwise.results.analysis import Check, Effect
from armwise.results.figures import percent
from armwise.spec.experiment import ExperimentSpec
from armwise.stats.balance import HANDFUL, NOTABLE
from armwise.text import counted

# Of an estimate's variance. Ordinary long tails often give half to several units, seldom to one.
_MOST_FOR_ONE, _MOST_FOR_SEVERAL = 0.5, 2 / 3
# A finding that changes with a move of fewer standard errors was on the edge anyway.
_DECISIVE_MOVE = 1.0
_NONE_FOUND = (
    f"No set of up to {HANDFUL} outlying units holds {NOTABLE:.0%} of a metric's variance."
)
_CLEAR = ("better", "worse", "within_margin")


def outliers_check(
    spec: ExperimentSpec,
    counts: Mapping[str, int],
    effects: Sequence[Effect],
    without_them: Callable[[], Sequence[Effect]],
    can_cap: bool = True,
) -> Check:
    """Compare the effects with those of a fit without the extreme units.

    `counts` has the number of extreme units of each metric that has any.
    """
    problems: dict[str, str] = {}
    shares: list[tuple[float, str]] = []
    for effect, without in zip(effects, without_them(), strict=True) if counts else ():
        name = effect.metric
        if name not in counts or effect.estimate is None or not effect.std_error:
            continue
        few = f"Without {counted(counts[name], 'extreme unit')}, {name}"
        share = max(1 - ((without.std_error or 0) / effect.std_error) ** 2, 0)
        less = f"{few} has {percent(share)} less variance"
        if change := _change(effect, without):
            problems.setdefault(name, f"{few} {change}.")
        elif share > (_MOST_FOR_ONE if counts[name] == 1 else _MOST_FOR_SEVERAL):
            problems.setdefault(name, f"{less}.")
        edge = "" if effect.finding == without.finding else " A finding on the edge changes."
        shares.append((share + bool(edge), f"{less}.{edge or ' No finding changes.'}"))
    if not problems:
        return Check("outliers", "pass", max(shares)[1] if shares else _NONE_FOUND)
    uncapped = any(spec.metrics[name].cap is None for name in problems)
    remedy = "set cap = 0.99 on the metric" if uncapped else "lower the metric's cap"
    advice = "Look for bots and mistaken values" + f", or {remedy}" * can_cap
    message = f"{' '.join(problems.values())} {advice}."
    return Check("outliers", "warn", message)


def _change(effect: Effect, without: Effect) -> str | None:
    assert effect.estimate is not None
    assert effect.std_error
    if without.estimate is None or not without.std_error:
        return "has no estimate"
    move = abs(effect.estimate / effect.std_error - without.estimate / without.std_error)
    if effect.finding != without.finding and move >= _DECISIVE_MOVE:
        if without.finding not in _CLEAR:
            return "no longer shows a clear result"
        if without.finding == "within_margin":
            return "stays within its margin"
        return f"is clearly {without.finding}"
    return None
