"""The size of the whole test, and each comparison's figures at that size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from scipy.special import ndtri

from armwise.errors import ArmwiseError
from armwise.results.plan import CurvePoint, Size, Unknown
from armwise.stats.series.anomalies import WEEK
from armwise.text import counted
from armwise.workflows.plan.power import PlanSize, PowerProblem
from armwise.workflows.plan.traffic import YEAR, Traffic, whole_weeks

USUAL_DAYS = 28
RANGE_SCORE = float(ndtri(0.95))
_CURVE_POINTS = 16


@dataclass(frozen=True)
class SolvedSize:
    solved_for: Unknown
    size: PlanSize
    units: int
    lead: PowerProblem  # that decides the size, or else is the hardest primary one


def solve(
    problems: Sequence[PowerProblem], given: PlanSize, history_units: int | None
) -> SolvedSize:
    """Solve for the size if there is an effect and no size; else for the power or the effect."""
    traffic = problems[0].traffic
    binding = [q for q in problems if q.is_binding] or [
        q for q in problems if q.comparison.decides_size
    ]
    aimed = [problem for problem in binding if problem.effect(None)]
    primary = [problem for problem in binding if problem.metric.role == "primary"]
    if (
        aimed
        and given == PlanSize()
        and (not primary or any(q.metric.role == "primary" for q in aimed))
    ):
        return _size(aimed)
    wait = max(problem.wait for problem in binding)
    size = _given_or_usual(given, traffic, wait, history_units)
    if aimed := [q for q in primary or binding if q.effect(None)]:
        lead = min(aimed, key=lambda problem: problem.power(size) or 0)
    else:
        lead = max(primary or binding, key=lambda problem: problem.comparison.cost)
    return SolvedSize("power" if aimed else "effect", size, round(lead.units_in(size)), lead)


def _size(aimed: Sequence[PowerProblem]) -> SolvedSize:
    days = None
    if aimed[0].traffic:
        weeks = [problem.weeks() or _too_small(problem) for problem in aimed]
        days = max(weeks)
        aimed = [problem for problem, own in zip(aimed, weeks, strict=True) if own == days]
    needs = [problem.needed(days) or _too_small(problem) for problem in aimed]
    units = max(needs)
    return SolvedSize(
        "size", PlanSize(None if days else units, days), units, aimed[needs.index(units)]
    )


def _too_small(problem: PowerProblem) -> int:
    days = YEAR // WEEK * WEEK if problem.traffic else None
    what = "margin" if problem.is_margin else "effect"
    opening = f"The {what} of {abs(problem.effect(days) or 0):.3g} on {problem.name} is too small"
    if problem.is_too_fine:
        raise ArmwiseError(f"{opening}. {problem.ties} Aim for a larger one.")
    if not problem.traffic:
        raise ArmwiseError(f"{opening} for a test of any size. Check its units.")
    year = PlanSize(days=days)
    facts = f"A year brings about {counted(problem.units_in(year), 'unit')}"
    if detectable := problem.detectable(year):
        facts += f", which can detect {abs(detectable):.3g}"
    remedy = "Aim for a larger one, add covariates or a cap, or send the test more traffic."
    if problem.by_duration.lengths and not problem.metric.relative_mde and problem.metric.is_total:
        remedy += (
            " A total per unit grows as the test goes on, so a relative_mde may suit it better."
        )
    raise ArmwiseError(f"{opening} to reach within a year. {facts}. {remedy}")


def _given_or_usual(
    given: PlanSize, traffic: Traffic | None, wait: int, history_units: int | None
) -> PlanSize:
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
        return PlanSize(given.units, days_for(given.units, traffic, wait) if traffic else None)
    if traffic:
        return PlanSize(days=whole_weeks(USUAL_DAYS + wait))
    if history_units:
        return PlanSize(history_units)
    raise ArmwiseError(
        "There is nothing to solve for. Give a primary metric an mde or a relative_mde to get a "
        "size, or give units to get the detectable effect."
    )


def days_for(units: float, traffic: Traffic, wait: int) -> int | None:
    lengths = range(whole_weeks(wait + WEEK), YEAR + 1, WEEK)
    return next((days for days in lengths if traffic.units(days - wait) >= units), None)


def size_of(problem: PowerProblem, solved: SolvedSize) -> Size:
    size, note = solved.size, None
    noise, effect = problem.power_function(size.days).noise, problem.effect(size.days)
    units, days = round(problem.units_in(size)) or None, size.days
    if effect and solved.solved_for == "size":
        days = problem.weeks() if problem.traffic else None
        units = problem.needed(days) if days else problem.units(size.days)
        if problem.traffic and days is None:
            note = "That effect is too small to reach within a year."
    elif problem.metric.margin == 0:
        note = "No size can rule out all harm, which a margin of 0 asks for."
    if not problem.comparison.decides_size and not note:
        note = "An interaction does not decide the size."
    detectable = problem.detectable(size)
    if detectable is None:
        note = "At this size no effect reaches the planned power."
    elif problem.is_too_fine or math.isclose(abs(detectable), noise.finest, rel_tol=1e-6):
        note = problem.ties

    return Size(
        metric=problem.name,
        role=problem.metric.role,
        factor=problem.comparison.factor,
        arm=problem.comparison.arm,
        alpha=problem.alpha,
        baseline=noise.level,
        std_dev=math.sqrt(noise.variance),
        effect=effect,
        relative_effect=_relative(effect, noise.level),
        units=units,
        days=days,
        wait_days=problem.wait,
        power=problem.power(size),
        detectable_effect=detectable,
        detectable_lift=_relative(detectable, noise.level),
        decides=problem is solved.lead and solved.solved_for == "size",
        note=note,
    )


def curve_of(problem: PowerProblem, solved: SolvedSize) -> list[CurvePoint]:
    """Up to twice the plan: by weeks where there are days, and else by units."""
    days = solved.size.days
    if days:
        step = WEEK * math.ceil(2 * days / WEEK / _CURVE_POINTS)
        lengths = {days, *range(step, max(2 * days, 2 * USUAL_DAYS) + 1, step)}
        extents = [PlanSize(days=d) for d in sorted(lengths) if problem.wait < d <= max(YEAR, days)]
    else:
        shares = [2 * step / _CURVE_POINTS for step in range(1, _CURVE_POINTS + 1)]
        extents = [PlanSize(math.ceil(solved.units * share)) for share in shares]
    return [_point(problem, size) for size in extents]


def _point(problem: PowerProblem, size: PlanSize) -> CurvePoint:
    detectable = problem.detectable(size)
    return CurvePoint(
        metric=problem.name,
        factor=problem.comparison.factor,
        days=size.days,
        units=round(problem.units_in(size)),
        power=problem.power(size),
        detectable_effect=detectable,
        detectable_lift=_relative(detectable, problem.power_function(size.days).noise.level),
    )


def _relative(change: float | None, level: float) -> float | None:
    return change / abs(level) if change and level else None


def ranges(
    solved: SolvedSize, variance_error: float
) -> tuple[tuple[int, int] | None, tuple[int, int | None] | None]:
    """The units and days needed, with the history's variance and traffic at their 90% bounds."""
    lead, days = solved.lead, solved.size.days

    def shifted(error: float) -> list[PowerProblem]:
        return [lead.with_variance(math.exp(side * RANGE_SCORE * error)) for side in (-1, 1)]

    def needed(problem: PowerProblem) -> int | None:
        if not (days and problem.by_duration.lengths):
            return problem.units(days)
        own = problem.weeks()
        return own and problem.needed(own)

    low, high = map(needed, shifted(variance_error))
    units = (low, high) if low and high and variance_error else None
    if not (lead.traffic and days):
        return units, None
    error = math.hypot(variance_error, lead.traffic.error[days - lead.wait])
    soonest, latest = (problem.weeks() for problem in shifted(error))
    return units, (soonest, latest) if soonest and error else None


def with_target_effect(problem: PowerProblem, solved: SolvedSize) -> PowerProblem | None:
    """The problem with an effect to aim for: its own, or else what the plan can detect."""
    if problem.effect(None):
        return problem
    detectable = problem.detectable(solved.size)
    level = problem.power_function(solved.size.days).noise.level
    if detectable and level and problem.by_duration.lengths:
        # A total grows with the test, and its effect with it.
        return replace(problem, stated_lift=abs(detectable / level))
    return replace(problem, stated_effect=detectable) if detectable else None
