"""Each arm's effect on one metric, by one method."""

import math
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from scipy.special import stdtrit

from armwise.designs.switchback.estimators import WEIGHTING, Methods, estimand
from armwise.designs.switchback.stats.estimates import Estimates
from armwise.designs.switchback.stats.panel import Runs
from armwise.results.analysis import ModelComparison, SwitchbackEffect, Total
from armwise.spec.metric import Metric
from armwise.stats.moments import Floats, Indices, numbered
from armwise.text import counted
from armwise.workflows.effects import DEFAULT, blank_effect

_NO_FIT = (
    "There is no estimate: the arms cannot be told apart from the method's other terms, or those "
    "leave no noise to measure."
)
_FEWEST_DAYS = 3
_NO_INTERVAL = "The interval is open: so few schedules were possible that none is rare."


def unestimated(name: str, metric: Metric, arm: str, method: str) -> SwitchbackEffect:
    blank = blank_effect(name, metric, arm, method)
    return SwitchbackEffect(**vars(blank), estimand=estimand(method, metric))


def with_plain_values(
    effects: list[SwitchbackEffect], methods: Methods, run: Runs
) -> list[SwitchbackEffect]:
    """The effects with each arm's units and unadjusted value."""
    measure, arms = methods.measure, run.arms[0]
    sizes = [measure.panel.size * (arms == arm) for arm in range(run.arm_count)]
    values = [
        measure.level + float(measure.total[arms == arm].sum() / size.sum()) if size.any() else None
        for arm, size in enumerate(sizes)
    ]
    units = [int(np.count_nonzero(size)) for size in sizes]
    return [
        replace(
            effect,
            control_units=units[0],
            arm_units=units[arm],
            control_value=values[0],
            arm_value=values[arm],
        )
        for arm, effect in enumerate(effects, 1)
    ]


def estimated(
    effects: list[SwitchbackEffect], methods: Methods, run: Runs
) -> list[SwitchbackEffect]:
    """Fill in the effects of all arms on one metric by one method."""
    method, seed, alpha = effects[0].method, methods.spec.seed, methods.spec.analysis.alpha
    extras: list[dict[str, Any]] = [{} for _ in effects]
    if method == "mlm" and methods.builds_up:
        fits = _built_up(methods, run, extras)
    else:
        fits = methods.run(method, run, seed)
    if method == DEFAULT:
        _add_default_extras(methods, run, fits, extras)
    control, reach, treated_shares = _baseline(methods, run, method, fits)
    done = []
    for effect, fit, share, extra in zip(effects, fits, treated_shares, extras, strict=True):
        if (figures := _figures(fit, control, reach, share, alpha)) is None:
            done.append(replace(effect, note=_NO_FIT))
            continue
        extra |= {key: _finite(values[0]) for key, values in fit.details.items()}
        extra |= {"control_value": control, "arm_value": control + figures.estimate}
        note = _NO_INTERVAL if figures.ci_low is None else _lacking_note(methods, method)
        done.append(replace(effect, **vars(figures), **extra, df=float(fit.df[0]), note=note))
    return done


def _lacking_note(methods: Methods, method: str) -> str | None:
    measure = methods.measure
    lacking = len(measure.with_every_total.filled) - len(measure.panel.filled)
    if WEIGHTING[method] == "row" or not lacking:
        return None
    return f"Left out: {counted(lacking, 'unit')} with a numerator but no denominator."


def _built_up(methods: Methods, run: Runs, extras: list[dict[str, Any]]) -> list[Estimates]:
    built = methods.build_up(run)
    for arm, extra in enumerate(extras, 1):
        extra["models"] = tuple(ModelComparison(*astuple(step)) for step in built.steps)
        if methods.spec.switchback.arm_variances:
            extra["arm_unit_variance"] = float(built.unit_variances[arm])
        if built.effect_spreads is not None:
            extra["effect_spread"] = float(built.effect_spreads[arm - 1])
    return built.estimates


