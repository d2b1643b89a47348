"""Health checks of an A/B test."""

from collections.abc import Mapping, Sequence

import numpy as np

from armwise.results.figures import p_phrase, percent
from armwise.results.records import Arm, Check, status_of
from armwise.stats.balance import ChiSquared, covariate_tests, goodness_of_fit, independence
from armwise.stats.cells import Cells
from armwise.text import counted, quoted

# Units that cross arms tend to be the most active, so leaving out more than this can bias.
_MOST_CROSSING = 0.01
_MOST_ARMS_QUOTED = 4


def sample_ratio(arms: Sequence[Arm], split_is_stated: bool) -> Check:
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
    remedy += "." if split_is_stated else ", or state an unequal plan under [split]."
    message = f"Arm sizes do not fit {plan} ({p}): {'; '.join(shares)}. {remedy}"
    return Check("sample_ratio", status, message, test.p_value, test.df)


def multiple_arms(crossing: int, analysed: int, has_unit: bool) -> Check:
    if not has_unit:
        return Check("multiple_arms", "pass", "With no data.unit, each row counts as its own unit.")
    if not crossing:
        return Check("multiple_arms", "pass", "No unit was seen in more than one arm.")
    share = crossing / (crossing + analysed)
    message = (
        f"Left out: {counted(crossing, 'unit')} ({percent(share, share)}) seen in more than one "
        "arm. Check that assignment is stable, and that data.unit is what was randomised."
    )
    return Check("multiple_arms", "fail" if share > _MOST_CROSSING else "warn", message)


def covariate_balance(cells: Sequence[Cells]) -> Check | None:
    """One check of all covariates: the least balanced, corrected for their number."""
    if not any(metric.covariates for metric in cells):
        return None
    # Metrics that share a covariate would repeat its test.
    tests = {
        (name, test.df, round(test.statistic, 6)): test
        for metric in cells
        for name, test in covariate_tests(metric)
    }
    if not tests:
        return Check("covariate_balance", "pass", "No covariate has enough variation to test.")
    (name, *_), worst = min(tests.items(), key=lambda item: item[1].p_value)
    p_value = _corrected(worst, len(tests))
    status, p = status_of(p_value), p_phrase(p_value)
    message = f"The arms are alike in their covariates ({p})."
    if status != "pass":
        message = (
            f"The arms differ in the covariate {quoted(name)} by more than chance explains ({p}). "
            "Either assignment was not random, or the test itself changed that column."
        )
    return Check("covariate_balance", status, message, p_value, worst.df)


def missing_outcomes(arms: Sequence[Arm], cells: Mapping[str, Cells]) -> Check | None:
    """Whether missing = "drop" left out more units in some arms than in others."""
    everyone = np.array([arm.units for arm in arms], dtype=float)
    tests = {}
    for name, metric in cells.items():
        kept = np.array([metric.units(index) for index in range(len(arms))])
        if test := independence(np.column_stack([kept, everyone - kept])):
            tests[name] = test
    if not tests:
        return None
    name, worst = min(tests.items(), key=lambda item: item[1].p_value)
    p_value = _corrected(worst, len(tests))
    if status_of(p_value) == "pass":
        message = f"Blank outcomes are as common in every arm ({p_phrase(p_value)})."
        return Check("missing_outcomes", "pass", message, p_value, worst.df)
    message = (
        f"{name} is blank more often in some arms than in others ({p_phrase(p_value)}), "
        "so it compares different kinds of unit."
    )
    # A metric of buyers alone is legitimate even when the test wins more buyers.
    return Check("missing_outcomes", "warn", message, p_value, worst.df)


def _corrected(test: ChiSquared, number_of_tests: int) -> float:
    return min(test.p_value * number_of_tests, 1.0)
