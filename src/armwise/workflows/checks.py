"""Health checks that every design has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import get_args

from armwise.results.analysis import Arm, Check, Status, status_of
from armwise.results.figures import p_phrase, percent
from armwise.stats.balance import goodness_of_fit
from armwise.text import quoted

_MOST_ARMS_QUOTED = 4
JUDGE_BY_TOTALS = "Judge the change by a sum or a count, which keeps every unit."
_STATE_SPLIT = "state an unequal plan under [split]"


def sample_ratio(arms: Sequence[Arm], split_is_stated: bool, to_state: str = _STATE_SPLIT) -> Check:
    whole = sum(arm.planned_share for arm in arms)
    arms = [replace(arm, planned_share=arm.planned_share / whole) for arm in arms]
    test = goodness_of_fit([arm.units for arm in arms], [arm.planned_share for arm in arms])
    status, p = status_of(test.p_value), p_phrase(test.p_value)
    plan = "the planned split" if split_is_stated else "an equal split"
    if status == "pass":
        return Check("sample_ratio", status, f"Arm sizes fit {plan} ({p}).", test.p_value, test.df)
    total = sum(arm.units for arm in arms)
    furthest = sorted(arms, key=lambda arm: -abs(arm.units / total - arm.planned_share))
    shares = [
        f"{quoted(arm.arm)} has {percent(arm.units / total)} of units, "
        f"not {percent(arm.planned_share)}"
        for arm in arms
        if arm in furthest[:_MOST_ARMS_QUOTED]
    ]
    remedy = "Look for units lost in assignment or logging"
    remedy += "." if split_is_stated else f", or {to_state}."
    message = f"Arm sizes do not fit {plan} ({p}): {'; '.join(shares)}. {remedy}"
    return Check("sample_ratio", status, message, test.p_value, test.df)


def covariate_check(tests: Sequence[tuple[str, float, int | None]]) -> Check:
    """One check from each covariate's name, p-value and df: the least balanced one decides."""
    if not tests:
        return Check("covariate_balance", "pass", "No covariate has enough variation to test.")
    name, smallest, df = min(tests, key=lambda test: test[1])
    p_value = bonferroni(smallest, len(tests))
    status, p = status_of(p_value), p_phrase(p_value)
    message = f"The arms are alike in their covariates ({p})."
    if status != "pass":
        message = (
            f"The arms differ in the covariate {quoted(name)} by more than chance explains ({p}). "
            "Either assignment was not random, or the test itself changed that column."
        )
    return Check("covariate_balance", status, message, p_value, df)


def worst_of(phases: Mapping[datetime | None, Sequence[Check | None]]) -> Iterator[Check]:
    """Of each check that was run in every phase, the worst, corrected for their number."""
    for alike in zip(*phases.values(), strict=True):
        run = {start: check for start, check in zip(phases, alike, strict=True) if check}
        tests = {start: check.p_value for start, check in run.items() if check.p_value is not None}
        if len(phases) == 1 or not tests:
            yield from list(run.values())[:1]
            continue
        start = min(tests, key=lambda start: tests[start])
        check, p_value = run[start], bonferroni(tests[start], len(tests))
        status = min(check.status, status_of(p_value), key=get_args(Status).index)
        which = f"From {start:%Y-%m-%d %H:%M}" if start else "In the first phase"
        message = f"{which}: {check.message}"
        if status == "pass":
            message = f"No phase departs from chance ({p_phrase(p_value)})."
        yield replace(check, status=status, message=message, p_value=p_value)


def bonferroni(p_value: float, tests: int) -> float:
    return min(p_value * tests, 1.0)
