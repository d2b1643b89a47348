"""Health checks of the designs that randomise each unit once."""

from collections.abc import Mapping, Sequence

import numpy as np

from armwise.common.checks import bonferroni, covariate_check
from armwise.results.figures import p_phrase, percent
from armwise.results.records import Arm, Check, status_of
from armwise.stats.balance import covariate_tests, independence
from armwise.stats.cells import Cells
from armwise.text import counted

# Units that cross arms tend to be the most active, so leaving out more than this can bias.
_MOST_CROSSING = 0.01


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
    return covariate_check([(name, test.p_value, test.df) for (name, *_), test in tests.items()])


def missing_outcomes(arms: Sequence[Arm], kept: Mapping[str, Sequence[int]]) -> Check | None:
    """Whether blank outcomes or open windows left out more units in some arms than in others."""
    everyone = np.array([arm.units for arm in arms], dtype=float)
    tests = {}
    for name, units in kept.items():
        if test := independence(np.column_stack([units, everyone - units])):
            tests[name] = test
    if not tests:
        return None
    name, worst = min(tests.items(), key=lambda item: item[1].p_value)
    p_value = bonferroni(worst.p_value, len(tests))
    if status_of(p_value) == "pass":
        message = f"Metrics leave out a like share of every arm ({p_phrase(p_value)})."
        return Check("missing_outcomes", "pass", message, p_value, worst.df)
    message = (
        f"{name} is blank or incomplete more often in some arms than in others "
        f"({p_phrase(p_value)}), so it compares different kinds of unit."
    )
    # A metric of buyers alone is legitimate even when the test wins more buyers.
    return Check("missing_outcomes", "warn", message, p_value, worst.df)