def _add_default_extras(
    methods: Methods, run: Runs, fits: list[Estimates], extras: list[dict[str, Any]]
) -> None:
    seed, alpha = methods.spec.seed, methods.spec.analysis.alpha
    for fit, plain, extra in zip(fits, methods.unadjusted(run), extras, strict=True):
        extra["traffic_saved"] = _finite(1 - (fit.std_error[0] / plain.std_error[0]) ** 2)
    if methods.default.sees_carryover:
        totals = methods.default.totals(run, seed)
        control, reach, shares = _baseline(methods, run, DEFAULT, totals)
        for total, share, extra in zip(totals, shares, extras, strict=True):
            extra["with_carryover"] = _figures(total, control, reach, share, alpha)


def _baseline(
    methods: Methods, run: Runs, method: str, fits: list[Estimates]
) -> tuple[float, float, Floats]:
    """The value had every unit been in the control, and each arm's share of the weight.

    Between the two is how far that value may lie from the one of the weeks to come.
    """
    panel = methods.measure.panel
    weights = panel.size[panel.filled]
    icc = {"row": 0.0, "unit": 1.0}.get(WEIGHTING[method])
    icc = float(np.nan_to_num(fits[0].details["icc"][0])) if icc is None else icc
    weights = weights / (1 + icc * (weights - 1))
    shares = weights @ run.indicators(panel.filled)[0] / weights.sum()
    # Per row the totals are centred, units without a denominator among them.
    mean = weights @ run.means(panel)[0] / weights.sum() if icc else 0.0
    effects = np.nan_to_num([fit.value[0] for fit in fits])
    untreated = run.means(panel)[0] - run.indicators(panel.filled)[0] @ effects
    day, window = panel.layout.day[panel.filled], panel.layout.window[panel.filled]
    period = numbered(day if len(np.unique(day)) >= _FEWEST_DAYS else window)
    reach = _reach_of_mean(untreated, weights, period, methods.spec.analysis.alpha)
    return float(methods.measure.level + mean - shares @ effects), reach, shares


def _reach_of_mean(values: Floats, weights: Floats, period: Indices, alpha: float) -> float:
    """Half of a weighted mean's interval, where only whole periods are independent."""
    totals = np.bincount(period, weights * (values - np.average(values, weights=weights)))
    df = max(len(totals) - 1, 1)
    error = math.sqrt(totals @ totals * len(totals) / df) / weights.sum()
    return float(-stdtrit(df, alpha / 2) * error)


def _figures(
    fit: Estimates, control: float, reach: float, share: float, alpha: float
) -> Total | None:
    estimate, error, p_value = fit.value[0], fit.std_error[0], fit.p_value()[0]
    if not np.isfinite([estimate, error, p_value]).all():
        return None
    low, high = (_finite(end[0]) for end in fit.interval(alpha))
    if low is None or high is None:
        low = high = None

    def lift(effect: float | None) -> float | None:
        if effect is None or abs(control) <= 1e-9 * abs(estimate):
            return None
        # What was observed is fixed, so a larger effect means a lower control value.
        baseline = control + (estimate - effect) * share
        return float(effect / abs(baseline)) if baseline * control > 0 else None

    def lift_bound(side: int, end: float | None) -> float | None:
        """Fieller's, so that the lift and the effect exclude zero together."""
        middle, bound = lift(estimate), lift(end)
        if middle is None or bound is None or reach >= abs(control):
            return None
        doubt = (reach / control) ** 2
        root = math.sqrt((bound - middle) ** 2 * (1 - doubt) + middle**2 * doubt)
        return (middle + side * root) / (1 - doubt)

    return Total(
        estimate=float(estimate),
        std_error=float(error),
        ci_low=low,
        ci_high=high,
        p_value=float(p_value),
        lift=lift(estimate),
        lift_low=lift_bound(-1, low),
        lift_high=lift_bound(1, high),
    )


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
