"""Numbers written with the digits that their uncertainty earns."""

import math

from armwise.results.analysis import Effect


def amount(value: float, precision: float, sign: str = "") -> str:
    """`value`, down to the second digit of `precision`."""
    if not value:
        return "0"
    decimals = 1 - math.floor(math.log10(precision or abs(value)))
    if decimals > 7 or abs(value) >= 1e13:
        digits = math.floor(math.log10(abs(value))) + decimals
        return f"{value:{sign}.{min(max(digits, 1), 14)}e}"
    for size, letter in ((1e9, "B"), (1e6, "M")):
        if precision >= size / 10:
            return amount(value / size, precision / size, sign) + letter
    return f"{value:{sign},.{max(decimals, 0)}f}"


def amount_or_dash(value: float | None, precision: float, sign: str = "") -> str:
    return "-" if value is None else amount(value, precision, sign)


def percent(share: float, precision: float = 0.1, sign: str = "") -> str:
    return f"{amount(100 * share, min(100 * precision, 9), sign)}%"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"


def p_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def p_phrase(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def precision_of(effect: Effect) -> float:
    """Half the width of the effect's interval, or zero without one."""
    if effect.ci_low is None or effect.ci_high is None:
        return 0.0
    return (effect.ci_high - effect.ci_low) / 2


def change(effect: Effect, value: float) -> str:
    """A change in the metric's own units."""
    return amount(value, precision_of(effect), "+")


def lift(effect: Effect, share: float) -> str:
    """A change as a share of the control's value."""
    return percent(share, precision_of(effect) / abs(effect.control_value or 1), "+")


def margin(absolute: float | None, share: float | None = None) -> str:
    """A guardrail's margin, as its metric states it; empty without one."""
    return f"{100 * share:g}%" if share else "" if absolute is None else f"{absolute:g}"


def has_lift(effect: Effect) -> bool:
    """Whether a lift is worth showing: beside a control that may be zero it is only noise."""
    return effect.lift_low is not None and effect.lift_high is not None


def both(effect: Effect, value: float, share: float | None) -> str:
    relative = f" ({lift(effect, share)})" if share is not None and has_lift(effect) else ""
    return change(effect, value) + relative


def with_interval(effect: Effect) -> str:
    words = both(effect, effect.estimate or 0.0, effect.lift)
    if effect.ci_low is None or effect.ci_high is None:
        return words
    return f"{words}, between {change(effect, effect.ci_low)} and {change(effect, effect.ci_high)}"
