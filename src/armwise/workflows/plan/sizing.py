"""The size of the whole test, and each comparison's figures at that size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy.special import ndtri

from armwise.designs.units.traffic import YEAR, Traffic, whole_weeks
from armwise.errors import ArmwiseError
from armwise.results.plan import CurvePoint, Size, Unknown
from armwise.stats.series.anomalies import WEEK
from armwise.text import counted
from armwise.workflows.plan.power import Extent, PowerProblem

USUAL_DAYS = 28
_RANGE_SCORE = float(ndtri(0.95))
_CURVE_POINTS = 16


@dataclass(frozen=True)
class Solution:
    solved_for: Unknown
    extent: Extent
    units: int
    lead: PowerProblem  # that decides the size, or else is the hardest primary one


def solve(questions: Sequence[PowerProblem], given: Extent, history_units: int | None) -> Solution:
    traffic = questions[0].traffic
    binding = [q for q in questions if q.is_binding] or [q for q in questions if not q.is_aside]
    aimed = [question for question in binding if question.effect(None)]
    primary = [question for question in binding if question.metric.role == "primary"]
    if (
        aimed
        and given == Extent()
        and (not primary or any(q.metric.role == "primary" for q in aimed))
    ):
        return _size(aimed)
    wait = max(question.wait for question in binding)
    extent = _extent(given, traffic, wait, history_units)
    if aimed := [q for q in primary or binding if q.effect(None)]:
        lead = min(aimed, key=lambda question: question.power(extent) or 0)
    else:
        lead = max(primary or binding, key=lambda question: question.comparison.cost)
    return Solution("power" if aimed else "effect", extent, round(lead.units_in(extent)), lead)


def _size(aimed: Sequence[PowerProblem]) -> Solution:
    days = None
    if aimed[0].traffic:
        weeks = [question.weeks() or _too_small(question) for question in aimed]
        days = max(weeks)
        aimed = [question for question, own in zip(aimed, weeks, strict=True) if own == days]
    needs = [question.needed(days) or _too_small(question) for question in aimed]
    units = max(needs)
    return Solution("size", Extent(None if days else units, days), units, aimed[needs.index(units)])


def _too_small(question: PowerProblem) -> int:
    days = YEAR // WEEK * WEEK if question.traffic else None
    what = "margin" if question.is_margin else "effect"
    problem = f"The {what} of {abs(question.effect(days) or 0):.3g} on {question.name} is too small"
    if question.is_too_fine:
        raise ArmwiseError(f"{problem}. {question.ties} Aim for a larger one.")
    if not question.traffic:
        raise ArmwiseError(f"{problem} for a test of any size. Check its units.")
    year = Extent(days=days)
    facts = f"A year brings about {counted(question.units_in(year), 'unit')}"
    if detectable := question.detectable(year):
        facts += f", which can detect {abs(detectable):.3g}"
    remedy = "Aim for a larger one, add covariates or a cap, or send the test more traffic."
    if question.course.lengths and not question.metric.relative_mde and question.metric.is_total:
        remedy += (
            " A total per unit grows as the test goes on, so a relative_mde may suit it better."
        )
    raise ArmwiseError(f"{problem} to reach within a year. {facts}. {remedy}")


def _extent(given: Extent, traffic: Traffic | None, wait: int, history_units: int | None) -> Extent:
    if given.days is not None:
        if traffic is None:
            raise ArmwiseError(
                f"days is {given.days}, but the traffic is unknown. Set data.time to the history's "
                "time column or set units_per_day under [planning]; or give units instead."
            )
        if given.days <= wait:
            raise ArmwiseError(
                f"days is {given.days}, but a metric's window stays open for {wait} days, so no "
                "unit would have a value. Allow more days, or shorten its within."
            )
        return given
    if given.units is not None:
        return Extent(given.units, days_for(given.units, traffic, wait) if traffic else None)
    if traffic:
        return Extent(days=whole_weeks(USUAL_DAYS + wait))
    if history_units:
        return Extent(history_units)
    raise ArmwiseError(
        "There is nothing to solve for. Give a primary metric an mde or a relative_mde to get a "
        "size, or give units to get the detectable effect."
    )


def days_for(units: float, traffic: Traffic, wait: int) -> int | None:
    lengths = range(whole_weeks(wait + WEEK), YEAR + 1, WEEK)
    return next((days for days in lengths if traffic.units(days - wait) >= units), None)


def size_of(question: PowerProblem, solution: Solution) -> Size:
    extent, note = solution.extent, None
    noise, effect = question.test(extent.days).noise, question.effect(extent.days)
    units, days = round(question.units_in(extent)) or None, extent.days
    if effect and solution.solved_for == "size":
        days = question.weeks() if question.traffic else None
        units = question.needed(days) if days else question.units(extent.days)
        if question.traffic and days is None:
            note = "That effect is too small to reach within a year."
    elif question.metric.margin == 0:
        note = "No size can rule out all harm, which a margin of 0 asks for."
    if question.is_aside and not note:
        note = "An interaction does not decide the size."
    detectable = question.detectable(extent)
    if detectable is None:
        note = "At this size no effect reaches the planned power."
    elif question.is_too_fine or math.isclose(abs(detectable), noise.finest, rel_tol=1e-6):
        note = question.ties

    return Size(
        metric=question.name,
        role=question.metric.role,
        factor=question.comparison.factor,
        arm=question.comparison.arm,
        alpha=question.alpha,
        baseline=noise.level,
        std_dev=math.sqrt(noise.variance),
        effect=effect,
        relative_effect=_relative(effect, noise.level),
        units=units,
        days=days,
        wait_days=question.wait,
        power=question.power(extent),
        detectable_effect=detectable,
        detectable_lift=_relative(detectable, noise.level),
        decides=question is solution.lead and solution.solved_for == "size",
        note=note,
    )


def curve_of(question: PowerProblem, solution: Solution) -> list[CurvePoint]:
    """Up to twice the plan: by weeks where there are days, and else by units."""
    days = solution.extent.days
    if days:
        step = WEEK * math.ceil(2 * days / WEEK / _CURVE_POINTS)
        lengths = {days, *range(step, max(2 * days, 2 * USUAL_DAYS) + 1, step)}
        extents = [Extent(days=d) for d in sorted(lengths) if question.wait < d <= max(YEAR, days)]
    else:
        shares = [2 * step / _CURVE_POINTS for step in range(1, _CURVE_POINTS + 1)]
        extents = [Extent(math.ceil(solution.units * share)) for share in shares]
    return [_point(question, extent) for extent in extents]


def _point(question: PowerProblem, extent: Extent) -> CurvePoint:
    detectable = question.detectable(extent)
    return CurvePoint(
        metric=question.name,
        factor=question.comparison.factor,
        days=extent.days,
        units=round(question.units_in(extent)),
        power=question.power(extent),
        detectable_effect=detectable,
        detectable_lift=_relative(detectable, question.test(extent.days).noise.level),
    )


def _relative(change: float | None, level: float) -> float | None:
    return change / abs(level) if change and level else None


def ranges(
    solution: Solution, variance_error: float
) -> tuple[tuple[int, int] | None, tuple[int, int | None] | None]:
    """The units and days needed, with the history's variance and traffic at their 90% bounds."""
    lead, days = solution.lead, solution.extent.days

    def shifted(error: float) -> list[PowerProblem]:
        return [lead.with_variance(math.exp(side * _RANGE_SCORE * error)) for side in (-1, 1)]

    def needed(question: PowerProblem) -> int | None:
        if not (days and question.course.lengths):
            return question.units(days)
        own = question.weeks()
        return own and question.needed(own)

    low, high = map(needed, shifted(variance_error))
    units = (low, high) if low and high and variance_error else None
    if not (lead.traffic and days):
        return units, None
    error = math.hypot(variance_error, lead.traffic.error[days - lead.wait])
    soonest, latest = (question.weeks() for question in shifted(error))
    return units, (soonest, latest) if soonest and error else None


def held_at(question: PowerProblem, solution: Solution) -> PowerProblem | None:
    """The question with an effect to aim for: its own, or else what the plan can detect."""
    if question.effect(None):
        return question
    detectable = question.detectable(solution.extent)
    level = question.test(solution.extent.days).noise.level
    if detectable and level and question.course.lengths:
        # A total grows with the test, and its effect with it.
        update = {"relative_mde": abs(detectable / level)}
        return replace(question, metric=question.metric.model_copy(update=update))
    return replace(question, stated_effect=detectable) if detectable else None
