"""Health checks of the designs that randomise each unit once."""

from collections.abc import Mapping, Sequence

import numpy as np
from sqlglot import exp

from armwise.common.checks import JUDGE_BY_TOTALS, bonferroni, covariate_check
from armwise.data.sql import Expr, all_of, column, count_where, is_known, number
from armwise.data.units import Units
from armwise.results.figures import p_phrase, percent
from armwise.results.records import Check, status_of
from armwise.spec.experiment import ExperimentSpec
from armwise.spec.limits import MOST_ARMS
from armwise.stats.balance import covariate_tests, independence
from armwise.stats.cells import Cells
from armwise.text import counted, quoted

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


def left_out(spec: ExperimentSpec, units: Units) -> list[Check | None]:
    """Whether blank outcomes, and whether filters or a lack of events, thin the arms alike."""
    blank, chosen = {}, {}
    for name, metric in spec.metrics.items():
        is_total = name in units.outcomes and not units.outcomes[name].denominator
        selects = not is_total and bool(metric.where or metric.events or metric.ratio)
        if selects or metric.missing == "drop":
            counts = _units_behind(units, name)
            if metric.missing == "drop" and not (selects and name in units.row_values):
                kept = 1 if name in units.outcomes else 0
                blank[name] = {arm: (own[kept], units.per_arm[arm]) for arm, own in counts.items()}
            if selects:
                chosen[name] = counts
    return [
        _alike("missing_outcomes", blank, "has a value for", "Find out why the others are blank."),
        _alike("selection", chosen, "rests on", JUDGE_BY_TOTALS),
    ]


def _units_behind(units: Units, name: str) -> dict[str, tuple[int, int]]:
    """In each arm, the units that add rows to a metric, and those that could have."""
    table = units.table
    does: Expr
    if outcome := units.outcomes.get(name):
        could, does = outcome.presence_key, outcome.bottom.neq(number(0))
    else:
        rows, could = units.row_values[name], units.closed.get(name, exp.true())
        does = rows.chosen or exp.true()
        if rows.id is not None and units.id is not None:
            ids = rows.table.derive(rows.table.query([rows.id.as_("has_rows")], by=[rows.id]))
            table = table.joined(ids, units.id.eq(column("has_rows")), "left")
            does = is_known(column("has_rows"))
    counts = [count_where(all_of([could, does])), count_where(could)]
    arms, some, of = table.where(is_known(units.arm)).fetch(counts, [units.arm], MOST_ARMS)
    return dict(
        sorted(zip(arms.tolist(), zip(some.tolist(), of.tolist(), strict=True), strict=True))
    )


def _alike(
    check: str, counts: Mapping[str, Mapping[str, tuple[int, int]]], verb: str, remedy: str
) -> Check | None:
    """It only warns: a metric of buyers alone is legitimate even when the test wins more buyers."""
    tests = {}
    for name, by_arm in counts.items():
        table = np.array([(some, of - some) for some, of in by_arm.values()], float)
        if test := independence(table.reshape(-1, 2)):
            tests[name] = test
    if not tests:
        return None
    name, worst = min(tests.items(), key=lambda item: item[1].p_value)
    p_value = bonferroni(worst.p_value, len(tests))
    if status_of(p_value) == "pass":
        message = f"Each metric {verb} a like share of every arm's units ({p_phrase(p_value)})."
        return Check(check, "pass", message, p_value, worst.df)
    shares = sorted((some / of, arm, some, of) for arm, (some, of) in counts[name].items() if of)
    most, fewest = (
        f"{some:,} of {counted(of, 'unit')} ({percent(share, share)}) in {quoted(arm)}"
        for share, arm, some, of in (shares[-1], shares[0])
    )
    message = (
        f"{name} {verb} {most}, but {fewest} ({p_phrase(p_value)}), so it compares different "
        f"kinds of unit. {remedy}"
    )
    return Check(check, "warn", message, p_value, worst.df)
