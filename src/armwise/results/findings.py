"""What one effect shows, as a code and as a sentence."""

from armwise.results import figures
from armwise.results.records import Effect, Finding

CLEARED = ("better", "within_margin")  # the findings that meet a margin


def finding_of(effect: Effect, alpha: float) -> Finding:
    if effect.estimate is None or effect.p_adjusted is None:
        return effect.finding
    if effect.ci_low is None or effect.ci_high is None:
        return "unclear"
    gain = effect.estimate * effect.direction
    clear = effect.p_adjusted < alpha
    if clear and gain > 0:
        return "better"
    if effect.margin is None:
        return "worse" if clear else "unclear"
    if _worst_case(effect)[0] * effect.direction > -effect.margin:
        return "within_margin"
    # Harm that is real but looks smaller than the margin may yet pass with more data.
    return "worse" if clear and gain < -effect.margin else "unclear"


def sentence(effect: Effect, alpha: float) -> str:
    """The finding in words, without a full stop."""
    name = f"the guardrail {effect.metric}" if effect.role == "guardrail" else effect.metric
    if effect.estimate is None or effect.ci_low is None or effect.ci_high is None:
        cause = "is constant" if effect.finding == "constant" else "has no estimate"
        cause = cause if effect.estimate is None else "has no interval"
        blocks = "" if effect.margin is None else ", so no interval can meet its margin"
        return f"{name} {cause}{blocks}"
    margin = "" if effect.margin is None else f"its margin of {effect.margin:g}"
    if effect.finding in ("better", "worse"):
        verb = "improves" if effect.finding == "better" else "worsens"
        beyond = f", beyond {margin}" if margin and effect.finding == "worse" else ""
        return f"{name} {verb}, by {figures.both(effect, effect.estimate, effect.lift)}{beyond}"
    if effect.role == "guardrail":
        worst = figures.both(effect, *_worst_case(effect))
        if effect.finding == "within_margin":
            return f"{name} stays within {margin}, at worst {worst}"
        if margin:
            return f"{name} could still change by {worst}, beyond {margin}"
        return f"{name} shows no clear harm, though it could still change by {worst}"
    return _what_is_ruled_out(effect, effect.ci_low, effect.ci_high, alpha)


def _what_is_ruled_out(effect: Effect, low: float, high: float, alpha: float) -> str:
    words = (
        f"for {effect.metric} the data rule out changes below "
        f"{figures.both(effect, low, effect.lift_low)} and above "
        f"{figures.both(effect, high, effect.lift_high)}"
    )
    if effect.p_value is not None and effect.p_value < alpha:
        words += ", but the change is not clear once the number of comparisons is allowed for"
    if effect.mde is not None and (high if effect.better == "higher" else -low) < effect.mde:
        planned = float(f"{effect.mde:.3g}")
        words += f", so any gain is smaller than the {planned:,g} that was planned for"
    return words


def _worst_case(effect: Effect) -> tuple[float, float | None]:
    """The end of the interval on the side of harm, as a change and as a lift."""
    if effect.better == "higher":
        return effect.ci_low or 0.0, effect.lift_low
    return effect.ci_high or 0.0, effect.lift_high
